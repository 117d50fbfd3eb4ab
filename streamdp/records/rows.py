"""Turns the values picked from records into rows. Every format ends here."""

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from streamdp.records import reasons
from streamdp.records.caches import Memo
from streamdp.records.layout import REJECTED, Column, Kind, Layout, Rejection, Rows
from streamdp.records.notation import Notation
from streamdp.records.values import (
    Scalar,
    canonical_text,
    category_code,
    class_indices,
    listed_indices,
    match_key,
    to_number,
)

# A record's scalars in the order of RowBuilder.names, and the names of its unknown fields.
Picked = tuple[Sequence[Any], tuple[str, ...]]

NUMBER_KINDS = (Kind.NUMBER, Kind.LENIENT_NUMBER)
_MEMO_BYTES = 8 << 20  # shared among a layout's columns


def tuple_getter(keys: Sequence[Any]) -> Callable[[Any], tuple[Any, ...]]:
    """Like itemgetter, but it gives a tuple for no key or one key too."""
    if len(keys) > 1:
        return itemgetter(*keys)
    return lambda source: tuple([source[key] for key in keys])


class RowBuilder:
    """`names` lists the fields it needs: numbers, then categories, the label and the person."""

    def __init__(self, layout: Layout, notation: Notation | None = None) -> None:
        self._layout = layout
        self._notation = notation
        columns = layout.columns
        order = sorted(range(len(columns)), key=lambda i: columns[i].kind not in NUMBER_KINDS)
        self._numbers = [columns[i] for i in order if columns[i].kind in NUMBER_KINDS]
        categories = [columns[i] for i in order[len(self._numbers) :]]
        self.number_count = len(self._numbers)
        self.names = tuple(columns[i].name for i in order) + tuple(
            name for name in (layout.label, layout.person) if name is not None
        )

        self._reordered = order != sorted(order)
        self._places = np.argsort(order)
        self._in_layout_order = tuple_getter(self._places.tolist())
        self._packer = struct.Struct(f"{self.number_count}d")
        self._blank: tuple[Any, ...] = (math.nan,) * self.number_count + (None,) * (
            len(self.names) - self.number_count
        )
        memo_bytes = _MEMO_BYTES // (len(categories) + 1)
        self._codes = [Memo(self._coder(column), memo_bytes) for column in categories]
        self._classes = Memo(
            partial(self._look_up, class_indices(layout.classes), REJECTED), memo_bytes
        )

    def rows(self, records: Iterable[Picked | Rejection]) -> Rows:
        count, pack = self.number_count, self._packer.pack
        packed: list[bytes] = []
        others: list[Sequence[Any]] = []
        unknown: list[tuple[str, ...]] = []
        rejections: dict[int, Rejection] = {}
        for record in records:
            if isinstance(record, Rejection):
                rejections[len(packed)] = record
                record = (self._blank, ())
            values, names = record
            try:
                packed.append(pack(*values[:count]))
            except struct.error:
                numbers = self._convert_numbers(values)
                if isinstance(numbers, Rejection):
                    rejections[len(packed)] = numbers
                    numbers = self._blank[:count]
                packed.append(pack(*numbers))
            others.append(values[count:])
            unknown.append(names)

        slots = len(packed)
        by_field = list(zip(*others, strict=True)) or [()] * (len(self.names) - count)
        cells = np.empty((slots, len(self._places)))
        cells[:, :count] = np.frombuffer(b"".join(packed)).reshape(slots, count)
        for place, (codes, field) in enumerate(zip(self._codes, by_field, strict=False), count):
            cells[:, place] = np.fromiter(map(codes.__getitem__, field), np.float64, slots)
        if self._reordered:
            cells = cells.take(self._places, axis=1)

        labels = [0] * slots
        if self._layout.label is not None:
            labels = self._read_labels(by_field[len(self._codes)], rejections)
        for slot in rejections:
            cells[slot], labels[slot], unknown[slot] = math.nan, REJECTED, ()
        return Rows(
            cells,
            np.array(labels, np.int64),
            dict(sorted(rejections.items())),
            unknown if self._layout.list_unknown else None,
            None if self._layout.person is None else list(map(canonical_text, by_field[-1])),
        )

    def cells(self, values: Sequence[Any]) -> Sequence[float] | Rejection:
        """One record's cells, without the cost of making arrays."""
        count = self.number_count
        cells: Sequence[float] | Rejection
        try:
            cells = self._packer.unpack(self._packer.pack(*values[:count]))
        except struct.error:
            cells = self._convert_numbers(values)
        if not self._codes or isinstance(cells, Rejection):
            return cells
        return self._in_layout_order((*cells, *map(Memo.__getitem__, self._codes, values[count:])))

    def _convert_numbers(self, values: Sequence[Any]) -> Sequence[float] | Rejection:
        numbers: list[Any] = [
            value if type(value) is float else math.nan if value is None else self._number(value)
            for value in values[: self.number_count]
        ]
        if None not in numbers:
            return numbers
        for place, column in enumerate(self._numbers):
            if numbers[place] is not None:
                continue
            if self._notation and self._notation.is_ambiguous(values[place]):
                return Rejection(reasons.AMBIGUOUS_NUMBER, column.name)
            if column.kind is Kind.NUMBER:
                return Rejection(reasons.NOT_A_NUMBER, column.name)
            numbers[place] = math.nan
        return numbers

    def _number(self, value: Scalar) -> float | None:
        notation = self._notation
        if notation is None or not isinstance(value, str):
            return to_number(value)
        number = None if notation.decimal == "," and "." in value else to_number(value)
        return to_number(notation.plain(value)) if number is None else number

    def _read_labels(self, field: Sequence[Scalar], rejections: dict[int, Rejection]) -> list[int]:
        labels = list(map(self._classes.__getitem__, field))
        if REJECTED in labels:
            for slot, label in enumerate(labels):
                if label == REJECTED and slot not in rejections:
                    missing = canonical_text(field[slot]) is None
                    reason = reasons.MISSING_LABEL if missing else reasons.UNDECLARED_LABEL
                    rejections[slot] = Rejection(reason, self._layout.label)
        return labels

    def _coder(self, column: Column) -> Callable[[Scalar], float]:
        if column.kind is Kind.LISTED:
            indices = {key: float(index) for key, index in listed_indices(column.values).items()}
            return partial(self._look_up, indices, math.nan)
        return self._text_code if column.kind is Kind.TEXT else self._category_code

    def _text_code(self, value: Scalar) -> float:
        return category_code(value) if self._number(value) is None else math.nan

    def _category_code(self, value: Scalar) -> float:
        notation = self._notation
        if notation and notation.writes_decimal_comma and isinstance(value, str) and "," in value:
            value = notation.plain(value)
        return category_code(value)

    def _look_up(self, indices: dict[str, Any], default: Any, value: Scalar) -> Any:
        key = match_key(value)
        if key not in indices and self._notation:
            key = match_key(self._notation.plain(key))
        return indices.get(key, default)
