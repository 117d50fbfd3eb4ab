"""Reads bytes with a format's fast reader where it fits, and with its plain reader otherwise.

The plain reader defines the format. A fast reader is made for records like one sample, and gives
just what the plain one would, or raises. So the sample can change the speed, and nothing else.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamdp.formats.base import Rejection, Rows
from streamdp.formats.rows import Picked, RowBuilder, Values
from streamdp.limits import MAX_RECORD_BYTES

_PATIENCE = 8  # misses of a fast reader, beyond its hits, before it is changed or given up
MISFIT = b"?"  # no fast reader takes it
_MISSES = ValueError, TypeError, msgspec.DecodeError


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
        self._credit = _PATIENCE  # a hit adds one, and a miss takes one
        self._had_only_numbers = builder.only_numbers

    def rows(self, payloads: Sequence[Any]) -> Rows:
        if self._had_only_numbers and (fast := self._fast):
            with suppress(*_MISSES, struct.error):
                return self._builder.rows_of_numbers(fast.read(_screened(payloads)), fast.unknown)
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
        rows = self._builder.rows(records, unknown)
        self._had_only_numbers = self._builder.only_numbers and not np.isnan(rows.cells).any()
        return rows

    def _read_fast(
        self, payloads: Sequence[Any], records: list[Values], unknown: list[tuple[str, ...]]
    ) -> None:
        """Goes on from the end of `records`, until the payloads or the credit run out."""
        fast, credit = self._fast, self._credit  # read once, as another thread may change them
        if not (fast and credit and (rest := payloads[len(records) :])):
            return
        parsed = fast.read(_screened(rest))
        while credit and len(records) < len(payloads):
            # At a miss, extend keeps the records before it, and `parsed` is just past it.
            with suppress(*_MISSES):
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


def _screened(payloads: Sequence[Any]) -> Sequence[bytes]:
    if set(map(type, payloads)) == {bytes} and sum(map(len, payloads)) <= MAX_RECORD_BYTES:
        return payloads
    return [p if type(p) is bytes and len(p) <= MAX_RECORD_BYTES else MISFIT for p in payloads]
