"""The HTTP server, with the routes and metrics that `run`, `worker` and `serve` share.

The prediction route has records read, and answers its caller alone. Every other route tells only
what is noised or does not depend on what records hold. Start at routes.py.
"""
