"""Bytes or dicts in; one row or one value-free rejection out, for each slot.

Every format takes one route. A record is parsed, flattened (flattening.py) and matched with the
layout's names (matching.py). A chunk's values then become columns, and those cells (rows.py).

It sees raw records, and its caches remember values. It reads each record without regard to any
other. It may use `schema`, and knows nothing of where records come from or of what is learned.
"""
