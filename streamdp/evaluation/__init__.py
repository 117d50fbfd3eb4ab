"""Judges a published model on labelled records. docs/evaluate.md describes it.

`records.py` sees the records, and keeps the outcome of each. `exact.py` or `noisy.py` makes figures
of those outcomes, and only the latter's may be published. `terminal.py` shows the figures.
"""
