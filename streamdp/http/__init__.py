"""The HTTP server, with the routes and metrics that `run`, `worker` and `serve` share.

Only /v1/predict sees records, and it answers its caller alone. Every other route tells only what is
noised or does not depend on what records hold. Start at routes.py.

aiohttp is slow to import, so a command imports server.py and routes.py only if it has `--listen`.
"""
