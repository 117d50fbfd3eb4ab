"""Files, folders and pipes as chunks of records, and any source's ledger and rejection log.

It sees raw records: it cuts them apart for `formats`, looks into the first lines to find a header,
and keeps a keyed hash of those used. Only a header that passes header_rule.py becomes public. Its
log may name a position and a reason, and never a value.
"""
