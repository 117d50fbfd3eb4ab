"""Finds the header of a delimited file.

A line that is not taken for the header may be a record, so no message quotes a line.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from streamdp.errors import SettingsError
from streamdp.formats.base import Rejection
from streamdp.formats.cells import split_cells
from streamdp.formats.text import is_utf8
from streamdp.limits import MAX_FIELDS, MAX_NAME_LENGTH, MAX_RECORD_BYTES
from streamdp.settings import InputSettings
from streamdp.sources.header_rule import HeaderRule, Verdict, filled
from streamdp.values.scalars import name_key

_DELIMITERS = (",", ";", "\t", "|")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_NAMES_SHOWN = 5


class Header(NamedTuple):
    columns: tuple[str, ...]
    delimiter: str
    line: bytes | None  # None if the names come from the settings alone
    in_doubt: bool = False  # until the lines below it confirm it


class HeaderSearch:
    """Is shown the opening lines one by one, until it knows the columns."""

    def __init__(self, settings: InputSettings, expected: Collection[str], suffix: str) -> None:
        self._settings = settings
        self._expected = list(dict.fromkeys(expected))
        self._label = settings.label if settings.label in expected else None
        self.delimiters = delimiters_to_try(settings, suffix)
        self._lines_above: list[bytes] = []
        self._rule = HeaderRule(settings, self._expected)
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

    def settle(self, header: Header, below: Sequence[bytes]) -> None:
        """Raises unless the lines below a header in doubt show that it is one."""
        others = [line for line in below if line != header.line]
        lines = [_cells(line, header.delimiter) for line in others or below]
        if not self._rule.is_confirmed(header.columns, lines):
            raise SettingsError(
                "the input has no header, or one that the lines below it do not tell from a "
                "record; check --label and --classes, or name the columns with --columns"
            )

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
        if self._doubted:
            return SettingsError(
                "the input has no header, or one that looks like a record because it holds a "
                "number or a class; name the columns with --columns"
            )
        rows = [_cells(line, mark) for line in self._lines_above for mark in self.delimiters]
        missing = min(map(self._missing, rows), key=len, default=[])
        if missing and len(missing) < len(self._expected):
            return SettingsError(f"the header lacks {self._describe(missing)}; check the spelling")
        return SettingsError(
            f"the input has no header with {self._describe(self._expected)}; check the spelling, "
            "name the columns with --columns, or set delimiter if it is not a comma, semicolon, "
            "tab or bar"
        )

    def _check_given(self, columns: Sequence[str]) -> tuple[str, ...]:
        names = [name.strip() for name in columns]
        if missing := self._missing(names):
            raise SettingsError(f"columns lacks {self._describe(missing)}; add it there")
        return self._checked(names)

    def _use(self, given: tuple[str, ...], line: bytes) -> Header | None:
        keys = [name_key(name) for name in given]
        for delimiter in self.delimiters:
            if [name_key(cell) for cell in _cells(line, delimiter)] == keys:
                return Header(given, delimiter, line)
        delimiter = self.delimiters[0]
        is_title = len(given) > 1 and delimiter.encode() not in line
        return None if is_title else Header(given, delimiter, None)

    def _read_header(self, line: bytes) -> Header | None:
        splits = {mark: _cells(line, mark) for mark in self.delimiters}
        mixed = sum(len(cells) > 1 for cells in splits.values()) > 1
        least = 1 if self._expected and self._label is None else 2
        for delimiter, cells in sorted(splits.items(), key=lambda item: -len(item[1])):
            if filled(cells) < least or self._missing(cells):
                continue
            above = [_cells(title, delimiter) for title in self._lines_above]
            if (verdict := self._rule.judge(cells, above, mixed=mixed)) is not Verdict.RECORD:
                return Header(self._checked(cells), delimiter, line, verdict is Verdict.IN_DOUBT)
            self._doubted = True
        return None

    def _missing(self, cells: Sequence[str]) -> list[str]:
        present = {name_key(cell) for cell in cells}
        return [name for name in self._expected if name_key(name) not in present]

    def _describe(self, names: Sequence[str]) -> str:
        if not names:
            return "two columns"
        if self._label in names:
            return f"the label column {self._label!r}"
        shown = ", ".join(map(repr, names[:_NAMES_SHOWN]))
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        return f"the column{'s' * (len(names) > 1)} {shown}{more}"

    def _checked(self, cells: Sequence[str]) -> tuple[str, ...]:
        """The names, spelled as the settings spell them."""
        if filled(cells) > MAX_FIELDS:
            raise SettingsError(f"the input has more than {MAX_FIELDS} columns; remove some")
        declared = {*self._expected, *self._settings.ignore}
        spellings = {name_key(name): name for name in sorted(declared.difference(cells))}
        names = [c if c in declared or not c else spellings.get(name_key(c), c) for c in cells]
        counts = Counter(names)
        for place, name in enumerate(names, 1):
            if len(name) > MAX_NAME_LENGTH:
                raise SettingsError(
                    f"the name of column {place} is over {MAX_NAME_LENGTH} characters; shorten it"
                )
            if name and counts[name] > 1 and name not in self._settings.ignore:
                raise SettingsError(
                    f"columns {place} and {names.index(name, place) + 1} have the same name; "
                    "rename one, or ignore that name"
                )
        return tuple(names)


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


def _cells(line: bytes, delimiter: str) -> list[str]:
    # A line in another encoding still has its shape, which keeps the next from being the header.
    cells = split_cells(line.decode(errors="replace").encode(), delimiter)
    if isinstance(cells, Rejection) or len(line) > MAX_RECORD_BYTES:
        return []
    return [cell.strip() for cell in cells]
