"""Cuts a file or a pipe into records, and leaves out its framing: titles, headers, blank lines."""

import logging
from bisect import bisect_right
from collections.abc import Collection, Iterator
from itertools import compress, repeat
from typing import Protocol

from streamdp.errors import SettingsError
from streamdp.limits import LONG_LINE_BYTES, MAX_GAP_BYTES, MAX_GAP_LINES, MAX_RECORD_BYTES
from streamdp.settings import InputSettings
from streamdp.sources.columns import Wanted
from streamdp.sources.ledger import OldCut
from streamdp.sources.lines import NO_LINES, Lines, LineSplitter
from streamdp.sources.opening import Dialect, Opening
from streamdp.sources.quotes import QuotedLineJoiner
from streamdp.sources.stream import TextStream

log = logging.getLogger(__name__)


class Reader(Protocol):
    """Of one part."""

    dialect: Dialect | None  # None until enough has come to know it
    ended: bool
    is_flowing: bool  # the last read brought bytes, though perhaps no record
    is_surely_text: bool  # every record so far is UTF-8

    @property
    def is_inside_a_record(self) -> bool: ...

    @property
    def waited(self) -> float: ...

    def read(self, timeout: float) -> Lines:
        """The records that have come. A fault is raised after the records before it."""

    def holds_records(self) -> bool:
        """It may read some to tell."""

    def close(self) -> None: ...


def chunks_of(reader: Reader) -> Iterator[Lines]:
    while not reader.ended:
        if (records := reader.read(1.0)).texts:
            yield records


class RecordReader:
    """A Reader of text. A path of None is standard input."""

    def __init__(self, path: str | None, settings: InputSettings, wanted: Wanted, old_cut: OldCut):
        self.dialect: Dialect | None = None
        self.ended = self.is_flowing = self._has_met_quote = False
        self.is_surely_text = True
        self._settings, self._old_cut = settings, old_cut
        self._opening = Opening(path, settings, wanted)
        self._opening_lines: list[bytes] = []
        self._splitter = LineSplitter()
        self._joiner: QuotedLineJoiner | None = None
        if settings.multiline and (delimiters := self._opening.delimiters):
            # The first lines may yet turn out to be titles or JSON, whose quotes need not pair.
            self._joiner = QuotedLineJoiner(delimiters, lenient=True)
        # Follows the quotes of lines that were cut one by one, which may end inside a record.
        self._old_joiner: QuotedLineJoiner | None = None
        self._count = self._last_old_line = 0
        self._gap_lines = self._gap_bytes = 0  # of framing, since the last record
        self._line_bytes = 0  # since the last read that ended a line
        self._stream = TextStream(path, settings.encoding, has_escapes=bool(settings.escape))
        self.close = self._stream.close

    @property
    def is_inside_a_record(self) -> bool:
        in_quotes = self._joiner is not None and self._joiner.is_inside_quotes
        return self._splitter.is_inside_a_line or in_quotes

    @property
    def waited(self) -> float:
        return self._stream.waited

    def read(self, timeout: float) -> Lines:
        self._raise_fault()
        block = self._stream.read(timeout)
        self.ended, self.is_flowing = block is None, bool(block)
        if block:  # far quicker to ask of a block than of its lines
            self.is_surely_text &= block.isascii()
            self._has_met_quote |= b'"' in block
        lines = self._splitter.finish() if block is None else self._splitter.feed(block)
        rest = lines if self.dialect else self._from_first_record(lines)
        records = self._cut(rest, self.dialect) if self.dialect else NO_LINES
        self._count += len(records.texts)
        self._measure_gap(len(block or b""), lines, records)
        self.ended &= not (self._joiner and self._joiner.fault)
        return records

    def holds_records(self) -> bool:
        return next(chunks_of(self), None) is not None

    @property
    def _place(self) -> str:
        return f"after record {self._count:,}" if self._count else "before its first record"

    def _measure_gap(self, size: int, lines: Lines, records: Lines) -> None:
        """An unfinished line or an open quoted cell is no gap: no record may stop the run."""
        before, self._line_bytes = self._line_bytes, 0 if lines.texts else self._line_bytes + size
        if before <= LONG_LINE_BYTES < self._line_bytes:
            log.warning(
                "%s, the input has a line of over %d MiB, which is being skipped. Put each record "
                "on a line of its own, as jq -c '.[]' does for a JSON array",
                self._place,
                LONG_LINE_BYTES >> 20,
            )
        if records.texts:
            self._gap_lines = self._gap_bytes = 0
        elif lines.texts and not (self._joiner and self._joiner.is_inside_quotes):
            self._gap_lines += len(lines.texts)
            self._gap_bytes += size

    def _raise_fault(self) -> None:
        if self._joiner and self._joiner.fault:
            raise self._joiner.fault
        if self._gap_lines > MAX_GAP_LINES or self._gap_bytes > MAX_GAP_BYTES:
            raise SettingsError(
                f"{self._place}, the input has over {MAX_GAP_LINES:,} blank lines or repeated "
                f"headers in a row, or {MAX_GAP_BYTES >> 20} MiB of them; take them out"
            )

    def _joined(self, lines: Lines) -> Lines:
        if self._joiner and self._has_met_quote:
            return self._joiner.feed(lines, ended=self.ended)
        return lines

    def _from_first_record(self, lines: Lines) -> Lines:
        """Once the dialect is known, the lines that showed it are cut again, by that dialect."""
        self._opening_lines += lines.texts
        if (decided := self._opening.feed(self._joined(lines), self.ended)) is None:
            return NO_LINES
        dialect, first_number = decided
        texts, self._opening_lines = self._opening_lines, []
        start = len(texts) if first_number is None else first_number - 1
        if dialect.delimiter is None and self._settings.escape and texts[start:]:
            raise SettingsError("escape is for CSV, and the input is JSON lines")
        if dialect.delimiter and not dialect.headers:  # rows of empty cells are then no titles
            while start and not texts[start - 1].lstrip(dialect.separators):
                start -= 1
        self.dialect, self._joiner = dialect, None
        if self._settings.multiline and dialect.delimiter:
            self._joiner = QuotedLineJoiner(dialect.delimiter)
            if self._old_cut.records and not self._old_cut.multiline:
                self._old_joiner = QuotedLineJoiner(dialect.delimiter, lenient=True)
        return Lines(texts[start:], range(start + 1, len(texts) + 1))

    def _cut(self, lines: Lines, dialect: Dialect) -> Lines:
        if (left := self._old_cut.records - self._count) <= 0:
            return self._new_records(self._joined(lines), dialect)
        lines = self._joined(lines) if self._old_cut.multiline else lines
        old = _without_framing(lines, dialect.separators, dialect.headers)
        if len(old.texts) < left:
            if self._old_joiner:
                self._old_joiner.feed(lines, ended=False)
            return old
        self._last_old_line = old.numbers[left - 1]
        after = bisect_right(lines.numbers, self._last_old_line)
        rest = Lines(lines.texts[after:], lines.numbers[after:])
        if self._old_joiner:
            self._old_joiner.feed(Lines(lines.texts[:after], lines.numbers[:after]), ended=False)
            begun = self._old_joiner.open_lines
            rest = self._joined(Lines(begun.texts + rest.texts, [*begun.numbers, *rest.numbers]))
        new = self._new_records(rest, dialect)
        return Lines(old.texts[:left] + new.texts, [*old.numbers[:left], *new.numbers])

    def _new_records(self, lines: Lines, dialect: Dialect) -> Lines:
        """Without one that the old cut has begun."""
        if lines.texts and lines.numbers[0] <= self._last_old_line:
            lines = Lines(lines.texts[1:], lines.numbers[1:])
        return _without_framing(lines, dialect.blanks, dialect.headers)


def as_once_cut(records: list[bytes], dialect: Dialect, *, multiline: bool) -> list[bytes]:
    """What release 1.1 made of the same input."""
    texts = records if multiline else b"\n".join(records).split(b"\n")
    lines = Lines(texts, range(len(texts)))
    return _without_framing(lines, dialect.separators, dialect.headers).texts


def _without_framing(lines: Lines, blanks: bytes, headers: Collection[bytes]) -> Lines:
    texts, numbers = lines
    contents = list(map(bytes.lstrip, texts, repeat(blanks)))
    if all(contents) and not any(header in texts for header in headers):
        return lines
    is_record = [
        (bool(content) or len(text) > MAX_RECORD_BYTES) and text not in headers
        for text, content in zip(texts, contents, strict=True)
    ]
    return Lines(list(compress(texts, is_record)), list(compress(numbers, is_record)))
