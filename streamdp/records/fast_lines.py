"""The fast path for CSV: a line whose text cells are put in quotes is a JSON array."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from types import GenericAlias
from typing import Any

import msgspec

from streamdp.limits import MAX_RECORD_BYTES
from streamdp.records.rows import Values

_PATIENCE = 8  # misses, beyond half the lines, before one call gives the fast path up
_MISFIT = b"?"  # a line that no parser here takes


class FastLines:
    """Parses each line alone. What it takes, it reads just as the plain path would.

    The longest run of numbers is not even split: if it has too many cells or too few, the array
    has the wrong length and is refused. `is_number` must have at least one True.
    """

    def __init__(self, is_number: Sequence[bool], delimiter: str, decimal: str | None) -> None:
        self._separator = delimiter.encode()
        self._to_commas = bytes.maketrans(self._separator, b",")
        self._unsafe_bytes = b"\\\xbb"  # an escape in JSON; the middle of a byte-order mark
        self._unsafe_bytes += b"," if delimiter != "," else b""
        self._unsafe_bytes += b"." if decimal == "," else b""

        flags = bytes(is_number)
        run = max(flags.split(b"\0"), key=len)
        self._before = flags.index(run)
        self._after = len(flags) - self._before - len(run)
        pieces = [*is_number[: self._before], True, *is_number[self._before + len(run) :]]
        self._template = b"[%b]" % b",".join(b"%b" if bare else b'"%b"' for bare in pieces)
        types = tuple(float if number else str for number in is_number)
        self._decode = msgspec.json.Decoder(GenericAlias(tuple, types)).decode

    def read(self, lines: Sequence[Any], read_plainly: Callable[[Any], Values]) -> list[Values]:
        arrays = map(self._template.__mod__, self._pieces(self._bare_lines(lines)))
        records: list[Values] = []
        misses = 0
        while len(records) < len(lines) and misses <= _PATIENCE + len(records) // 2:
            # If a line misses, extend keeps those before it, and `arrays` is just past it.
            with suppress(ValueError, TypeError, msgspec.DecodeError):
                records.extend(map(self._decode, arrays))
            if len(records) < len(lines):
                records.append(read_plainly(lines[len(records)]))
                misses += 1
        records.extend(map(read_plainly, lines[len(records) :]))
        return records

    def _pieces(self, lines: Iterable[bytes]) -> Iterator[tuple[bytes, ...]]:
        if not self._before:
            return map(tuple, map(bytes.rsplit, lines, repeat(b","), repeat(self._after)))
        heads = map(bytes.split, lines, repeat(b","), repeat(self._before))
        return (tuple(head + head.pop().rsplit(b",", self._after)) for head in heads)

    def _bare_lines(self, lines: Sequence[Any]) -> Iterable[bytes]:
        """The lines with commas and without quotes. One that this would change is a misfit."""
        if set(map(type, lines)) != {bytes} or not self._are_safe(lines):
            lines = [x if type(x) is bytes and self._are_safe([x]) else _MISFIT for x in lines]
        if self._separator == b"," and b'"' not in b"".join(lines):
            return lines
        return map(bytes.translate, lines, repeat(self._to_commas), repeat(b'"'))

    def _are_safe(self, lines: Sequence[bytes]) -> bool:
        """True only if it is true of each line; asking for many at once is quicker."""
        if max(map(len, lines)) > MAX_RECORD_BYTES:
            return False
        separator = self._separator
        text = separator.join([b"", *lines, b""])
        if any(byte in text for byte in self._unsafe_bytes):
            return False
        if b'"' not in text:
            return True
        # Quotes can go if each pair is around a whole cell that holds no separator.
        parts = text.split(b'"')
        pairs, outside = len(parts) // 2, b'"'.join(parts[::2])
        return (
            separator not in b"".join(parts[1::2])
            and outside.count(separator + b'"') == outside.count(b'"' + separator) == pairs
        )
