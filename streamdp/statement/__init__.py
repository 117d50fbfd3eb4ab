"""`streamdp statement`: the privacy guarantee, written out for a privacy officer.

It uses the model document alone, and sees no record.
"""
