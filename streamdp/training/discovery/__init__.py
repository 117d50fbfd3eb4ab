"""Finds what nobody declared: intake.py the fields' names and kinds, and survey.py their scales."""
