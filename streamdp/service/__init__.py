"""The daemon: its loop, its state folder, and everything that it publishes.

daemon.py passes chunks of raw records to the pipeline without opening them. check.py, and the
prediction route of http.py and routes.py, have records read and answer their caller alone.
store.py and database.py keep two secrets on disk: counts of people and hashes of used records.
All that is published comes from `training`, or does not depend on what records hold.
"""
