"""The sensitive side of the privacy line: it measures records, and gives only noisy updates.

It sees raw records and holds un-noised statistics, in memory only. It knows the model by its
public snapshot, and may not import `training`. Only pipeline.py imports it, apart from the public
`local_report`. Start at batching.py, which hands each batch to privatizer.py.
"""
