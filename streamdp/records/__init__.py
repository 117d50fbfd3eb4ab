"""Internal. Bytes or dicts in; one row or one value-free rejection out, for each slot."""
