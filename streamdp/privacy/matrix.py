"""One row for each record, as a dense block and a sparse block."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.int64]


class Entries(NamedTuple):
    """Entry i adds values[i] at (rows[i], columns[i]). Several may share a place."""

    rows: Integers
    columns: Integers
    values: Array


NO_ENTRIES = Entries(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


class Matrix(NamedTuple):
    width: int
    columns: Integers  # those of the dense block; the sparse one has the others
    dense: Floats
    sparse: Entries = NO_ENTRIES

    @classmethod
    def of(cls, dense: Floats) -> "Matrix":
        return cls(dense.shape[1], np.arange(dense.shape[1]), dense)

    def merged(self) -> "Matrix":
        """With one entry for each place, and none outside its row's `width` columns."""
        rows, columns, values = self.sparse
        if not len(rows):
            return self
        inside, places = (columns >= 0) & (columns < self.width), rows * self.width + columns
        if inside.all() and (places[1:] > places[:-1]).all():
            return self
        order = np.flatnonzero(inside)
        order = order[places[order].argsort(kind="stable")]  # quick, as each field's are in order
        starts = np.flatnonzero(np.diff(places[order], prepend=-1))
        first = order[starts]
        values = (
            np.add.reduceat(values[order], starts) if len(first) < len(order) else values[order]
        )
        return self._replace(sparse=Entries(rows[first], columns[first], values))

    def squares(self) -> Array:
        """Each row's squared norm, if the matrix is merged."""
        squares: Array = np.einsum("ij,ij->i", self.dense, self.dense).astype(np.float64)
        if len(self.sparse.rows):
            squares += np.bincount(self.sparse.rows, self.sparse.values**2, len(squares))
        return squares


def add_up(places: Integers, values: Array, length: int) -> Array:
    """Row p of the result is the sum of those rows of `values` whose place is p."""
    width = values.shape[1]
    flat = places if width == 1 else places[:, None] * width + np.arange(width)
    sums = np.bincount(flat.ravel(), values.ravel(), length * width)
    return sums.astype(np.float64, copy=False).reshape(length, width)
