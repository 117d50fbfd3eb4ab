"""`streamdp check`: a dry run that spends no budget and publishes nothing.

It sees raw records, and tells the operator kinds, positions and reasons, but never a value.
"""
