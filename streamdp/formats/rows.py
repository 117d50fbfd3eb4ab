"""Turns the values picked from a chunk of records into columns, and those into cells.

Every format ends here.
"""

import math
import struct
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, compress
from operator import itemgetter
from typing import Any

import numpy as np

from streamdp.formats import reasons
from streamdp.formats.base import REJECTED, Rejection, Rows
from streamdp.formats.caches import BoundedCache
from streamdp.formats.readers import field_reader, holds_text, packed, plain_numbers
from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.fields.base import drop_placeholders
from streamdp.schema.layout import Layout
from streamdp.values.notation import Notation, look_up
from streamdp.values.scalars import canonical_text, class_indices, event_key, may_have_lost_digits

# One record's scalars, or why there are none. Under one of `Layout.list_names`, a tuple of texts
# may stand for a scalar.
Values = Sequence[Any] | Rejection
# The values, and the sorted names of the record's unknown fields.
Picked = tuple[Values, tuple[str, ...]]

_CACHE_BYTES = 48 << 20  # shared among a layout's fields


def tuple_getter(
    keys: Sequence[Any], getter: Callable[..., Any] = itemgetter
) -> Callable[[Any], tuple[Any, ...]]:
    """Like itemgetter or attrgetter, but it gives a tuple for no key or one key too."""
    if len(keys) > 1:
        return getter(*keys)  # type: ignore[no-any-return]
    getters = [getter(key) for key in keys]
    return lambda source: tuple([get(source) for get in getters])


class RowBuilder:
    """`columns` tells which of the layout's names each of a record's values has, if any."""

    def __init__(
        self, layout: Layout, columns: Sequence[str | None], notation: Notation | None = None
    ) -> None:
        self._layout, self._width, notation = layout, len(columns), notation or layout.notation
        self._places = {name: place for place, name in enumerate(columns)}
        room = _CACHE_BYTES // (sum(not field.numeric for field in layout.fields) + 2)
        shares = room // (len(layout.fields) or 1), room  # most numbers need no cache
        own = {f.name: f.own_notation(notation) for f in layout.fields if f.numeric}
        self._notations = [own.get(field.name, notation) for field in layout.fields]
        self.has_decimal_points = all(not each or each.has_decimal_point for each in own.values())
        self.readers = [
            field_reader(
                field, each, shares[not field.numeric], rejects=field.name not in layout.forgiven
            )
            for field, each in zip(layout.fields, self._notations, strict=True)
        ]
        read_label = partial(look_up, class_indices(layout.classes), REJECTED, notation)
        self._classes = BoundedCache(read_label, room)
        self._label_faults = BoundedCache(partial(reasons.label_fault, layout.classes), room)

    def rows(self, records: list[Values], unknown: list[tuple[str, ...]]) -> Rows:
        """Takes both lists over."""
        layout, count = self._layout, len(records)
        rejections: dict[int, Rejection] = {}
        if Rejection in map(type, records):
            rejections = {slot: r for slot, r in enumerate(records) if isinstance(r, Rejection)}
            for slot in rejections:
                records[slot] = [None] * self._width
        values = list(chain.from_iterable(records))
        assert len(values) == count * self._width

        def column(name: str) -> list[Any]:
            place = self._places.get(name)
            return [None] * count if place is None else values[place :: self._width]

        notices: dict[int, Rejection] = {}
        cells = self._read_cells(column, count, rejections, notices)
        labels = np.zeros(count, np.int64)
        if layout.label is not None:
            labels = self._read_labels(column(layout.label), rejections)
        people, event_ids = (
            None if name is None else _read_keys(name, spell, column(name), rejections)
            for name, spell in ((layout.person, canonical_text), (layout.event_id, event_key))
        )
        items = {}
        for index, field in enumerate(layout.fields):  # now that the rejected slots are known
            if field.many:
                own = column(field.name)
                for slot in rejections:
                    own[slot] = None
                held = self.readers[index].many(own)
                counts = np.fromiter(map(len, held), np.float64, count)
                cells[:, index] = np.where(counts, counts, math.nan)
                items[index] = np.frombuffer(packed([*chain.from_iterable(held)]))
        for slot in rejections:
            cells[slot], labels[slot], unknown[slot] = math.nan, REJECTED, ()
        return Rows(
            cells,
            labels,
            dict(sorted(rejections.items())),
            unknown if layout.list_unknown else None,
            people,
            items,
            notices=notices,
            event_ids=event_ids,
        )

    def _read_cells(
        self,
        column: Callable[[str], list[Any]],
        count: int,
        rejections: dict[int, Rejection],
        notices: dict[int, Rejection],
    ) -> Array:
        fields, missing, columns = self._layout.fields, packed([math.nan]) * count, []
        for field, read, notation in zip(fields, self.readers, self._notations, strict=True):
            values = column(field.name)
            if field.many or (field.skips_numbers and not holds_text(values, notation)):
                columns.append(missing)
                continue
            if field.numeric and (plain := plain_numbers(values, notation)):
                columns.append(plain)
                continue
            cells = read.many(values)
            try:
                columns.append(packed(cells))
            except struct.error:
                for slot, cell in enumerate(cells):
                    if type(cell) is Rejection:
                        (rejections if cell.whole else notices).setdefault(slot, cell)
                        cells[slot] = math.nan
                columns.append(packed(cells))
        table = np.frombuffer(bytearray().join(columns)).reshape(len(fields), count)
        drop_placeholders(fields, table)
        return table.T

    def _read_labels(self, written: list[Any], rejections: dict[int, Rejection]) -> Integers:
        labels = np.fromiter(map(self._classes.__getitem__, written), np.int64, len(written))
        for slot in (labels == REJECTED).nonzero()[0].tolist():
            if slot not in rejections:
                rejections[slot] = Rejection(self._label_faults[written[slot]], self._layout.label)
        return labels


def _read_keys(
    name: str, spell: Callable[[Any], str | None], keys: list[Any], rejections: dict[int, Rejection]
) -> list[str | None]:
    # Beside its exact spelling, a rounded key would be another person or another event.
    for slot in compress(range(len(keys)), map(may_have_lost_digits, keys)):
        keys[slot], rejections[slot] = None, Rejection(reasons.ROUNDED_KEY, name)
    return list(map(spell, keys))
