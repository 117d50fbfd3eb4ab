"""Bounds what a held batch keeps of each record, by the record's position alone.

A batch may not be cut by bytes, and no record may take room from another. So the nth record may
keep 1/n of a fixed room. Records of one size then fill at most that room, and the worst mix a few
times as much.
"""

import marshal
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from streamdp.formats.base import Rejection, Rows
from streamdp.limits import HELD_ITEMS, HELD_NAME_BYTES, HELD_RECORD_BYTES
from streamdp.privacy.matrix import Integers
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.words import LengthField

# Any record may keep so many words and tags, and so many times the usual number.
FEWEST_ITEMS, TIMES_USUAL = 128, 8
# What is decoded at once, unless that would be fewer than so many records.
PIECE_BYTES, SHORTEST_PIECE = 1 << 20, 128

NOT_READ = Rejection("too long to be kept until the first fields were found")
READ_ONCE = Rejection("a field that was found later, in a record too long to be kept", whole=False)
NO_VOTE = Rejection("an unknown field, in a record with too many to be kept", whole=False)
SPARE_ITEMS = Rejection("a word or tag, in a record with too many to be kept", whole=False)


def pieces(payloads: Sequence[Any], slot: int) -> Iterator[tuple[int, int, bool]]:
    """Each one's start and stop, and whether it stays raw. `slot` counts within the stretch."""
    are_lines = set(map(type, payloads)) == {bytes}
    sizes = np.fromiter(map(len if are_lines else _size, payloads), np.int64, len(payloads))
    stays = sizes <= _shares(HELD_RECORD_BYTES, slot, len(sizes))
    parts = np.minimum(sizes, PIECE_BYTES // SHORTEST_PIECE).cumsum() // (PIECE_BYTES + 1)
    cuts = np.flatnonzero(np.diff(stays) | (np.diff(parts) > 0)) + 1
    for start, stop in pairwise([0, *cuts.tolist(), len(sizes)]):
        yield start, stop, bool(stays[start])


def packed_names(names: Sequence[tuple[str, ...]], slot: int) -> list[bytes]:
    """A record whose names take too much room has none, and so casts no vote."""
    # Most records share their tuple. Version 2 of marshal writes equal texts alike.
    distinct = {id(each): each for each in names if each}
    packed = {key: zlib.compress(marshal.dumps(each, 2), 1) for key, each in distinct.items()}
    own = (packed.get(id(each), b"") for each in names)
    shares = _shares(HELD_NAME_BYTES, slot, len(names)).tolist()
    return [each if len(each) <= share else b"" for each, share in zip(own, shares, strict=True)]


def unpacked_names(packed: Sequence[bytes]) -> Iterator[tuple[str, ...]]:
    unpack = lru_cache(16)(lambda each: marshal.loads(zlib.decompress(each)) if each else ())
    return map(unpack, packed)


def drop_spare_items(rows: Rows, encoding: Encoding, slot: int) -> None:
    """Each field of a record keeps the same part of its items: those with the lowest hashes."""
    if not rows.items:
        return
    counts = np.fmax(rows.cells[:, list(rows.items)], 0).astype(np.int64).T
    usual = sum(field.centre for field in encoding.of(LengthField))
    least = max(FEWEST_ITEMS, round(TIMES_USUAL * usual))
    most, totals = np.maximum(_shares(HELD_ITEMS, slot, len(rows.cells)), least), counts.sum(axis=0)
    if (totals <= most).all():
        return
    rows.notices |= dict.fromkeys(np.flatnonzero(totals > most).tolist(), SPARE_ITEMS)
    for index, own in zip(list(rows.items), counts, strict=True):
        kept = np.minimum(own, -(-own * most // np.maximum(totals, 1)))
        ranks = np.arange(own.sum()) - (own.cumsum() - own).repeat(own)
        rows.items[index] = rows.items[index][ranks < kept.repeat(own)]
        rows.cells[:, index] = np.where(kept, kept, np.nan)


def _shares(room: int, slot: int, count: int) -> Integers:
    return room // np.arange(slot + 1, slot + count + 1)


def _size(payload: Any) -> int:
    """A Kafka value may lie inside tuples. A caller's own dict counts for nothing."""
    if isinstance(payload, tuple):
        return sum(map(_size, payload))
    return len(payload) if isinstance(payload, bytes) else 0
