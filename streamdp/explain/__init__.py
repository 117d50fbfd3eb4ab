"""What a published model has learned, as a table or as a page. docs/explain.md describes it.

A model's logit is a baseline plus one part for each field and each pair, so nothing here is an
approximation of the model. `explanation.py` finds the parts, and `terminal.py` and `page/` show
them. Only `names.py` sees records, from which it keeps the names of categories and words.
"""
