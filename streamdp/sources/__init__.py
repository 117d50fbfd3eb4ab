"""Files and pipes as chunks of records, and what any source shares: ledger and rejection log.

It sees raw records, as bytes, and cuts them apart; `formats` reads them. It publishes nothing.
Its log may name a position and a reason, and never a value.
"""
