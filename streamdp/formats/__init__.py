"""Bytes or dicts in; one row or one value-free rejection out, for each slot.

It sees raw records, and its caches remember values. It reads each record without regard to any
other. It may use `schema`, and knows nothing of where records come from or of what is learned.
"""
