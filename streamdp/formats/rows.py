"""Turns the values picked from records into rows. Every format ends here."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import compress, starmap
from operator import itemgetter
from typing import Any

import numpy as np

from streamdp.formats import reasons
from streamdp.formats.base import REJECTED, Rejection, Rows
from streamdp.formats.caches import BoundedCache
from streamdp.formats.columns import holds_text, read_numbers
from streamdp.formats.field_readers import ItemsReader, field_reader
from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.layout import Layout
from streamdp.schema.shapes import ShapeProbe
from streamdp.values.notation import Notation, look_up
from streamdp.values.scalars import canonical_text, class_indices, event_key, may_have_lost_digits

# One record's scalars, each at the place that its RowBuilder was told, or why there are none.
# Under one of `Layout.list_names`, a tuple of scalars may stand for a scalar.
Values = Sequence[Any] | Rejection
# The values, and the sorted names of the record's unknown fields.
Picked = tuple[Values, tuple[str, ...]]

# By place, the values of all records.
Columns = Sequence[Sequence[Any]] | Mapping[int, Sequence[Any]]

_CACHE_BYTES = 8 << 20  # shared among a layout's fields


class RowBuilder:
    """A record is `width` scalars; `places` says where each of the layout's names is among them."""

    def __init__(
        self, layout: Layout, places: dict[str, int], width: int, notation: Notation | None = None
    ) -> None:
        self._layout = layout
        self._places = places
        self._notation = notation = notation or layout.notation
        self._probed = {field.name for field in layout.fields if isinstance(field, ShapeProbe)}
        fields = list(enumerate(layout.fields))
        self._numbers = [(i, field) for i, field in fields if field.numeric]
        cache_bytes = _CACHE_BYTES // (len(fields) - len(self._numbers) + 1)
        self._own = {field.name: field.own_notation(notation) for _, field in self._numbers}
        self._others = [
            (i, field, field_reader(field, self._own.get(field.name, notation), cache_bytes))
            for i, field in fields
            if not field.numeric
        ]
        # Items come last, when it is known which slots are rejected.
        self._others.sort(key=lambda other: other[1].many)
        read_label = partial(look_up, class_indices(layout.classes), REJECTED, notation)
        self._classes = BoundedCache(read_label, cache_bytes)
        self._label_faults = BoundedCache(partial(reasons.label_fault, layout.classes), cache_bytes)

        # Packing is the quickest way into an array. "?" takes any value, and is then not read.
        packed = {places[field.name] for _, field in self._numbers}
        codes = ["d" if place in packed else "?7x" for place in range(width)]
        self._pack = struct.Struct("".join(codes)).pack
        self._field_places = np.array([places[field.name] for _, field in fields], np.intp)
        self._blank = tuple(math.nan if place in packed else None for place in range(width))
        self._label_place = -1 if layout.label is None else places[layout.label]
        others = [*(field.name for _, field, _ in self._others), layout.label, *layout.identifiers]
        self._unpacked = {places[name] for name in others if name is not None}
        self.only_numbers = not (
            self._others or layout.identifiers or self._label_place in {-1, *packed}
        )
        if self.only_numbers:
            codes[self._label_place] = "q"
        self._pack_with_label = struct.Struct("".join(codes)).pack

    def rows_of_numbers(self, records: Iterable[Values], unknown: tuple[str, ...]) -> Rows:
        """With `only_numbers`: what `rows` gives, but quicker, since it keeps no record.

        Raises ValueError or struct.error unless all values are numbers, and all labels classes.
        """
        packed = b"".join(starmap(self._pack_with_label, records))
        table = np.frombuffer(packed).reshape(-1, len(self._blank))
        written = table.view(np.int64)[:, self._label_place].tolist()
        labels = np.fromiter(map(self._classes.__getitem__, written), np.int64, len(table))
        if labels.min() == REJECTED:
            raise ValueError
        names = [unknown] * len(table) if self._layout.list_unknown else None
        return Rows(table[:, self._field_places], labels, {}, names)

    def rows(self, records: list[Values], unknown: list[tuple[str, ...]]) -> Rows:
        """Takes both lists over."""
        layout = self._layout
        rejections: dict[int, Rejection] = {}
        if Rejection in map(type, records):
            rejections = {slot: r for slot, r in enumerate(records) if isinstance(r, Rejection)}
            for slot in rejections:
                records[slot] = self._blank

        notices: dict[int, Rejection] = {}
        columns: Columns
        if (cells := self._packed_numbers(records)) is None:
            columns = list(zip(*records, strict=True)) or [()] * len(self._blank)
            cells = self._read_numbers(columns, len(records), rejections, notices)
        else:
            columns = {place: list(map(itemgetter(place), records)) for place in self._unpacked}
        labels = self._read_labels(columns, len(records), rejections)
        people = self._read_keys(layout.person, canonical_text, columns, rejections)
        event_ids = self._read_keys(layout.event_id, event_key, columns, rejections)
        items = {}
        for index, field, read in self._others:
            values = columns[self._places[field.name]]
            if isinstance(read, ItemsReader):
                if rejections:
                    values = [None if slot in rejections else v for slot, v in enumerate(values)]
                counts, items[index] = read.many(values)
                cells[:, index] = np.where(counts, counts, math.nan)
            elif field.skips_numbers and not holds_text(values, self._notation):
                cells[:, index] = math.nan
            else:
                cells[:, index] = read.many(values)
            for cell, reason in field.faults.items():
                faulty = np.flatnonzero(cells[:, index] == cell)
                cells[faulty, index] = math.nan
                found = dict.fromkeys(faulty.tolist(), Rejection(reason, field.name))
                self._note(found, rejections, notices)

        for slot in rejections:
            cells[slot], labels[slot], unknown[slot] = math.nan, REJECTED, ()
        in_order = dict(sorted(rejections.items()))
        return Rows(
            cells,
            labels,
            in_order,
            unknown if layout.list_unknown else None,
            people,
            items,
            notices=notices,
            event_ids=event_ids,
        )

    def _note(
        self,
        found: dict[int, Rejection],
        rejections: dict[int, Rejection],
        notices: dict[int, Rejection],
    ) -> None:
        """While a survey may yet tell how to read a field, a value in doubt is only missing."""
        for slot, rejection in found.items():
            if rejection.field in self._probed:
                notices[slot] = rejection._replace(whole=False)
            else:
                rejections.setdefault(slot, rejection)

    def _packed_numbers(self, records: list[Values]) -> Array | None:
        """None if a number is not plain, or if numbers are so few that columns are quicker."""
        if len(self._numbers) <= len(self._others):
            return None
        try:
            packed = np.frombuffer(b"".join(starmap(self._pack, records)))
        except struct.error:
            return None
        return packed.reshape(len(records), len(self._blank))[:, self._field_places]

    def _read_numbers(
        self,
        columns: Columns,
        slots: int,
        rejections: dict[int, Rejection],
        notices: dict[int, Rejection],
    ) -> Array:
        cells = np.empty((slots, len(self._field_places)), order="F")
        pack = struct.Struct(f"{slots}d").pack
        for index, field in self._numbers:
            values = columns[self._places[field.name]]
            try:
                numbers = pack(*values)
            except struct.error:
                converted, rejected = read_numbers(values, field, self._own[field.name])
                numbers = pack(*converted)
                self._note(rejected, rejections, notices)
            cells[:, index] = np.frombuffer(numbers)
        return cells

    def _read_keys(
        self,
        name: str | None,
        spell: Callable[[Any], str | None],
        columns: Columns,
        rejections: dict[int, Rejection],
    ) -> list[str | None] | None:
        if name is None:
            return None
        keys = list(columns[self._places[name]])
        # Beside its exact spelling, a rounded key would be another person or another event.
        for slot in compress(range(len(keys)), map(may_have_lost_digits, keys)):
            keys[slot], rejections[slot] = None, Rejection(reasons.ROUNDED_KEY, name)
        return list(map(spell, keys))

    def _read_labels(
        self, columns: Columns, slots: int, rejections: dict[int, Rejection]
    ) -> Integers:
        name = self._layout.label
        if name is None:
            return np.zeros(slots, np.int64)
        written = columns[self._label_place]
        labels = np.fromiter(map(self._classes.__getitem__, written), np.int64, slots)
        for slot in (labels == REJECTED).nonzero()[0].tolist():
            if slot not in rejections:
                rejections[slot] = Rejection(self._label_faults[written[slot]], name)
        return labels
