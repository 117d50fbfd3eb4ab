"""Rows that are put on a grid once, and then enter many exact, clipped sums."""

import numpy as np

from streamdp.privacy.clipping import GRID
from streamdp.privacy.entropy import Secret
from streamdp.privacy.matrix import Array, Entries, Floats, Integers, Matrix, add_up

UNIT = 2**9  # of a row's values, which are cut at ±LARGEST_VALUE units
LARGEST_VALUE = 2**15 - 1
# A product is then below 2^38, so that sums over a slice stay below 2^53.
LARGEST_LEFT, MOST_ROWS = 2**23, 2**14
_INSIDE = 1 - 1e-6  # so that float rounding does not fail the exact check


class FixedRows(Secret):
    """A row is its dense values, followed by its sparse entries less a public `centre`.

    The centre is subtracted from each sum, so the sparse block is never filled.
    """

    def __init__(self, dense: Floats, sparse: Entries, centre: Array) -> None:
        """`dense` is columns × rows. The sparse block has one column for each value of `centre`."""
        width, count = dense.shape
        if count > MOST_ROWS:
            raise ValueError("too many rows for an exact sum")
        self._dense, self._centre = _whole(dense), _whole(centre).astype(np.float64)
        block = Matrix(len(centre), np.arange(0), np.empty((count, 0)), sparse)
        rows, columns, values = block.merged().sparse
        self._starts = np.bincount(rows + 1, minlength=count + 1).cumsum()  # and the last one's end
        self._columns = columns.astype(np.min_scalar_type(len(centre)))
        self._values = _whole(values)

        # Whole numbers below 2^53, so each row's squared norm is exact.
        exact, entries = self._dense.astype(np.float64), self._values.astype(np.float64)
        squares = np.einsum("ji,ji->i", exact, exact) + self._centre @ self._centre
        squares += np.bincount(rows, entries * (entries - 2 * self._centre.take(columns)), count)
        norms = np.floor(np.sqrt(squares)).astype(np.int64) + 1
        self._longest_left = np.minimum(GRID // norms, LARGEST_LEFT).astype(np.float64)
        self.width = width + len(centre)

    def unpacked(self) -> "UnpackedRows":
        return UnpackedRows(self)


class UnpackedRows(Secret):
    """The rows in floats, which take several times the memory. It serves one step."""

    def __init__(self, rows: FixedRows) -> None:
        self._dense, self._centre = rows._dense.astype(np.float64), rows._centre
        self._columns, self._values = rows._columns.astype(np.intp), rows._values.astype(np.float64)
        self._starts, self._counts = rows._starts[:-1], rows._starts[1:] - rows._starts[:-1]
        self._longest_left = rows._longest_left

    def dot(self, weights: Array) -> Array:
        """For each row of `weights`, its product with each row."""
        dense, sparse = weights[:, : len(self._dense)], weights[:, len(self._dense) :]
        products = dense @ self._dense - (sparse @ self._centre)[:, None]
        if len(self._values):
            held = slice(None) if self._counts.all() else self._counts > 0
            entries = sparse.take(self._columns, axis=1)
            entries *= self._values
            products[:, held] += np.add.reduceat(entries, self._starts[held], axis=1)
        return products / UNIT

    def clipped_sum(self, left: Array) -> Integers:
        """Σ leftᵢ ⊗ rowᵢ/‖rowᵢ‖ in units of 1/GRID. Each leftᵢ, a column, is clipped to norm 1."""
        with np.errstate(all="ignore"):
            if len(left) == 1:
                clipped = left.clip(-1, 1)
            else:
                clipped = left / np.maximum(np.sqrt(np.einsum("ki,ki->i", left, left)), 1)
            whole = np.trunc(clipped * (_INSIDE * self._longest_left))
            # Exact, and NaN fails it.
            fits = np.einsum("ki,ki->i", whole, whole) <= self._longest_left**2
        if not fits.all():
            whole[:, ~fits] = 0
        sparse = np.outer(-whole.sum(axis=1), self._centre)
        if len(self._values):
            entries = whole.repeat(self._counts, axis=1)
            entries *= self._values
            sparse += add_up(self._columns, entries.T, len(self._centre)).T
        return np.hstack([whole @ self._dense.T, sparse]).astype(np.int64)


def _whole(values: Floats) -> "np.ndarray[tuple[int, ...], np.dtype[np.int16]]":
    """Whatever the cast makes of NaN, the norms are taken from its result."""
    with np.errstate(all="ignore"):
        scaled = values * values.dtype.type(UNIT)
        scaled.clip(-LARGEST_VALUE, LARGEST_VALUE, out=scaled)
        return np.rint(scaled, out=scaled).astype(np.int16)
