"""The values and offsets in a fetched span of Kafka's log, as a read_committed consumer sees them.

kafka-python's own reader is several times slower, inflates a batch all at once, and fails on a
header that is not UTF-8. Here one record can neither stop the daemon nor exhaust its memory.
"""

import gzip
import io
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from kafka import codec
from kafka.record.util import calc_crc32c, decode_varint

from streamdp.formats.base import Rejection
from streamdp.formats.reasons import TOMBSTONE, TOO_LONG
from streamdp.limits import MAX_RECORD_BYTES

Value = bytes | Rejection

# base offset, length, leader epoch, magic, CRC, attributes, last offset delta, producer id
_HEADER = struct.Struct(">qiibIhi16xq10x")
_LENGTH_END, _CRC_END = 12, 21
_CODEC, _TRANSACTIONAL, _CONTROL = 0x07, 0x10, 0x20
_ABORT_KEY = b"\x00\x00"
_BLOCK_BYTES = 1 << 18
_ENTRY_HEAD_BYTES = 32  # enough for an entry's length, attributes, timestamp and offset

_INFLATERS: dict[int, Callable[[bytes], Any]] = {
    0: io.BytesIO,
    1: lambda data: gzip.GzipFile(fileobj=io.BytesIO(data)),
    2: lambda data: io.BytesIO(codec.snappy_decode(data)),  # it cannot grow more than 22 times
    3: lambda data: codec.lz4.LZ4FrameFile(io.BytesIO(data)),
    4: lambda data: codec.zstd.ZstdDecompressor().stream_reader(data, read_across_frames=True),
}


class Damaged(Exception):
    """A batch fails its checksum, or is in a format from before Kafka 0.11."""


class Run(NamedTuple):
    """Consecutive records of one batch. There may be none."""

    values: list[Value]
    offsets: list[int]
    end: int  # the offset at which to go on
    epoch: int
    size: int  # about how many bytes the values take


def read_runs(
    data: bytes, aborted: Iterable[tuple[int, int]], largest: int = MAX_RECORD_BYTES
) -> Iterator[Run]:
    """`aborted` gives the first offset and the producer id of each aborted transaction."""
    upcoming = sorted(aborted, reverse=True)
    aborting: set[int] = set()
    at = 0
    while at + _HEADER.size <= len(data):
        base, length, epoch, magic, crc, flags, last, producer = _HEADER.unpack_from(data, at)
        batch_end = at + _LENGTH_END + length
        if batch_end > len(data):
            return  # a fetch may end inside a batch
        if magic != 2 or crc != calc_crc32c(memoryview(data)[at + _CRC_END : batch_end]):
            raise Damaged
        body, at = data[at + _HEADER.size : batch_end], batch_end
        while upcoming and upcoming[-1][0] <= base + last:
            aborting.add(upcoming.pop()[1])
        try:
            if flags & _CONTROL:
                if body and _is_abort_marker(body):
                    aborting.discard(producer)
            elif body and not (flags & _TRANSACTIONAL and producer in aborting):
                yield from _runs_of_batch(_INFLATERS[flags & _CODEC](body), base, epoch, largest)
        except Exception:  # each codec has errors of its own
            raise Damaged from None
        yield Run([], [], base + last + 1, epoch, 0)


def _is_abort_marker(body: bytes) -> bool:
    at = 0
    for _ in ("length", "attributes", "timestamp", "offset", "key length"):
        at = decode_varint(body, at)[1]
    return body[at + 2 : at + 4] == _ABORT_KEY  # after the key's version


def _runs_of_batch(inflated: Any, base: int, epoch: int, largest: int) -> Iterator[Run]:
    rest = b""
    while block := inflated.read(_BLOCK_BYTES):
        data = rest + block
        values, offsets, used = _whole_entries(data, base, largest)
        rest = data[used:]
        if len(rest) >= _ENTRY_HEAD_BYTES:
            length, at = decode_varint(rest, 0)
            if length > 2 * largest:  # a value with its key and headers
                values.append(TOO_LONG)
                offsets.append(base + decode_varint(rest, decode_varint(rest, at + 1)[1])[0])
                _discard(inflated, at + length - len(rest))
                rest = b""
        if offsets:
            yield Run(values, offsets, offsets[-1] + 1, epoch, used)
    if rest:
        raise Damaged


def _discard(inflated: Any, count: int) -> None:
    while count:
        if not (block := inflated.read(min(count, _BLOCK_BYTES))):
            raise Damaged
        count -= len(block)


def _whole_entries(data: bytes, base: int, largest: int) -> tuple[list[Value], list[int], int]:
    """This runs for every record, so varints of one and two bytes are read in place."""
    values: list[Value] = []
    offsets: list[int] = []
    end, size = 0, len(data)
    while end + 5 < size:  # no entry is shorter, and no length is longer
        if (low := data[end]) < 128:
            length, at = low >> 1, end + 1
        elif (high := data[end + 1]) < 128:
            length, at = (low - 128) >> 1 | high << 6, end + 2
        else:
            length, at = decode_varint(data, end)
        if length <= 0:
            raise Damaged
        if at + length > size:
            break
        end = at + length

        at += 2  # the attributes, and the timestamp's first byte
        while data[at - 1] >= 128:
            at += 1

        if (low := data[at]) < 128:
            delta, at = low >> 1, at + 1
        elif (high := data[at + 1]) < 128:
            delta, at = (low - 128) >> 1 | high << 6, at + 2
        else:
            delta, at = decode_varint(data, at)
        offsets.append(base + delta)

        if data[at] == 1:  # no key
            at += 1
        else:
            length, at = decode_varint(data, at)
            at += max(length, 0)

        if (low := data[at]) & 1:  # a negative length
            values.append(TOMBSTONE)
            continue
        if low < 128:
            length, at = low >> 1, at + 1
        elif (high := data[at + 1]) < 128:
            length, at = (low - 128) >> 1 | high << 6, at + 2
        else:
            length, at = decode_varint(data, at)
        values.append(data[at : at + length] if length <= largest else TOO_LONG)
    return values, offsets, end
