"""`streamdp statement`: the privacy guarantee, written out for a privacy officer.

It uses the settings and the state, and sees no record.
"""
