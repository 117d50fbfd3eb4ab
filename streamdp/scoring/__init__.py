"""Applies a published model to records: cells → terms → probabilities and reasons.

It sees raw records, and spends no budget. A score is as sensitive as its record, so it goes back
to the caller alone; `sensitive` is one such caller. It may use `formats` and `schema`. Start at
`scorer.py`, and then `answers.py`.
"""
