"""Measurements behind the figures in docs/benchmarks.md. Run them as `python -m benchmarks.NAME`."""
