"""The audit, the study, the demo and the forecast, which run the real pipeline in memory.

It sees raw records: made-up ones, River's public ones, or a file given to `streamdp study`.
Nothing that it prints is private, and no daemon imports it.
"""
