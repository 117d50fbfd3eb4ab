"""Reads one dict in a plain loop, since columns of one would cost more than the work."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamdp.formats.base import Rejection, Rows
from streamdp.formats.mappings import FieldPicker
from streamdp.formats.rows import tuple_getter
from streamdp.schema.layout import Layout


class RowReader:
    """Gives one slot of `Rows`: its cells, and after them the items of each field that has many."""

    def __init__(self, layout: Layout, notice: Callable[[Rejection], None]) -> None:
        picker, fields = FieldPicker(layout), layout.fields
        self._pick, self._notice = picker.pick, notice
        self._readers = list(enumerate(picker.builder.readers))
        numbers = [i for i, field in enumerate(fields) if field.numeric and not field.placeholders]
        self._others = [self._readers[i] for i in sorted({*range(len(fields))} - {*numbers})]
        self._many = [index for index, field in enumerate(fields) if field.many]
        places = {name: place for place, name in enumerate(picker.names)}
        order = [places[field.name] for field in fields]
        self._by_field = tuple if order == [*places.values()] else tuple_getter(order)
        self._get = tuple_getter([field.name for field in fields])
        self._numbers = tuple_getter(numbers) if self._others else tuple

    def cells(self, record: Any) -> Sequence[Any] | Rejection:
        if not self._others and type(record) is dict and len(record) == len(self._readers):
            try:  # just the model's numbers, which are their own cells
                if type(sum(numbers := self._get(record), 0.0)) is float:
                    return numbers
            except Exception:  # a caller's own type may raise anything
                pass
        values, _ = self._pick(record)
        if isinstance(values, Rejection):
            return values
        values, readers = self._by_field(values), self._others
        try:
            sum(self._numbers(values), 0.0)
        except (TypeError, OverflowError):  # one of them is not yet a number
            readers = self._readers
        if not readers:
            return values
        cells = list(values)
        for index, read in readers:
            cells[index] = cell = read[cells[index]]
            if type(cell) is Rejection:
                if cell.whole:
                    return cell
                self._notice(cell)
                cells[index] = math.nan
        for index in self._many:
            cells.append(cells[index])
            cells[index] = float(len(cells[index])) or math.nan
        return cells

    def rows(self, cells: Sequence[Any]) -> Rows:
        count = len(self._readers)
        items = dict(zip(self._many, map(np.array, cells[count:]), strict=True))
        return Rows(np.array([cells[:count]], np.float64), np.zeros(1, np.int64), {}, items=items)
