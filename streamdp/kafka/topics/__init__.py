"""The topics that streamdp writes itself: models, workers' updates and workers' claims.

Nothing in them is a raw record. Start at journal.py.
"""
