import pytest


def slow_cases(cases):
    """Parameters that only `tests/run --all` tries. A tuple holds one value for each name."""
    spread = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [pytest.param(*values, marks=pytest.mark.slow) for values in spread]
