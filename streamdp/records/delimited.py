"""Reads records that are each one line of CSV, or of a file with another delimiter."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from streamdp.limits import MAX_RECORD_BYTES
from streamdp.records import reasons
from streamdp.records.caches import PerLayout
from streamdp.records.cells import name_key, split_cells
from streamdp.records.layout import Layout, Rejection, Rows
from streamdp.records.mappings import is_ignored
from streamdp.records.notation import Notation
from streamdp.records.rows import Picked, RowBuilder, tuple_getter

_QUOTE, _BACKSLASH, _POINT = b'"\\.'


class CsvDecoder:
    """A Decoder whose payloads are lines, as bytes. A column with an empty name is not read."""

    def __init__(
        self, columns: Sequence[str], delimiter: str = ",", decimal: str | None = None
    ) -> None:
        self.header = tuple(dict.fromkeys(name for name in columns if name))
        notation = Notation(decimal, comma_is_usual=delimiter == ";")
        self._reader = PerLayout(partial(_LineReader, tuple(columns), delimiter, notation))

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        reader = self._reader(layout)
        return reader.builder.rows(map(reader.pick, payloads))


class _LineReader:
    def __init__(
        self, columns: tuple[str, ...], delimiter: str, notation: Notation, layout: Layout
    ) -> None:
        self.builder = RowBuilder(layout, notation)
        self._delimiter = delimiter
        self._separator = delimiter.encode()
        self._point_groups = notation.decimal == ","
        self._width = len(columns)
        self._named_width = max((i + 1 for i, name in enumerate(columns) if name), default=0)

        exact = {name: place for place, name in enumerate(columns) if name}
        loose = {name_key(name): place for name, place in exact.items()}
        absent = self._width
        places = [exact.get(n, loose.get(name_key(n), absent)) for n in self.builder.names]
        self._get = tuple_getter(places)
        self._has_absent = absent in places
        read = {columns[place] for place in places if place != absent}
        self._unknown = tuple(
            sorted(name for name in exact.keys() - read if not is_ignored(name, layout.ignored))
        )

        count = self.builder.number_count
        numbers = set(places[:count]).difference(places[count:])
        types = tuple(float if place in numbers else str for place in range(self._width))
        row_type: Any = tuple.__class_getitem__(types)
        self._decode_strings = msgspec.json.Decoder(row_type, strict=False).decode
        end = re.escape(self._separator)
        cell = rb'(?:"[^"%b]*+"|[^"%b]*+)' % (end, end)
        self._has_needless_quotes = re.compile(rb"%b(?:%b%b)*+" % (cell, end, cell)).fullmatch

    def pick(self, line: Any) -> Picked | Rejection:
        if type(line) is not bytes:
            return line if isinstance(line, Rejection) else reasons.TOMBSTONE
        if len(line) > MAX_RECORD_BYTES:
            return reasons.TOO_LONG
        cells = self._split_quickly(line) or self._split(line)
        if isinstance(cells, Rejection):
            return cells
        return self._get((*cells, None) if self._has_absent else cells), self._unknown

    def _split_quickly(self, line: bytes) -> Sequence[Any] | None:
        """Rewrites the line as a JSON array of strings, whose numbers msgspec then parses."""
        if _BACKSLASH in line or (self._point_groups and _POINT in line) or line[:1] == b"\xef":
            return None
        if _QUOTE in line:
            if not self._has_needless_quotes(line):
                return None
            line = line.replace(b'"', b"")
        try:
            cells: Sequence[Any] = self._decode_strings(
                b'["%b"]' % line.replace(self._separator, b'","')
            )
        except (ValueError, msgspec.DecodeError):
            return None
        return cells

    def _split(self, line: bytes) -> Sequence[str] | Rejection:
        cells = split_cells(line, self._delimiter)
        if isinstance(cells, Rejection):
            return cells
        if len(cells) < self._named_width:
            return reasons.TOO_FEW_CELLS
        if any(cell.strip() for cell in cells[self._width :]):
            return reasons.TOO_MANY_CELLS
        return cells[: self._width] + [""] * (self._width - len(cells))
