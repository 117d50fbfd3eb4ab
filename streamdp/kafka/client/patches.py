"""Mends kafka-python where one message could stop the daemon, or a refusal could be lost.

It would inflate a batch whole, return any number of bytes from a poll, fail on a header whose name
is not UTF-8, and drop an answer that arrives together with the hang-up. The public classes offer no
way round, so this file uses private attributes, and pyproject.toml bounds the library's version.
"""

import gzip
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partialmethod
from itertools import islice
from typing import Any

import lz4.frame
import zstandard
from kafka.codec import snappy_decode
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch

from streamdp.kafka.client.base import FETCH_BYTES, MAX_VALUE_BYTES, POLL_RECORDS

_SMALL_BATCH = 1 << 20  # in bytes. Such a batch is inflated whole
_MAX_HEADERS = _SMALL_BATCH // 2  # of one record: more than a small batch can hold
_INFLATERS: dict[int, Callable[[Any], Any]] = {
    DefaultRecordBatch.CODEC_NONE: lambda file: file,
    DefaultRecordBatch.CODEC_GZIP: gzip.open,
    # Snappy inflates at most 22-fold. Without a view, each block would copy all those after it.
    DefaultRecordBatch.CODEC_SNAPPY: lambda file: io.BytesIO(snappy_decode(file.getbuffer())),
    DefaultRecordBatch.CODEC_LZ4: lz4.frame.open,
    DefaultRecordBatch.CODEC_ZSTD: lambda file: zstandard.ZstdDecompressor().stream_reader(
        file, read_across_frames=True
    ),
}


def apply() -> None:
    DefaultRecordBatch.__iter__ = _records
    Fetcher.PartitionRecords.take = _take
    Fetcher._append = partialmethod(_append, Fetcher._append)
    for transport in KafkaTCPTransport, KafkaSSLTransport:
        transport._sock_recv = partialmethod(_receive, transport._sock_recv)


def _receive(transport: Any, receive: Any) -> tuple[bytes, Any]:
    data, error = receive(transport)
    return data, None if data else error  # the next call finds the connection closed again


def _append(fetcher: Any, append: Any, drained: Any, part: Any, *arguments: Any) -> int:
    """Count large records as several, so that a poll ends after about FETCH_BYTES."""
    before = part.bytes_read
    count: int = append(fetcher, drained, part, *arguments)
    return max(count, int(part.bytes_read - before) * POLL_RECORDS // FETCH_BYTES)


def _take(part: Any, most: int) -> list[Any]:
    part._maybe_raise_next_inline_exception()
    records, enough = [], part.bytes_read + FETCH_BYTES
    try:
        for record in islice(part.record_iterator, most):
            records.append(record)
            if part.bytes_read >= enough:
                break
    except Exception as error:
        if not records:
            raise
        part._next_inline_exception = error
    return records


def _records(batch: Any) -> Iterator[Any]:
    written, inflate = bytes(batch._buffer[batch._pos :]), _INFLATERS[batch.compression_type]
    start = inflate(io.BytesIO(written)).read(_SMALL_BATCH + 1)
    if len(start) <= _SMALL_BATCH:
        batch._buffer, batch._pos = bytearray(start), 0
        with suppress(CorruptRecordError):  # perhaps only a header's name
            yield from iter(batch.__next__, None)
            return
    stream = inflate(io.BytesIO(written))
    records = (_record(batch, stream) for _ in range(batch._num_records))
    yield from islice(records, batch._next_record_index, None)


def _record(batch: Any, stream: Any) -> Any:
    """Read a record. One with an oversized part gets a blank value that is too long for anyone."""
    size = _varint(stream)
    end = stream.tell() + size
    stream.read(1)  # attributes, which are unused
    time, offset = batch.first_timestamp + _varint(stream), batch.base_offset + _varint(stream)
    key, headers = None, []
    try:
        key = _field(stream)
        value = _field(stream)
        if (count := _varint(stream)) > _MAX_HEADERS or end - stream.tell() > MAX_VALUE_BYTES:
            raise OverflowError
        for _ in range(count):
            headers.append(((_field(stream) or b"").decode(errors="replace"), _field(stream)))
    except OverflowError:
        value = bytes(MAX_VALUE_BYTES + 1)
        stream.seek(end)
    if stream.tell() != end:
        raise CorruptRecordError
    time = batch.max_timestamp if batch.timestamp_type == batch.LOG_APPEND_TIME else time
    size = max(size, len(value or b""))
    return DefaultRecord(size, offset, time, batch.timestamp_type, key, value, headers)


def _field(stream: Any) -> bytes | None:
    if (length := _varint(stream)) > MAX_VALUE_BYTES:
        raise OverflowError
    return stream.read(length) if length >= 0 else None


def _varint(stream: Any) -> int:
    zigzag = 0
    for shift in range(0, 64, 7):
        zigzag |= ((byte := ord(stream.read(1))) & 0x7F) << shift
        if byte < 0x80:
            break
    return (zigzag >> 1) ^ -(zigzag & 1)
