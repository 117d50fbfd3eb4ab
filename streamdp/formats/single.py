"""Reads one dict for scoring, without NumPy, whose calls would cost more than the work."""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from streamdp.formats.base import Rejection
from streamdp.formats.columns import reject_text, tuple_getter
from streamdp.formats.field_readers import field_reader
from streamdp.formats.mappings import SCALAR_TYPES, FieldPicker
from streamdp.formats.reasons import Unreadable
from streamdp.schema.layout import Layout
from streamdp.values.notation import read_number

_CACHE_BYTES = 2 << 20


class Row(NamedTuple):
    """One slot of `Rows`."""

    cells: Sequence[float]
    items: dict[int, Sequence[float]]


class RowReader:
    """It looks at no label and no identifier."""

    def __init__(self, layout: Layout) -> None:
        self._layout = replace(layout, label=None, person=None, event_id=None, list_unknown=False)
        self._picker = FieldPicker(self._layout)
        fields = layout.fields
        self._get = tuple_getter([field.name for field in fields])
        self._packer = struct.Struct(f"{len(fields)}d")
        self._numbers = [
            (index, field, field.own_notation(layout.notation))
            for index, field in enumerate(fields)
            if field.numeric
        ]
        own = {field.name: notation for _, field, notation in self._numbers}
        readers: dict[int, Callable[[Any], Any]] = {
            index: field_reader(
                field, own.get(field.name, layout.notation), _CACHE_BYTES // len(fields)
            ).one
            for index, field in enumerate(fields)
            if not field.numeric
        }
        self._readers = [(i, read) for i, read in readers.items() if not fields[i].many]
        self._many = [(i, read) for i, read in readers.items() if fields[i].many]
        self._faulty = [(index, field) for index, field in enumerate(fields) if field.faults]
        places = {name: place for place, name in enumerate(self._picker.names)}
        self._by_field = tuple_getter([places[field.name] for field in fields])

    def cells(self, mapping: object) -> Sequence[float] | Rejection:
        """Not for fields that hold many items. It may overlook what is wrong in other fields."""
        if type(mapping) is dict:
            try:
                cells: Sequence[Any] = self._get(mapping)
                if self._readers:
                    cells = self._read_others(cells)
                if type(sum(cells, 0.0)) is float:  # so each is a built-in number
                    return cells
                return self._packer.unpack(self._packer.pack(*cells))
            except Exception:  # a field is absent, nested or not plain
                pass
        row = self.row(mapping)
        return row if isinstance(row, Rejection) else row.cells

    def row(self, mapping: object) -> Row | Rejection:
        picked, _ = self._picker.pick(mapping)
        try:
            return picked if isinstance(picked, Rejection) else self._convert(picked)
        except Unreadable as error:
            return error.rejection

    def _convert(self, picked: Sequence[Any]) -> Row | Rejection:
        cells, items = self._read_others(self._by_field(picked)), {}
        for index, field, notation in self._numbers:
            if type(value := cells[index]) is not float:
                number = read_number(value, notation)
                if number is None and (rejection := reject_text(value, field, notation)):
                    return rejection
                cells[index] = math.nan if number is None else number
        for index, read in self._many:
            items[index] = read(cells[index])
            cells[index] = float(len(items[index])) or math.nan
        return Row(cells, items)

    def _read_others(self, values: Sequence[Any]) -> list[Any]:
        cells = list(values)
        for index, read in self._readers:
            if type(cells[index]) not in SCALAR_TYPES:
                raise TypeError
            cells[index] = read(cells[index])
        for index, field in self._faulty:
            if reason := field.faults.get(cells[index]):
                raise Unreadable(Rejection(reason, field.name))
        return cells

    def __reduce__(self) -> tuple[Any, ...]:
        # Its caches remember values from records.
        return RowReader, (self._layout,)
