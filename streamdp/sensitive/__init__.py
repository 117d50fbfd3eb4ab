"""The sensitive side of the privacy line: it holds records, and gives only noisy answers.

It sees raw records, in memory only. It knows the learner by the protocols of schema/queries.py,
and may not import `training`. Only pipeline.py imports it, apart from the public `local_report`.
Start at batching.py, which fills a held.py, whose records.py answers the queries.
"""
