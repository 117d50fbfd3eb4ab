"""The fast reader for CSV: a line whose text cells are put in quotes is a JSON array."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from types import GenericAlias

import msgspec

from streamdp.formats.rows import Values
from streamdp.formats.two_speed import MISFIT


class FastLines:
    """Parses each line alone, into cells of `types`: float, int or str, and not all str.

    The longest run of numbers is not even split: if it has too many cells or too few, the array
    has the wrong length and is refused.
    """

    def __init__(self, types: Sequence[type], delimiter: str, decimal: str | None) -> None:
        self._separator = delimiter.encode()
        self._to_commas = bytes.maketrans(self._separator, b",")
        self._unsafe_bytes = b"\\\xbb"  # an escape in JSON; the middle of a byte-order mark
        self._unsafe_bytes += b"," if delimiter != "," else b""
        self._unsafe_bytes += b"." if decimal == "," else b""

        is_number = [kind is not str for kind in types]
        flags = bytes(is_number)
        run = max(flags.split(b"\0"), key=len)
        self._before = flags.index(run)
        self._after = len(flags) - self._before - len(run)
        pieces = [*is_number[: self._before], True, *is_number[self._before + len(run) :]]
        self._template = b"[%b]" % b",".join(b"%b" if bare else b'"%b"' for bare in pieces)
        self._decode = msgspec.json.Decoder(GenericAlias(tuple, tuple(types))).decode

    def read(self, lines: Sequence[bytes]) -> Iterator[Values]:
        return map(self._decode, map(self._template.__mod__, self._pieces(self._bare_lines(lines))))

    def _pieces(self, lines: Iterable[bytes]) -> Iterable[bytes | tuple[bytes, ...]]:
        if not self._before and not self._after:
            return lines
        if not self._before:
            return map(tuple, map(bytes.rsplit, lines, repeat(b","), repeat(self._after)))
        heads = map(bytes.split, lines, repeat(b","), repeat(self._before))
        return (tuple(head + head.pop().rsplit(b",", self._after)) for head in heads)

    def _bare_lines(self, lines: Sequence[bytes]) -> Iterable[bytes]:
        """The lines with commas and without quotes. One that this would change is a misfit."""
        text = self._separator.join(lines)
        if not self._is_safe(text):  # of all lines at once, which is quicker than asking of each
            lines = [line if self._is_safe(line) else MISFIT for line in lines]
        if self._separator == b"," and b'"' not in text:
            return lines
        return map(bytes.translate, lines, repeat(self._to_commas), repeat(b'"'))

    def _is_safe(self, text: bytes) -> bool:
        if any(byte in text for byte in self._unsafe_bytes):
            return False
        if b'"' not in text:
            return True
        # Quotes can go if each pair is around a whole cell that holds no separator.
        separator = self._separator
        parts = (separator + text + separator).split(b'"')
        pairs, outside = len(parts) // 2, b'"'.join(parts[::2])
        return (
            separator not in b"".join(parts[1::2])
            and outside.count(separator + b'"') == outside.count(b'"' + separator) == pairs
        )
