"""Reads one value as a number, a time, words or a category's code.

These are pure functions. Other packages apply them to raw values, and they keep none. Start at
scalars.py.
"""
