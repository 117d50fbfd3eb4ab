"""Scale-out: each worker turns its partitions into noisy sums, and one `run` learns from them.

worker.py passes chunks of raw records to its pipeline without opening them, and sends only what
comes back. It may use `http` and `daemon`, which never import it.
"""
