"""One row for each record, as a dense block and a sparse block."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.int64]
Bins = NDArray[np.signedinteger[Any]]


class Entries(NamedTuple):
    """Entry i adds values[i] at (rows[i], columns[i]). Several may share a place."""

    rows: Integers
    columns: Integers
    values: Array

    def where(self, kept: NDArray[np.bool_]) -> "Entries":
        if kept.all():
            return self
        return self.take(np.flatnonzero(kept))

    def take(self, order: Integers) -> "Entries":
        return Entries(self.rows.take(order), self.columns.take(order), self.values.take(order))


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
        if not len(self.sparse.rows):
            return self
        entries = self.sparse.where((self.sparse.columns >= 0) & (self.sparse.columns < self.width))
        places = entries.rows * self.width + entries.columns
        if (places[1:] <= places[:-1]).any():
            order = places.argsort(kind="stable")  # quick, as each kind's are nearly in order
            entries, places = entries.take(order), places.take(order)
            is_first = np.append(True, places[1:] != places[:-1])
            repeats = np.flatnonzero(~is_first)
            values, entries = entries.values[repeats], entries.where(is_first)
            np.add.at(entries.values, repeats - np.arange(len(repeats)) - 1, values)
        return self._replace(sparse=entries)

    def squares(self) -> Array:
        """Each row's squared norm, if the matrix is merged."""
        squares: Array = np.einsum("ij,ij->i", self.dense, self.dense).astype(np.float64)
        if len(self.sparse.rows):
            squares += np.bincount(self.sparse.rows, self.sparse.values**2, len(squares))
        return squares


def as_slice(places: list[int]) -> slice | list[int]:
    """Consecutive places become a slice, by which NumPy copies nothing."""
    run = range(places[0], places[0] + len(places)) if places else range(0)
    return slice(run.start, run.stop) if places == list(run) else places


def add_up(places: Integers, values: Array, length: int) -> Array:
    """Row p of the result is the sum of those rows of `values` whose place is p."""
    width = values.shape[1]
    flat = places if width == 1 else places[:, None] * width + np.arange(width)
    sums = np.bincount(flat.ravel(), values.ravel(), length * width)
    return sums.astype(np.float64, copy=False).reshape(length, width)
