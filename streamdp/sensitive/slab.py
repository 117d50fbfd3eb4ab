"""The cells of consecutive slots, as they are held."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdp.formats.base import REJECTED, Rows
from streamdp.privacy.matrix import Array, Integers, as_slice
from streamdp.schema.fields.base import Field, drop_placeholders
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.values.scalars import EXACT_IN_FLOAT

_BY_SLOT = "labels", "weights", "rejected", "unknown"
_NO_ITEMS = np.empty(0, np.uint32)


class Slab(NamedTuple):
    """Secret. A slot that is not usable has no value, no unknown name and a weight of 0."""

    places: Mapping[Any, int]  # of each field's cells, by its source
    cells: Array  # fields × slots
    items: dict[int, NDArray[Any]]  # as in Rows, but in the 32 bits that their hashes have
    labels: Integers
    weights: Array
    rejected: NDArray[np.bool_]  # of the slots that count
    unknown: Integers  # how many unknown names each holds

    @classmethod
    def of(cls, places: Mapping[Any, int], rows: Rows, counted: NDArray[np.bool_]) -> "Slab":
        counted = counted.copy()
        counted[rows.routine_slots] = False  # like a slot over its cap, it adds zero to everything
        rejected = counted & (rows.labels == REJECTED)
        weights = np.where(counted & ~rejected, rows.each_weight, 0.0)
        cells, usable = rows.cells.T, weights > 0
        items = {index: each.astype(np.uint32) for index, each in rows.items.items()}
        if not usable.all():
            items = {i: each[usable.repeat(_counts(cells[i]))] for i, each in items.items()}
            cells = np.where(usable, cells, math.nan)
        unknown = np.zeros(len(usable), np.int64)
        if rows.unknown and any(rows.unknown):
            unknown[:] = usable * np.fromiter(map(len, rows.unknown), np.int64)
        return cls(places, cells, items, rows.labels * usable, weights, rejected, unknown)

    @classmethod
    def joined(cls, parts: Sequence["Slab"], fields: Sequence[Field]) -> "Slab":
        """With just these fields' cells. A field is missing where it was not read."""
        cells = np.empty((len(fields), sum(part.size for part in parts)))
        items: dict[int, list[Array]] = {i: [] for i, field in enumerate(fields) if field.many}
        sources, start = [field.source for field in fields], 0
        for part in parts:
            out, places = cells[:, start : start + part.size], list(map(part.places.get, sources))
            if len(part.cells):
                out[:] = part.cells[as_slice([place or 0 for place in places])]
            for index in (index for index, place in enumerate(places) if place is None):
                out[index] = part._unread(fields[index])
            for index, found in items.items():
                found.append(part.items.get(part.places.get(sources[index], -1), _NO_ITEMS))
            start += part.size
        drop_placeholders(fields, cells)  # some were found after these cells were read
        # One row of a frame can turn the others' missing values into zeros, which is allowed for
        # raw fields. So no query may tell the two apart.
        for index in (index for index, field in enumerate(fields) if field.unscaled):
            cells[index, np.isnan(cells[index])] = 0
        return cls(
            {source: place for place, source in enumerate(sources)},
            cells,
            {index: np.concatenate(found) for index, found in items.items()},
            *(np.concatenate([getattr(part, name) for part in parts]) for name in _BY_SLOT),
        )

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def rows(self) -> Rows:
        return Rows(self.cells.T, self.labels, {}, items=self.items)

    def all_rejected(self) -> "Slab":
        """Of a slab without cells. A slot that did not count still does not."""
        zeros, rejected = np.zeros(self.size, np.int64), self.rejected | (self.weights > 0)
        return Slab({}, self.cells, {}, zeros, np.zeros(self.size), rejected, zeros)

    def cut(self, start: int, stop: int) -> "Slab":
        if (start, stop) == (0, self.size):
            return self
        items = {}
        for index, held in self.items.items():
            first = _counts(self.cells[index, :start]).sum()
            items[index] = held[first : first + _counts(self.cells[index, start:stop]).sum()]
        by_slot: list[Any] = [getattr(self, name)[start:stop] for name in _BY_SLOT]
        return Slab(self.places, self.cells[:, start:stop], items, *by_slot)

    def _unread(self, field: Field) -> Array | float:
        """A number that has since proved to be a code gives the hash of its digits."""
        place = self.places.get(NumberField(field.name).source)
        if place is None or not isinstance(field, HashedField) or field.text_only:
            return math.nan
        values, repeats = np.unique(self.cells[place], return_inverse=True)
        return np.array(list(map(_code_of, values.tolist())))[repeats]


def places_of(fields: Sequence[Field]) -> dict[Any, int]:
    return {field.source: place for place, field in enumerate(fields)}


def _counts(cells: Array) -> Integers:
    return np.fmax(cells, 0).astype(np.int64)


def _code_of(number: float) -> float:
    is_whole = abs(number) < EXACT_IN_FLOAT and number.is_integer()
    return zlib.crc32(b"%d" % number) if is_whole else math.nan
