"""Sums of clipped outer products, in exact integers."""

import numpy as np
from numpy.typing import NDArray

from streamdp.limits import MAX_BATCH_SIZE
from streamdp.privacy.matrix import Array, Floats, Integers, Matrix, add_up

# Each factor has an integer norm of at most FACTOR, so their product has at most GRID.
FACTOR = 2**16
GRID = FACTOR**2
# Aim just inside the bound, so that float rounding does not fail the exact check.
_TARGET = FACTOR * (1 - 1e-5)


def clipped_sum(left: Floats, right: Matrix, clip: float) -> tuple[Integers, NDArray[np.bool_]]:
    """Σ leftᵢ ⊗ rightᵢ with each term clipped to norm `clip`, in units of clip/GRID.

    Also tells which terms reached the clip. A term that is not finite counts as zero.
    """
    if len(left) > MAX_BATCH_SIZE:
        raise ValueError("too many rows for an exact sum")
    with np.errstate(all="ignore"):
        # Unmerged, n entries in one place would pass for a norm of √n, and move the sum by n.
        first, second = Matrix.of(left), right.merged()
        left_norms, right_norms = _norms(first), _norms(second)
        size = left_norms * right_norms / clip
        left_whole = _on_grid(first, np.minimum(size, 1.0) / left_norms).dense
        _, columns, dense, sparse = _on_grid(second, 1.0 / right_norms)

    # Whole numbers in float64: every partial sum is below 2^53, so nothing is rounded.
    total = add_up(sparse.columns, left_whole[sparse.rows] * sparse.values[:, None], right.width).T
    # Assigned and not added, so no column can take from both blocks, or twice from the dense one.
    total[:, columns] = left_whole.T @ dense
    return total.astype(np.int64), size > 1 - 1e-5


def bounded_sum(values: Array) -> int:
    """Σ valuesᵢ with each clipped to ±1, in units of 1/GRID. NaN counts as zero."""
    scaled = values.clip(-1, 1)
    scaled *= GRID
    scaled[np.isnan(scaled)] = 0
    return int(scaled.astype(np.int64).sum())


def _norms(rows: Matrix) -> Array:
    norms = np.sqrt(rows.squares())
    # Squares of huge dense values overflow; such a row is still clipped, not lost.
    if (huge := np.isinf(norms)).any():
        norms[huge] = np.hypot.reduce(rows.dense[huge], axis=1, initial=0.0, dtype=np.float64)
    return norms


def _on_grid(rows: Matrix, shrink: Array) -> Matrix:
    """Scale, truncate toward zero, then zero each row that is not provably within FACTOR."""
    scale, sparse = shrink * _TARGET, rows.sparse
    scaled = rows.dense * scale.astype(rows.dense.dtype)[:, None]
    dense = np.trunc(scaled, out=scaled).astype(np.float64, copy=False)
    sparse = sparse._replace(values=np.trunc(sparse.values * scale[sparse.rows]))
    whole = Matrix(rows.width, rows.columns, dense, sparse)
    # A sum of whole squares is exact until it passes 2^53, and NaN fails the comparison.
    if (failed := ~(whole.squares() <= GRID)).any():
        dense[failed] = sparse.values[failed[sparse.rows]] = 0
    return whole
