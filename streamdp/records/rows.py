"""Turns the values picked from records into rows. Every format ends here."""

import math
import struct
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, starmap
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdp.records import reasons
from streamdp.records.caches import Memo
from streamdp.records.columns import category_reader, holds_text, look_up, read_numbers
from streamdp.records.layout import REJECTED, Kind, Layout, Rejection, Rows
from streamdp.records.notation import Notation
from streamdp.records.values import canonical_text, class_indices, may_have_lost_digits

# One record's scalars, each at the place that its RowBuilder was told, or why there are none.
Values = Sequence[Any] | Rejection

NUMBER_KINDS = (Kind.NUMBER, Kind.LENIENT_NUMBER)
_MEMO_BYTES = 8 << 20  # shared among a layout's columns


def names_to_read(layout: Layout) -> tuple[str, ...]:
    names = [*(column.name for column in layout.columns), layout.label, layout.person]
    return tuple(dict.fromkeys(name for name in names if name is not None))


def number_names(layout: Layout) -> set[str]:
    """The fields whose text is never needed, so that a parser may make them floats at once."""
    numbers = {column.name for column in layout.columns if column.kind in NUMBER_KINDS}
    others = {column.name for column in layout.columns if column.kind not in NUMBER_KINDS}
    return numbers - others - {layout.label, layout.person}


def tuple_getter(
    keys: Sequence[Any], getter: Callable[..., Any] = itemgetter
) -> Callable[[Any], tuple[Any, ...]]:
    """Like itemgetter or attrgetter, but it gives a tuple for no key or one key too."""
    if len(keys) > 1:
        return getter(*keys)  # type: ignore[no-any-return]
    getters = [getter(key) for key in keys]
    return lambda source: tuple([get(source) for get in getters])


class RowBuilder:
    """A record is `width` scalars; `places` says where each of `names_to_read` is among them."""

    def __init__(
        self, layout: Layout, places: dict[str, int], width: int, notation: Notation | None = None
    ) -> None:
        self._layout = layout
        self._places = places
        self._notation = notation
        columns = list(enumerate(layout.columns))
        self._numbers = [(i, column) for i, column in columns if column.kind in NUMBER_KINDS]
        memo_bytes = _MEMO_BYTES // (len(columns) - len(self._numbers) + 1)
        self._categories = [
            (i, places[column.name], Memo(category_reader(column, notation), memo_bytes))
            for i, column in columns
            if column.kind not in NUMBER_KINDS
        ]
        read_label = partial(look_up, class_indices(layout.classes), REJECTED, notation)
        self._classes = Memo(read_label, memo_bytes)

        # Packing is the quickest way into an array. "?" takes any value, and is then not read.
        packed = {places[column.name] for _, column in self._numbers}
        codes = "".join("d" if place in packed else "?7x" for place in range(width))
        self._pack = struct.Struct(codes).pack
        self._column_places = np.array([places[column.name] for _, column in columns], np.intp)
        self._blank = tuple(math.nan if place in packed else None for place in range(width))

    def rows(self, records: list[Values], unknown: list[tuple[str, ...]]) -> Rows:
        """Takes both lists over."""
        layout, slots = self._layout, len(records)
        rejections: dict[int, Rejection] = {}
        if Rejection in map(type, records):
            rejections = {slot: r for slot, r in enumerate(records) if isinstance(r, Rejection)}
            for slot in rejections:
                records[slot] = self._blank

        cells = self._read_numbers(records, rejections)
        for index, place, codes in self._categories:
            values = map(itemgetter(place), records)
            if layout.columns[index].kind is Kind.TEXT and not holds_text(
                list(map(itemgetter(place), records)), self._notation
            ):
                cells[:, index] = math.nan
                continue
            cells[:, index] = np.fromiter(map(codes.__getitem__, values), np.float64, slots)
        labels = self._read_labels(records, rejections)
        people = self._read_people(records, rejections)

        for slot in rejections:
            cells[slot], labels[slot], unknown[slot] = math.nan, REJECTED, ()
        in_order = dict(sorted(rejections.items()))
        return Rows(cells, labels, in_order, unknown if layout.list_unknown else None, people)

    def _read_numbers(
        self, records: list[Values], rejections: dict[int, Rejection]
    ) -> NDArray[np.float64]:
        try:
            packed = np.frombuffer(b"".join(starmap(self._pack, records)))
            return packed.reshape(len(records), len(self._blank)).take(self._column_places, axis=1)
        except struct.error:
            pass
        cells = np.empty((len(records), len(self._column_places)))
        by_place = list(zip(*records, strict=True))
        pack = struct.Struct(f"{len(records)}d").pack
        for index, column in self._numbers:
            values = by_place[self._places[column.name]]
            try:
                numbers = pack(*values)
            except struct.error:
                converted, rejected = read_numbers(values, column, self._notation)
                numbers = pack(*converted)
                rejections |= rejected | rejections  # a slot keeps its first reason
            cells[:, index] = np.frombuffer(numbers)
        return cells

    def _read_people(
        self, records: list[Values], rejections: dict[int, Rejection]
    ) -> list[str | None] | None:
        if (name := self._layout.person) is None:
            return None
        keys = list(map(itemgetter(self._places[name]), records))
        # Beside its exact spelling, a rounded key would give its person a second cap.
        for slot in compress(range(len(keys)), map(may_have_lost_digits, keys)):
            keys[slot], rejections[slot] = None, Rejection(reasons.ROUNDED_KEY, name)
        return list(map(canonical_text, keys))

    def _read_labels(
        self, records: list[Values], rejections: dict[int, Rejection]
    ) -> NDArray[np.int64]:
        name = self._layout.label
        if name is None:
            return np.zeros(len(records), np.int64)
        get = itemgetter(self._places[name])
        labels = list(map(self._classes.__getitem__, map(get, records)))
        if REJECTED in labels:
            for slot, label in enumerate(labels):
                if label == REJECTED and slot not in rejections:
                    missing = canonical_text(get(records[slot])) is None
                    reason = reasons.MISSING_LABEL if missing else reasons.UNDECLARED_LABEL
                    rejections[slot] = Rejection(reason, name)
        return np.array(labels, np.int64)
