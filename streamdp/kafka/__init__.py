"""Reads records from Kafka, and keeps models, updates and claims there.

It sees raw records: it fetches them, orders them by count and unwraps their envelopes. It writes
only offsets and the bytes that a loop hands it. It may use `sources` and `formats`.
"""
