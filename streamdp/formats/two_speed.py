"""Reads bytes with a format's fast reader where it fits, and with its plain reader otherwise.

The plain reader defines the format. A fast reader is made for records like one sample, and gives
just what the plain one would, or raises. So the sample can change the speed, and nothing else.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

import msgspec

from streamdp.formats.base import Rejection, Rows
from streamdp.formats.rows import Picked, RowBuilder, Values
from streamdp.limits import MAX_RECORD_BYTES

_PATIENCE = 8  # misses of a fast reader, beyond its hits, before it is changed or given up
MISFIT = b"?"  # no fast reader takes it


class FastReader(NamedTuple):
    read: Callable[[Sequence[bytes]], Iterator[Values]]  # it can go on after it has raised
    unknown: tuple[str, ...]  # the same in all records that fit


class TwoSpeedReader:
    """`fast_like` is given a sample and its unknown names, or None and () for a first guess."""

    def __init__(
        self,
        builder: RowBuilder,
        plain: Callable[[Any], Picked],
        fast_like: Callable[[bytes | None, tuple[str, ...]], FastReader | None],
    ) -> None:
        self._builder, self._plain, self._fast_like = builder, plain, fast_like
        self._fast = fast_like(None, ())
        self._credit = _PATIENCE

    def rows(self, payloads: Sequence[Any]) -> Rows:
        records: list[Values] = []
        unknown: list[tuple[str, ...]] = []
        self._read_fast(payloads, records, unknown)
        may_refit = len(payloads) > _PATIENCE  # and only once in a call, as it is slow
        while len(records) < len(payloads):
            payload = payloads[len(records)]
            values, names = self._plain(payload)
            records.append(values)
            unknown.append(names)
            if may_refit and not isinstance(values, Rejection):
                self._fast = self._fast_like(payload, names)
                self._credit, may_refit = _PATIENCE, False
                self._read_fast(payloads, records, unknown)
        return self._builder.rows(records, unknown)

    def _read_fast(
        self, payloads: Sequence[Any], records: list[Values], unknown: list[tuple[str, ...]]
    ) -> None:
        """Goes on from the end of `records`, until the payloads or the credit run out."""
        fast, credit = self._fast, self._credit  # read once, as another thread may change them
        if not (fast and credit and (rest := payloads[len(records) :])):
            return
        if set(map(type, rest)) != {bytes} or max(map(len, rest)) > MAX_RECORD_BYTES:
            rest = [p if type(p) is bytes and len(p) <= MAX_RECORD_BYTES else MISFIT for p in rest]
        parsed = fast.read(rest)
        while credit and len(records) < len(payloads):
            # At a miss, extend keeps the records before it, and `parsed` is just past it.
            with suppress(ValueError, TypeError, msgspec.DecodeError):
                records.extend(parsed)
            hits = len(records) - len(unknown)
            unknown.extend(repeat(fast.unknown, hits))
            credit = min(credit + hits, _PATIENCE)
            if len(records) < len(payloads):
                values, names = self._plain(payloads[len(records)])
                records.append(values)
                unknown.append(names)
                credit -= 1
        self._credit = credit
