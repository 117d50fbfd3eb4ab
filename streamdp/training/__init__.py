"""The public side of the privacy line: it asks noisy questions, and makes a model of the answers.

It never sees a record, so nothing here can break the guarantee. It may use `schema` and `privacy`,
and may not reach `sensitive`, `formats`, `sources`, `kafka` or `scoring`, even indirectly.
lesson.py follows one batch, fitting.py is the method, and learner.py keeps the model.
"""
