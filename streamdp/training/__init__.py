"""The public side of the privacy line: it turns noisy updates into a model.

It never sees a record, so nothing here can break the guarantee. It may use `schema` and `privacy`,
and may not reach `sensitive`, `formats`, `sources`, `kafka` or `scoring`, even indirectly. Start
at learner.py.
"""
