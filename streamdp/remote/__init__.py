"""Takes in updates that were noised in another process: workers' sums and owners' reports.

It is given no raw record, and trusts no message. It may use `training`, and not `sensitive`.
"""
