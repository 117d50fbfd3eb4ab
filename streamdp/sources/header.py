"""Finds the header of a delimited file.

A line that is not taken for the header may be a record, so no message quotes a line.
"""

import re
from collections.abc import Sequence
from functools import partial
from itertools import starmap
from typing import NamedTuple

from streamdp.errors import SettingsError
from streamdp.formats.base import Rejection
from streamdp.formats.cells import split_cells
from streamdp.formats.text import is_utf8
from streamdp.limits import MAX_FIELDS, MAX_HEADER_CELLS, MAX_RECORD_BYTES
from streamdp.settings import InputSettings
from streamdp.sources.columns import Wanted, column_names, describe, holders, missing, numbered
from streamdp.sources.header_rule import HeaderRule, Verdict, filled
from streamdp.values.scalars import name_key

_DELIMITERS = (",", ";", "\t", "|")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_SPACED_NAMES = re.compile(rb'"[^"]*"(?: "[^"]*")+')  # as R's write.table gives them


class Header(NamedTuple):
    columns: tuple[str, ...]
    delimiter: str
    line: bytes | None  # None if the names come from the settings alone
    in_doubt: bool = False  # until the lines below it confirm it
    is_unvouched: bool = False  # it holds no name that the user gave, and will be published


class HeaderSearch:
    """Is shown the opening lines one by one, until it knows the columns."""

    def __init__(self, settings: InputSettings, wanted: Wanted, suffix: str) -> None:
        self._settings, self._wanted = settings, wanted
        self._expected = list(dict.fromkeys(wanted.required))
        self._label = settings.label if settings.label in self._expected else None
        self._describe = partial(describe, label=self._label)
        self._checked = partial(column_names, wanted=wanted, ignored=settings.ignore)
        self.delimiters = delimiters_to_try(settings, suffix)
        self._lines_above: list[bytes] = []
        self._doubted = False
        self._given = None if settings.columns is None else self._check_given(settings.columns)

    def examine(self, line: bytes) -> Header | None:
        """None if the line is a title."""
        header = self._read_header(line) if self._given is None else self._use(self._given, line)
        self._lines_above.append(line)
        # In another encoding, a header would not match the given names, and would be counted.
        may_be_header = header and (header.line or not "".join(header.columns).isascii())
        if may_be_header and not is_utf8(line):
            raise self.failure()
        return header

    def may_have_row_names(self, header: Header, below: Sequence[bytes]) -> bool:
        """R's write.table puts a name before each row, and none above them in the header."""
        if not (header.line and below):
            return header.line is not None
        cells = _cells(below[0], header.delimiter)
        spare = cells[len(header.columns) :]
        # An empty one is mostly a delimiter at the end of each line.
        return len(spare) == 1 and bool(spare[0] or header.line.startswith(b'"'))

    def settle(self, header: Header, below: Sequence[bytes]) -> tuple[str, ...]:
        """The columns. Raises unless the lines below a header in doubt show that it is one."""
        others = [line for line in below if line != header.line]
        lines = [_cells(line, header.delimiter) for line in others or below]
        rule, longer = self._rule_for(header.columns), ("", *header.columns)
        if self._has_row_names(header, others, lines) and rule.is_confirmed(longer, lines):
            return longer
        if header.in_doubt and not rule.is_confirmed(header.columns, lines):
            raise SettingsError(
                "the input has no header, or one that the lines below it do not tell from a "
                "record; check --label and --classes, or name the columns with --columns"
            )
        return header.columns

    def failure(self) -> SettingsError:
        if not all(map(is_utf8, self._lines_above)):
            return SettingsError(
                f"the input's first lines are not {self._settings.encoding or 'UTF-8'}; name "
                "their encoding with --encoding, such as cp1252"
            )
        if self._given is not None:
            return SettingsError(
                f"the input's first lines have no {self.delimiters[0]!r} between cells; "
                "set delimiter"
            )
        tried = [(line, mark) for line in self._lines_above for mark in self.delimiters]
        rows = list(starmap(_cells, tried))
        if any(starmap(_is_too_wide, tried)) or max(map(filled, rows), default=0) > MAX_FIELDS:
            return SettingsError(
                f"the input's first lines are too wide for a header, with more than {MAX_FIELDS} "
                f"columns or {MAX_RECORD_BYTES >> 20} MiB; remove some columns"
            )
        if self._doubted:
            return SettingsError(
                "the input has no header, or one that looks like a record because it holds a "
                "number or a class; name the columns with --columns"
            )
        lacking = min(map(self._missing, rows), key=len, default=[])
        if lacking and len(lacking) < len(self._expected):
            return SettingsError(f"the header lacks {self._describe(lacking)}; check the spelling")
        return SettingsError(
            f"the input has no header with {self._describe(self._expected or self._wanted.names)}; "
            "check the spelling, name the columns with --columns, or set delimiter if it is not a "
            "comma, semicolon, tab or bar"
        )

    def _check_given(self, columns: Sequence[str]) -> tuple[str, ...]:
        names = [name.strip() for name in columns]
        if lacking := self._missing(names):
            raise SettingsError(f"columns lacks {self._describe(lacking)}; add it there")
        return self._checked(names)

    def _use(self, given: tuple[str, ...], line: bytes) -> Header | None:
        keys = [name_key(name) for name in self._settings.columns or ()]
        for delimiter in self._delimiters_for(line):
            if [name_key(cell) for cell in _cells(line, delimiter)] == keys:
                return Header(given, delimiter, line)
        delimiter = self.delimiters[0]
        is_title = len(given) > 1 and delimiter.encode() not in line
        is_title |= self._wanted.is_scored and line[:-1] == b"sep="  # a hint for Excel
        return None if is_title else Header(given, delimiter, None)

    def _delimiters_for(self, line: bytes) -> tuple[str, ...]:
        is_spaced = len(self.delimiters) > 1 and _SPACED_NAMES.fullmatch(line)
        return (" ",) if is_spaced else self.delimiters

    def _read_header(self, line: bytes) -> Header | None:
        splits = {mark: _cells(line, mark) for mark in self._delimiters_for(line)}
        mixed = sum(len(cells) > 1 for cells in splits.values()) > 1
        least = 1 if self._wanted.names and self._label is None else 2
        for delimiter, cells in sorted(splits.items(), key=lambda item: -len(item[1])):
            if not least <= filled(cells) <= MAX_FIELDS or self._missing(cells):
                continue
            rule = self._rule_for(cells)
            if self._wanted.names and not (rule.is_unvouched or self._held(cells)):
                continue
            above = [_cells(title, delimiter) for title in self._lines_above]
            if (verdict := rule.judge(cells, above, mixed=mixed)) is not Verdict.RECORD:
                in_doubt = verdict is Verdict.IN_DOUBT
                return Header(self._checked(cells), delimiter, line, in_doubt, rule.is_unvouched)
            self._doubted = True
        return None

    def _has_row_names(
        self, header: Header, below: Sequence[bytes], lines: list[list[str]]
    ) -> bool:
        longer = [cells for cells in lines if len(cells) == len(header.columns) + 1]
        if not (below and 2 * len(longer) > len(lines) and any(cells[-1] for cells in longer)):
            return False
        # Without a label to confirm it, the spare cell may as well come of a decimal comma.
        is_plain = self._label or header.delimiter != "," or below[0].startswith((b'"', b"1,"))
        return bool(is_plain) and len({cells[0] for cells in longer}) == len(longer)

    def _held(self, cells: Sequence[str]) -> set[str]:
        return set(holders(self._wanted.names, cells).values())

    def _rule_for(self, cells: Sequence[str]) -> HeaderRule:
        return HeaderRule(self._settings, self._held(cells))

    def _missing(self, cells: Sequence[str]) -> list[str]:
        return missing(self._expected, numbered(cells))


def delimiters_to_try(settings: InputSettings, suffix: str) -> tuple[str, ...]:
    """The first is the one for a file without a header."""
    if settings.delimiter is not None:
        delimiter = _DELIMITER_NAMES.get(settings.delimiter, settings.delimiter)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\\\r\n':
            raise SettingsError("delimiter must be 'tab' or one ASCII character, and not a quote")
        return (delimiter,)
    if settings.format == "tsv":
        return ("\t",)
    return ("\t", *_DELIMITERS) if suffix in (".tsv", ".tab") else _DELIMITERS


def _is_too_wide(line: bytes, delimiter: str) -> bool:
    return len(line) > MAX_RECORD_BYTES or line.count(delimiter.encode()) >= MAX_HEADER_CELLS


def _cells(line: bytes, delimiter: str) -> list[str]:
    if _is_too_wide(line, delimiter):
        return []
    # A line in another encoding still has its shape, which keeps the next from being the header.
    cells = split_cells(line.decode(errors="replace").encode(), delimiter)
    return [] if isinstance(cells, Rejection) else [cell.strip() for cell in cells]
