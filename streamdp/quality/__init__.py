"""Turns noisy tallies and histograms of scores into the published measures of quality.

It is all post-processing, and sees no record.
"""
