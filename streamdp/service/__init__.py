"""The daemon: its loop, its state folder, and everything that it publishes.

daemon.py passes chunks of raw records to the pipeline without opening them. check.py, and the
prediction route of http.py and routes.py, have records read and answer their caller alone.
store.py and database.py keep keyed hashes on disk: of people, event ids and used records.
All that is published comes from `training`, or does not depend on what records hold.
"""
