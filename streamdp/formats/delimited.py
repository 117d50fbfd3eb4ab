"""Reads records that are each one row of CSV, or of a file with another delimiter."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from types import GenericAlias
from typing import Any

import msgspec

from streamdp.formats import reasons
from streamdp.formats.base import Rejection, Rows
from streamdp.formats.caches import PerLayout
from streamdp.formats.cells import split_cells
from streamdp.formats.mappings import FieldPicker
from streamdp.formats.rows import Picked, RowBuilder, Values
from streamdp.formats.templates import LinePicker, Template
from streamdp.limits import MAX_NAMES, MAX_RECORD_BYTES
from streamdp.schema.layout import Layout
from streamdp.values.notation import Notation

_MISCOUNTS = reasons.STRAY_QUOTE, reasons.TOO_FEW_CELLS, reasons.TOO_MANY_CELLS


class CsvDecoder:
    """A Decoder whose payloads are lines, as bytes. A column with an empty name is not read."""

    def __init__(
        self, columns: Sequence[str], delimiter: str = ",", decimal: str | None = None
    ) -> None:
        self.header = tuple(dict.fromkeys(name for name in columns if name))
        named = max((i + 1 for i, name in enumerate(columns) if name), default=0)
        self.columns, self._full_width = tuple(columns[:named]), len(columns)
        self.delimiter, self.decimal = delimiter, decimal
        self._reader = PerLayout(partial(_CsvReader, self))

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        reader = self._reader(layout)
        return reader.builder.rows(*reader.lines.pick_all(payloads))

    def open(self, payload: Any) -> dict[str, str] | Rejection:
        if isinstance(cells := self.split(payload), Rejection):
            return cells
        return dict(zip(self.columns, map(str.strip, cells), strict=True))

    def split(self, line: Any) -> list[str] | Rejection:
        """The cells up to the last named column. Any past the header's end must be empty."""
        if type(line) is not bytes:
            return line if isinstance(line, Rejection) else reasons.TOMBSTONE
        if len(line) > MAX_RECORD_BYTES:
            return reasons.TOO_LONG
        cells, width = split_cells(line, self.delimiter), len(self.columns)
        if not isinstance(cells, Rejection):
            if len(cells) == width:
                return cells
            if len(cells) > width and not "".join(cells[self._full_width :]).strip():
                return cells[:width]
            cells = reasons.TOO_FEW_CELLS if len(cells) < width else reasons.TOO_MANY_CELLS
        return reasons.ESCAPED_QUOTE if cells in _MISCOUNTS and b'\\"' in line else cells


class _CsvReader:
    def __init__(self, decoder: CsvDecoder, layout: Layout) -> None:
        given = layout.notation or Notation()
        decimal, is_semicolon = decoder.decimal or given.decimal, decoder.delimiter == ";"
        self._notation = replace(given, decimal=decimal, comma_is_usual=is_semicolon)
        self._decoder, self._layout = decoder, layout
        self._picker = FieldPicker(layout, any_case=True)
        match = self._picker.matcher.matches[decoder.header]
        assert match is not None
        # By position, each rejected row would be filled up to all the unnamed columns.
        self._by_name = match.has_holder or len(decoder.columns) > MAX_NAMES
        self._unknown = match.unknown
        known = {source: name for name, source in match.sources.items()}
        self._names = list(map(known.get, decoder.columns))
        numbers = {field.name for field in layout.fields if field.numeric}
        self._may_be_numbers = [i for i, name in enumerate(self._names) if name in numbers]
        names = layout.names if self._by_name else self._names
        self.builder = RowBuilder(layout, names, self._notation)
        self.lines = LinePicker(self._pick, self._template_like)

    def _pick(self, line: Any) -> Picked:
        if isinstance(cells := self._decoder.split(line), Rejection):
            return cells, ()
        if b'"' in line or self._decoder.delimiter != ",":  # or else no cell holds a comma
            self._notation.settle(cells, self._may_be_numbers)
        if self._by_name:
            named = zip(self._decoder.columns, cells, strict=True)
            return self._picker.pick({name: cell for name, cell in named if name})
        return cells, self._unknown

    def _template_like(self, sample: bytes) -> Template | None:
        """A line of plain numbers, put in brackets, is a JSON array."""
        layout, delimiter = self._layout, self._decoder.delimiter.encode()
        numbers = {None, *layout.number_names}
        if self._by_name or not numbers.issuperset(set(self._names) - {layout.label}):
            return None
        types = tuple(float if name in numbers else int for name in self._names)
        decode = msgspec.json.Decoder(GenericAlias(tuple, types)).decode
        barred = b"," if self.builder.has_decimal_points else b",."
        table = bytes.maketrans(barred + delimiter, b"?" * len(barred) + b",")

        def parse(lines: Iterable[bytes]) -> Iterator[Values]:
            if barred != delimiter:
                lines = map(bytes.translate, lines, repeat(table))
            return map(decode, map(b"[%b]".__mod__, lines))

        try:
            next(parse([sample]))
        except (ValueError, msgspec.DecodeError):
            return None
        return Template(parse, self._unknown)
