"""Sums of clipped outer products, in exact integers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdp.limits import MAX_BATCH_SIZE
from streamdp.privacy.samplers import Integers

Floats = NDArray[np.floating[Any]]

# Each factor has an integer norm of at most FACTOR, so their product has at most GRID.
FACTOR = 2**16
GRID = FACTOR**2
# Aim just inside the bound, so that float rounding does not fail the exact check.
_TARGET = FACTOR * (1 - 1e-5)


def clipped_sum(left: Floats, right: Floats, clip: float) -> tuple[Integers, NDArray[np.bool_]]:
    """Σ leftᵢ ⊗ rightᵢ with each term clipped to norm `clip`, in units of clip/GRID.

    Also tells which terms reached the clip. A term that is not finite counts as zero.
    """
    if len(left) > MAX_BATCH_SIZE:
        raise ValueError("too many rows for an exact sum")
    with np.errstate(all="ignore"):
        left_norms, right_norms = _norms(left), _norms(right)
        size = left_norms * right_norms / clip
        left_whole = _on_grid(left, np.minimum(size, 1.0) / left_norms)
        right_whole = _on_grid(right, 1.0 / right_norms)
        # Whole numbers in float64: every partial sum is below 2^53, so nothing is rounded.
        return (left_whole.T @ right_whole).astype(np.int64), size > 1 - 1e-5


def _norms(rows: Floats) -> NDArray[np.float64]:
    norms: NDArray[np.float64] = np.sqrt(np.einsum("ij,ij->i", rows, rows), dtype=np.float64)
    # Squares of huge values overflow; such a row is still clipped, not lost.
    if (huge := np.isinf(norms)).any():
        norms[huge] = np.hypot.reduce(rows[huge], axis=1, initial=0.0, dtype=np.float64)
    return norms


def _on_grid(rows: Floats, shrink: NDArray[np.float64]) -> NDArray[np.float64]:
    """Scale, truncate toward zero, then zero each row that is not provably within FACTOR."""
    scaled = rows * (shrink * _TARGET).astype(rows.dtype)[:, None]
    whole = np.trunc(scaled, out=scaled).astype(np.float64, copy=False)
    # A sum of whole squares is exact until it passes 2^53, and NaN fails the comparison.
    whole[~(np.einsum("ij,ij->i", whole, whole) <= GRID)] = 0
    return whole
