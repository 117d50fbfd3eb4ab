"""Decides where reading starts, and commits used offsets, so that no record is used twice.

It sees offsets and no records. Start at resume.py.
"""
