"""`streamdp run`: the loop that reads, learns, stores and publishes.

loop.py passes chunks of raw records to the pipeline without opening them. All that is published
comes from `training`, or does not depend on what records hold.
"""
