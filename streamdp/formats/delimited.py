"""Reads records that are each one row of CSV, or of a file with another delimiter."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from streamdp.formats import reasons
from streamdp.formats.base import Rejection, Rows
from streamdp.formats.caches import PerLayout
from streamdp.formats.cells import split_cells
from streamdp.formats.fast_csv import FastLines
from streamdp.formats.rows import Picked, RowBuilder, Values
from streamdp.formats.two_speed import FastReader, TwoSpeedReader
from streamdp.limits import MAX_CLASSES, MAX_RECORD_BYTES
from streamdp.schema.layout import Layout
from streamdp.values.notation import Notation
from streamdp.values.scalars import name_key

_WHOLE = frozenset(map(str, range(-1, MAX_CLASSES)))
_MISCOUNTS = reasons.STRAY_QUOTE, reasons.TOO_FEW_CELLS, reasons.TOO_MANY_CELLS


class CsvDecoder:
    """A Decoder whose payloads are lines, as bytes. A column with an empty name is not read."""

    def __init__(
        self, columns: Sequence[str], delimiter: str = ",", decimal: str | None = None
    ) -> None:
        self.header = tuple(dict.fromkeys(name for name in columns if name))
        notation = Notation(decimal, comma_is_usual=delimiter == ";")
        self._columns, self._delimiter = tuple(columns), delimiter
        self._named_width = _named_width(columns)
        self._reader = PerLayout(partial(_LineReader, tuple(columns), delimiter, notation))

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        return self._reader(layout).rows(payloads)

    def open(self, payload: Any) -> dict[str, str] | Rejection:
        cells = _fitted_cells(payload, self._delimiter, self._named_width, len(self._columns))
        if isinstance(cells, Rejection):
            return cells
        return dict(zip(self._columns, map(str.strip, cells), strict=True))


def _named_width(columns: Sequence[str]) -> int:
    return max((i + 1 for i, name in enumerate(columns) if name), default=0)


def _fitted_cells(line: Any, delimiter: str, least: int, width: int) -> list[str] | Rejection:
    """Exactly `width` cells. Only those from `least` on may be lacking, and empty ones be spare."""
    if type(line) is not bytes:
        return line if isinstance(line, Rejection) else reasons.TOMBSTONE
    if len(line) > MAX_RECORD_BYTES:
        return reasons.TOO_LONG
    cells = split_cells(line, delimiter)
    if isinstance(cells, Rejection) or len(cells) == width:
        return cells
    if len(cells) < least:
        return reasons.TOO_FEW_CELLS
    if any(cell.strip() for cell in cells[width:]):
        return reasons.TOO_MANY_CELLS
    return cells[:width] + [""] * (width - len(cells))


class _LineReader:
    def __init__(
        self, columns: tuple[str, ...], delimiter: str, notation: Notation, layout: Layout
    ) -> None:
        if given := layout.notation:
            decimal = notation.decimal or given.decimal
            notation = replace(given, decimal=decimal, comma_is_usual=notation.comma_is_usual)
        self._delimiter = delimiter
        self._width = len(columns)
        self._named_width = _named_width(columns)

        exact = {name: place for place, name in enumerate(columns) if name}
        loose = {name_key(name): place for name, place in exact.items()}
        absent = self._width  # an empty cell is added there, if it is needed
        places = {n: exact.get(n, loose.get(name_key(n), absent)) for n in layout.names}
        self._padded_width = max(self._width, 1 + max(places.values(), default=0))
        unread = exact.keys() - {columns[place] for place in places.values() if place != absent}
        self._unknown = tuple(sorted(name for name in unread if not layout.ignores(name)))

        self._notation = notation
        self._may_be_numbers = [places[field.name] for field in layout.fields if field.numeric]
        numbers = layout.number_names
        texts = [place for name, place in places.items() if name not in numbers]
        floats = set(places.values()).difference(texts)
        self._types = [float if place in floats else str for place in range(self._width)]
        # A label that is a whole number is quicker to parse as one, unless it is also a field.
        self._label = places[layout.label] if layout.label else None
        others = [*layout.identifiers, *(field.name for field in layout.fields)]
        if self._label in {places[name] for name in others}:
            self._label = None
        builder = RowBuilder(layout, places, self._padded_width, notation)
        self.rows = TwoSpeedReader(builder, self._plain, self._fast_like).rows

    def _fast_like(self, sample: bytes | None, unknown: tuple[str, ...]) -> FastReader | None:
        if self._padded_width != self._width:
            return None
        types: list[type] = list(self._types)
        if (at := self._label) is not None and (not sample or self._split(sample)[at] in _WHOLE):
            types[at] = int
        if float not in types:
            return None
        fast = FastLines(types, self._delimiter, self._notation.decimal)
        return FastReader(fast.read, self._unknown)

    def _plain(self, line: Any) -> Picked:
        cells = self._split(line)
        if isinstance(cells, Rejection) and cells in _MISCOUNTS and b'\\"' in line:
            cells = reasons.ESCAPED_QUOTE
        return cells, self._unknown

    def _split(self, line: Any) -> Values:
        cells = _fitted_cells(line, self._delimiter, self._named_width, self._width)
        if isinstance(cells, Rejection):
            return cells
        if self._padded_width > self._width:
            cells.append("")
        if b'"' in line or self._delimiter != ",":  # or else no cell holds a comma
            self._notation.settle(cells, self._may_be_numbers)
        return cells
