"""The mechanisms and their accounting: exact sums in, noisy sums out. README.md gives the proof.

It is handed each record's terms, votes and person key, and holds un-noised sums in memory. It
does no I/O, and knows nothing of fields, formats or learning.
"""
