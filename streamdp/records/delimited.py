"""Reads records that are each one line of CSV, or of a file with another delimiter."""

from collections.abc import Sequence
from functools import partial
from types import GenericAlias
from typing import Any

import msgspec

from streamdp.limits import MAX_RECORD_BYTES
from streamdp.records import reasons
from streamdp.records.caches import PerLayout
from streamdp.records.cells import name_key, split_cells
from streamdp.records.fast_lines import FastLines
from streamdp.records.layout import Layout, Rejection, Rows
from streamdp.records.mappings import is_ignored
from streamdp.records.notation import Notation
from streamdp.records.numeric import NumericBlock
from streamdp.records.rows import NUMBER_KINDS, RowBuilder, Values, names_to_read, number_names


class CsvDecoder:
    """A Decoder whose payloads are lines, as bytes. A column with an empty name is not read."""

    def __init__(
        self, columns: Sequence[str], delimiter: str = ",", decimal: str | None = None
    ) -> None:
        self.header = tuple(dict.fromkeys(name for name in columns if name))
        notation = Notation(decimal, comma_is_usual=delimiter == ";")
        self._reader = PerLayout(partial(_LineReader, tuple(columns), delimiter, notation))

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        return self._reader(layout).rows(payloads)


class _LineReader:
    def __init__(
        self, columns: tuple[str, ...], delimiter: str, notation: Notation, layout: Layout
    ) -> None:
        self._delimiter = delimiter
        self._width = len(columns)
        self._named_width = max((i + 1 for i, name in enumerate(columns) if name), default=0)

        exact = {name: place for place, name in enumerate(columns) if name}
        loose = {name_key(name): place for name, place in exact.items()}
        absent = self._width  # an empty cell is added there, if it is needed
        places = {n: exact.get(n, loose.get(name_key(n), absent)) for n in names_to_read(layout)}
        self._padded_width = max(self._width, 1 + max(places.values(), default=0))
        self._builder = RowBuilder(layout, places, self._padded_width, notation)
        unread = exact.keys() - {columns[place] for place in places.values() if place != absent}
        self._unknown = tuple(sorted(n for n in unread if not is_ignored(n, layout.ignored)))

        self._notation = notation
        self._may_be_numbers = [places[c.name] for c in layout.columns if c.kind in NUMBER_KINDS]
        numbers = number_names(layout)
        texts = {place for name, place in places.items() if name not in numbers}
        number_places = set(places.values()) - texts - {absent}
        is_number = [place in number_places for place in range(self._width)]
        self._fast = None
        if number_places and self._padded_width == self._width:
            self._fast = FastLines(is_number, delimiter, notation.decimal)
        self._numeric = None
        if delimiter == "," and notation.decimal != "," and NumericBlock.fits(layout, columns):
            self._numeric = NumericBlock(layout, columns)
            self._decode = msgspec.json.Decoder(GenericAlias(tuple, self._numeric.types)).decode

    def rows(self, lines: Sequence[Any]) -> Rows:
        if self._numeric and (
            rows := self._numeric.rows(lines, map(self._decode, map(b"[%b]".__mod__, lines)))
        ):
            return rows
        if self._fast:
            records = self._fast.read(lines, self._split)
        else:
            records = list(map(self._split, lines))
        return self._builder.rows(records, [self._unknown] * len(records))

    def _split(self, line: Any) -> Values:
        if type(line) is not bytes:
            return line if isinstance(line, Rejection) else reasons.TOMBSTONE
        if len(line) > MAX_RECORD_BYTES:
            return reasons.TOO_LONG
        cells = split_cells(line, self._delimiter)
        if isinstance(cells, Rejection):
            return cells
        if not len(cells) == self._width == self._padded_width:
            if len(cells) < self._named_width:
                return reasons.TOO_FEW_CELLS
            if any(cell.strip() for cell in cells[self._width :]):
                return reasons.TOO_MANY_CELLS
            del cells[self._width :]
            cells += [""] * (self._padded_width - len(cells))
        if b'"' in line or self._delimiter != ",":  # or else no cell holds a comma
            self._notation.settle(cells, self._may_be_numbers)
        return cells
