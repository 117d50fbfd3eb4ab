"""Reads the values of a field that is not numeric: from a cache if they repeat, or else in bulk."""

import math
from array import array
from collections.abc import Sequence
from functools import partial
from itertools import filterfalse, islice, repeat
from typing import Any

import numpy as np

from streamdp.formats.caches import BoundedCache, cached_reader
from streamdp.formats.columns import tuple_getter
from streamdp.limits import MAX_ITEMS
from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.fields.base import Field
from streamdp.values.notation import Notation
from streamdp.values.words import joined

_FEW = 24  # new values are not worth reading in bulk
_TAUGHT = 8  # of each bulk go into the cache, so that it comes to hold the common values
_UNREAD = -0.5  # a cell that happens to be this is only looked up twice


class CellReader:
    """For a field whose value is one cell."""

    def __init__(self, field: Field, notation: Notation | None, cache_bytes: int) -> None:
        self._cache = cached_reader(field.reader(notation), cache_bytes)
        self.one = self._cache.__getitem__
        self._bulk = field.bulk_reader(notation)

    def many(self, values: Sequence[Any]) -> Array:
        if self._bulk is None:
            return np.fromiter(map(self.one, values), np.float64, len(values))
        cells = np.full(len(values), _UNREAD)
        if _may_be_known(values, self._cache):
            cells = np.fromiter(
                map(self._cache.get, values, repeat(_UNREAD)), np.float64, len(cells)
            )
        if len(new := (cells == _UNREAD).nonzero()[0]) > _FEW:
            found = self._bulk(_at(values, new[_TAUGHT:]))
            cells[new[_TAUGHT:]] = np.where(np.isnan(found), _UNREAD, found)
            new = (cells == _UNREAD).nonzero()[0]
        if len(new):
            cells[new] = list(map(self.one, _at(values, new)))
        return cells


class ItemsReader:
    """For a field whose value holds many items. They are its distinct cells, in ascending order."""

    def __init__(self, field: Field, notation: Notation | None, cache_bytes: int) -> None:
        read_item = cached_reader(field.reader(notation), cache_bytes // 4)
        room = cache_bytes * 3 // 4 if field.cached else 0
        self._cache = BoundedCache(partial(_items_of, field, read_item), room)
        self.one = self._cache.__getitem__
        self._bulk = field.bulk_items

    def many(self, values: Sequence[Any]) -> tuple[Integers, Array]:
        """How many items each value has, and all of them end to end."""
        new = np.arange(len(values))
        if _may_be_known(values, self._cache):
            new = new[~np.fromiter(map(self._cache.__contains__, values), np.bool_, len(new))]
        if len(new) <= _FEW or (found := self._bulk(_at(values, new[_TAUGHT:]))) is None:
            return self._one_by_one(values)
        slots = new[_TAUGHT:][found[0]]
        counts = np.bincount(slots, minlength=len(values))
        is_left = counts == 0
        counts[is_left], others = self._one_by_one(_at(values, is_left.nonzero()[0]))
        is_other = is_left.repeat(counts)
        items = np.empty(len(is_other))
        items[is_other], items[~is_other] = others, found[1]
        return counts, items

    def _one_by_one(self, values: Sequence[Any]) -> tuple[Integers, Array]:
        held = list(map(self.one, values))
        return np.fromiter(map(len, held), np.int64, len(held)), np.frombuffer(b"".join(held))


def field_reader(
    field: Field, notation: Notation | None, cache_bytes: int
) -> CellReader | ItemsReader:
    return (ItemsReader if field.many else CellReader)(field, notation, cache_bytes)


def _may_be_known(values: Sequence[Any], cache: BoundedCache[Any]) -> bool:
    """Not if the last few are all new, as ids are."""
    return not cache.keys().isdisjoint(values[-_FEW:])


def _at(values: Sequence[Any], slots: Integers) -> Sequence[Any]:
    """The slots ascend."""
    if len(slots) and slots[0] + len(slots) == len(values):
        return values[slots[0] :]
    return tuple_getter(slots.tolist())(values)


def _items_of(field: Field, read: BoundedCache[float], value: Any) -> "array[float]":
    items = islice(field.split(joined(value) if type(value) is tuple else value), MAX_ITEMS)
    return array("d", sorted(filterfalse(math.isnan, set(map(read.__getitem__, items)))))
