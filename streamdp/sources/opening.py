"""Decides, once, from the settings, the name and the first lines, how an input is read."""

import codecs
import re
from pathlib import PurePath
from typing import NamedTuple

from streamdp.errors import SettingsError
from streamdp.limits import MAX_COMMENT_LINES, MAX_TITLE_LINES
from streamdp.settings import InputSettings
from streamdp.sources.columns import Wanted
from streamdp.sources.header import Header, HeaderSearch
from streamdp.sources.header_rule import LINES_BELOW
from streamdp.sources.lines import Lines

_WHITESPACE = b" \t\r\f\v"
_COMMENT_MARKS = (b"#", b"//")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_OPENS_ARRAY = re.compile(rb"\s*\[\s*(?:[{\[\]]|$)")
_OPENS_OBJECT = re.compile(rb'\s*\{\s*(?:["}]|$)')
_WHOLE_OBJECT = re.compile(rb'\{\s*(?:".*)?\}\s*', re.DOTALL)


class Dialect(NamedTuple):
    columns: tuple[str, ...] | None = None  # None unless the format names every field
    delimiter: str | None = None  # None for JSON lines
    headers: frozenset[bytes] = frozenset()  # no record wherever it recurs, as in joined files
    is_unvouched: bool = False  # see Header
    unit: str = "line"  # that the numbers of its records count

    @property
    def blanks(self) -> bytes:
        """A line of nothing but these is not a record."""
        return _WHITESPACE.replace((self.delimiter or "").encode(), b"")

    @property
    def separators(self) -> bytes:
        """A line of nothing but these holds no value."""
        return _WHITESPACE + (f'"{self.delimiter}'.encode() if self.delimiter else b"")


class Opening:
    def __init__(self, path: str | None, settings: InputSettings, wanted: Wanted):
        if settings.format == "avro":
            raise SettingsError("Avro is read from Kafka only; give CSV, JSON lines or Parquet")
        suffix = PurePath((path or "").lower().removesuffix(".gz")).suffix
        self._may_be_json = settings.format not in ("csv", "tsv")
        is_json = settings.format in ("jsonl", "reports") or (
            settings.format == "auto" and suffix in _JSON_SUFFIXES
        )
        self._search = None if is_json else HeaderSearch(settings, wanted, suffix)
        self.delimiters = "".join(self._search.delimiters) if self._search else ""
        self._texts: list[bytes] = []
        self._numbers: list[int] = []
        self._comments = 0
        self._header: Header | None = None

    def feed(self, lines: Lines, ended: bool) -> tuple[Dialect, int | None] | None:
        """Once the dialect is known: it, and the number of the line that is no title, if any."""
        for text, number in zip(*lines, strict=True):
            if not text.strip(_WHITESPACE):
                continue
            after_comment = len(self._texts) == 1 and self._texts[0].startswith(_COMMENT_MARKS)
            if after_comment and self._header is None:
                self._drop_comment()
            self._texts.append(text)
            self._numbers.append(number)
            if dialect := self._decide():
                return dialect, self._numbers[0]
        if not ended:
            return None
        if self._header and (dialect := self._settle(self._header, ended=True)):
            return dialect, self._numbers[0]
        if self._texts == [b'""']:  # a data frame without columns
            return Dialect(), None
        if self._texts and not self._opens_as_json() and self._search:
            raise self._search.failure()
        if self._texts:
            self._refuse_json_document(self._texts[0], b"")
        return Dialect(), min(self._numbers, default=None)

    def _drop_comment(self) -> None:
        """A comment above the first record is a title, in any format."""
        self._comments += 1
        if self._comments <= MAX_COMMENT_LINES:
            del self._texts[0], self._numbers[0]

    def _opens_as_json(self) -> bool:
        first = self._texts[0]
        return self._may_be_json and bool(_OPENS_ARRAY.match(first) or _OPENS_OBJECT.match(first))

    def _decide(self) -> Dialect | None:
        if self._header:
            return self._settle(self._header, ended=False)
        line = self._texts[-1]
        if self._may_be_json and _WHOLE_OBJECT.fullmatch(line if self._texts[1:] else line.strip()):
            return Dialect()
        if self._search and not self._opens_as_json():
            return self._look_for_header(self._search, line)
        # One bad first record must not stop the run, so the second line has its say.
        if len(self._texts) == 1:
            return None
        self._refuse_json_document(self._texts[0], line)
        return Dialect()

    def _look_for_header(self, search: HeaderSearch, line: bytes) -> Dialect | None:
        header = search.examine(line) if line.strip(_WHITESPACE + b',;|"') else None
        if header is None:
            if len(self._texts) > MAX_TITLE_LINES:
                raise search.failure()
            return None
        del self._texts[:-1], self._numbers[:-1]
        self._header = header
        return self._settle(header, ended=False)

    def _settle(self, header: Header, *, ended: bool) -> Dialect | None:
        assert self._search
        below, columns = self._texts[1:], header.columns
        is_open = header.in_doubt or self._search.may_have_row_names(header, below)
        if is_open and len(below) < LINES_BELOW and not ended:
            return None
        if is_open:
            columns = self._search.settle(header, below)
        lines = frozenset({header.line, codecs.BOM_UTF8 + header.line} if header.line else ())
        return Dialect(columns, header.delimiter, lines, header.is_unvouched)

    @staticmethod
    def _refuse_json_document(first: bytes, second: bytes) -> None:
        if _OPENS_ARRAY.match(first):
            raise SettingsError(
                "the input is a JSON array, not one object on each line; convert it: jq -c '.[]'"
            )
        if _OPENS_OBJECT.match(first) and second.lstrip().startswith((b'"', b",")):
            raise SettingsError(
                "the input is pretty-printed JSON, not one object on each line; convert it: jq -c ."
            )
