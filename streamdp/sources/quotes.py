"""Cuts CSV into records as RFC 4180 does: a line break inside a quoted cell ends nothing."""

import re

from streamdp.errors import SettingsError
from streamdp.limits import MAX_QUOTED_BYTES, MAX_RECORD_BYTES
from streamdp.sources.lines import NO_LINES, CutInQuotes, Lines

_NEITHER_QUOTE_NOR_BREAK = bytes(set(range(256)) - set(b'"\n'))
_QUOTED_TEXT = r'(?:[^"]++|"")*+'


class QuotedLineJoiner:
    """Joins lines while a quoted cell is open. A record's number is that of its first line.

    A quote that pairs with none leaves no telling where its record ends. The joiner then sets
    `fault` and gives no more, unless it is `lenient`, and lets those lines stand alone.
    """

    def __init__(self, delimiters: str, *, lenient: bool = False) -> None:
        ends = re.escape(delimiters)
        padding = rf"[^\S{ends}]*+"
        cell = rf'{padding}(?:=?"{_QUOTED_TEXT}"{padding}|(?!=?")[^{ends}]*+)'
        whole_cells = rf"(?:\xef\xbb\xbf)?+(?:{cell}[{ends}])*+"
        self._ends_open = re.compile(rf'{whole_cells}{padding}=?"{_QUOTED_TEXT}'.encode())
        self._ends_closed = re.compile(f"{whole_cells}{cell}".encode())
        self._lenient, self._most_bytes = lenient, MAX_RECORD_BYTES if lenient else MAX_QUOTED_BYTES
        self._open: list[bytes] = []  # the lines of a record, as far as shows that it is too long
        self._number = self._size = 0
        self.fault: SettingsError | None = None

    @property
    def is_inside_quotes(self) -> bool:
        return bool(self._open)

    @property
    def open_lines(self) -> Lines:
        return Lines(self._open, range(self._number, self._number + len(self._open)))

    def feed(self, lines: Lines, *, ended: bool) -> Lines:
        if not self._open and _are_all_paired(lines.texts):
            return lines
        is_too_long = self._open and self._size > MAX_RECORD_BYTES + 1
        if is_too_long and not ended and self._passes_over(lines.texts):
            return NO_LINES
        texts: list[bytes] = []
        numbers: list[int] = []
        for text, number in zip(*lines, strict=True):
            toggles = (text.count(b'"') + (type(text) is CutInQuotes)) % 2 == 1
            if not (toggles or self._open):
                texts.append(text)
                numbers.append(number)
            elif not self._take(text, number, toggles):
                self._give_up(texts, numbers)
                if self.fault:
                    break
            elif toggles and number != self._number:
                texts.append(b"\n".join(self._open))
                numbers.append(self._number)
                self._open = []
        if ended and self._open:
            self._give_up(texts, numbers)
        return Lines(texts, numbers)

    def _passes_over(self, texts: list[bytes]) -> bool:
        """All at once, if the cell stays open and within its limit. It may have millions."""
        size = self._size + len(text := b"".join(texts)) + len(texts)
        if size > self._most_bytes or b'"' in text or CutInQuotes in map(type, texts):
            return False
        self._size = size
        return True

    def _take(self, text: bytes, number: int, toggles: bool) -> bool:
        """Whether the line opens a quoted cell, or goes on with the open one, as a writer would."""
        was_open = bool(self._open)
        if not was_open:
            self._number, self._size = number, 0
        if self._size <= MAX_RECORD_BYTES + 1:
            self._open.append(text)
        self._size += len(text) + 1
        if len(text) > MAX_RECORD_BYTES or b'"' not in text:  # a long line may have lost its end
            return self._size <= self._most_bytes
        pattern = self._ends_closed if was_open and toggles else self._ends_open
        return self._size <= self._most_bytes and bool(pattern.fullmatch(b'"' * was_open + text))

    def _give_up(self, texts: list[bytes], numbers: list[int]) -> None:
        held, self._open = self._open, []
        if self._lenient:
            texts += held
            numbers += range(self._number, self._number + len(held))
            return
        escaped = 'If a quote inside a cell is written \\", pass --escape backslash. '
        self.fault = SettingsError(
            f"the record on line {self._number} has an unpaired quote, so its end cannot be told. "
            + escaped * any(b'\\"' in text for text in held)
            + "Mend that line or, if no cell holds a line break, pass --no-multiline"
        )


def _are_all_paired(texts: list[bytes]) -> bool:
    """Of all the lines at once, which is far quicker than asking of each."""
    if CutInQuotes in map(type, texts):
        return False
    if b'"' not in (text := b"\n".join(texts)):
        return True
    quotes = text.translate(None, _NEITHER_QUOTE_NOR_BREAK)
    return 2 * quotes.count(b'""') == quotes.count(b'"')
