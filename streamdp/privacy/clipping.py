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
_TARGET = FACTOR * (1 - 1e-9)


def clipped_sum(left: Floats, right: Floats, clip: float) -> tuple[Integers, NDArray[np.bool_]]:
    """Σ leftᵢ ⊗ rightᵢ with each term clipped to norm `clip`, in units of clip/GRID.

    Also tells which terms reached the clip. A term that is not finite counts as zero.
    """
    if len(left) > MAX_BATCH_SIZE:
        raise ValueError("too many rows for an exact sum")
    with np.errstate(all="ignore"):
        left_unit, left_norm = _split(left)
        right_unit, right_norm = _split(right)
        size = left_norm * right_norm / clip
        left_unit *= np.minimum(size, 1.0)[:, None]
        # Whole numbers in float64: every partial sum is below 2^53, so nothing is rounded.
        total = _on_grid(left_unit).T @ _on_grid(right_unit)
        return total.astype(np.int64), size > 1 - 1e-5


def _split(rows: Floats) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each row's direction, at length _TARGET, and its norm."""
    scaled = rows.astype(np.float64)
    norms = np.sqrt(np.einsum("ij,ij->i", scaled, scaled))
    # Squares of huge values overflow; such a row is still clipped, not lost.
    if (huge := np.isinf(norms)).any():
        norms[huge] = np.hypot.reduce(scaled[huge], axis=1, initial=0.0)
    scaled *= np.where(norms > 0, _TARGET / norms, 0.0)[:, None]
    return scaled, norms


def _on_grid(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Truncate toward zero, then zero each row that is not provably within FACTOR."""
    np.trunc(rows, out=rows)
    # A sum of whole squares is exact until it passes 2^53, and NaN fails the comparison.
    rows[~(np.einsum("ij,ij->i", rows, rows) <= GRID)] = 0
    return rows
