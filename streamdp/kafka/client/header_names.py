"""Patches kafka-python to read past a header whose name is not UTF-8, which brokers accept.

It would fail on that record and on the rest of its batch, and one record must not stop the daemon.
The public classes offer no way round, so this file uses private attributes. If a later release
changes them, reading pauses at such a record.
"""

from collections.abc import Iterator
from typing import Any

from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecordBatch
from kafka.record.util import decode_varint

_plain_iter = DefaultRecordBatch.__iter__


def tolerate_any_header_name() -> None:
    DefaultRecordBatch.__iter__ = _records


def _records(batch: Any) -> Iterator[Any]:
    next_record = _plain_iter(batch).__next__
    while True:
        try:
            yield from iter(next_record, None)
            return
        except CorruptRecordError as error:
            if not isinstance(error.__context__, UnicodeDecodeError):
                raise
        _blank_header_names(batch)
        yield next_record()


def _blank_header_names(batch: Any) -> None:
    """Overwrite the header names of the batch's next record with zero bytes."""
    data, at = batch._buffer, batch._pos
    for _ in ("length", "attributes", "timestamp", "offset"):
        at = decode_varint(data, at)[1]
    for _ in ("key", "value"):
        at = _field(data, at).stop
    count, at = decode_varint(data, at)
    for _ in range(count):
        name = _field(data, at)
        data[name] = bytes(name.stop - name.start)
        at = _field(data, name.stop).stop


def _field(data: bytearray, at: int) -> slice:
    length, start = decode_varint(data, at)
    return slice(start, start + max(length, 0))
