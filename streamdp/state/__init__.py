"""The state folder: its database, its model files, and recovery after a crash.

It stores the learner's noisy state, and keyed hashes of people, event ids and used records. It
sees no raw record. Start at store.py.
"""
