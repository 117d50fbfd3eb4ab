"""The daemon: its loop, its state folder, and everything that it publishes.

daemon.py passes chunks of raw records to the pipeline without opening them. check.py and the
prediction route in routes.py have records read, and show the result to their caller alone. All
that is published comes from `training`, or does not depend on what records hold.
"""
