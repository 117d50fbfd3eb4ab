"""Cuts blocks of bytes into numbered lines, in bounded memory."""

import io
import re
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

from streamdp.limits import MAX_RECORD_BYTES

# An over-long line is cut here: still too long after it loses a carriage return.
_KEPT_BYTES = MAX_RECORD_BYTES + 2
_LINE_END = re.compile(rb"\n|\r[^\r\n]")


class Lines(NamedTuple):
    texts: list[bytes]
    numbers: Sequence[int]


NO_LINES = Lines([], ())


class CutInQuotes(bytes):
    """An over-long line whose lost end held an odd number of quotes."""


class LineSplitter:
    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._lost_quotes = 0
        self._next_number = 1
        # Decided by the first line, so that no stray byte can cut a later record in two.
        self._return_ends_line: bool | None = None

    @property
    def is_inside_a_line(self) -> bool:
        return bool(self._unfinished)

    def feed(self, block: bytes) -> Lines:
        if self._return_ends_line is None:
            # The first line end decides. A return needs the next byte, to tell it from CRLF.
            if end := _LINE_END.search(bytes(self._unfinished[-1:]) + block):
                self._return_ends_line = end[0] != b"\n"
            if self._return_ends_line:
                block, self._unfinished = bytes(self._unfinished) + block, bytearray()
        if self._return_ends_line:
            block = block.replace(b"\n", b" ").replace(b"\r", b"\n")
        ended = io.BytesIO(block).readlines() or [b""]  # quicker than bytes.split
        first = ended[0].removesuffix(b"\n")
        room = max(0, _KEPT_BYTES - len(self._unfinished))
        self._unfinished += first[:room]
        self._lost_quotes += first.count(b'"', room)
        if first == ended[0]:
            return NO_LINES
        ended[0] = bytes(self._unfinished)
        self._unfinished = bytearray(b"" if block.endswith(b"\n") else ended.pop())
        texts = list(map(bytes.rstrip, ended, repeat(b"\r\n")))
        if len(ended[0]) >= _KEPT_BYTES:
            texts[0] = CutInQuotes(ended[0]) if self._lost_quotes % 2 else ended[0]
        self._lost_quotes = 0
        number = self._next_number
        self._next_number += len(texts)
        return Lines(texts, range(number, self._next_number))

    def finish(self) -> Lines:
        """The last line, if it had no line break. DOS tools put Ctrl-Z there."""
        end = b"\r" if self._return_ends_line else b"\n"
        return self.feed(end) if self._unfinished.strip(b"\x1a") else NO_LINES
