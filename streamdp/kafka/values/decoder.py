"""Decodes the values of Kafka records: JSON or Avro, Confluent's framing, and envelopes.

`Preparer` does the part that may have to wait for the schema registry. `ValueDecoder` does the
rest, and never waits.
"""

import importlib.util
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import repeat
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from streamdp.errors import SettingsError
from streamdp.formats import reasons
from streamdp.formats.base import REJECTED, Decoder, Rejection, Rows
from streamdp.formats.delimited import CsvDecoder
from streamdp.formats.json_text import parse_object
from streamdp.formats.jsonl import JsonDecoder
from streamdp.formats.mappings import MappingDecoder
from streamdp.kafka.values.connect import with_decimals
from streamdp.kafka.values.envelopes import (
    KEY_CHANGE,
    Record,
    connect_row,
    debezium_row,
    missing_setting,
)
from streamdp.kafka.values.keys import Keyed
from streamdp.kafka.values.registry import BodyReader, Registry, RegistryConfig
from streamdp.schema.layout import Layout
from streamdp.settings import Settings
from streamdp.sources.base import Chunk
from streamdp.sources.header import delimiters_to_try

NEEDS_REGISTRY = Rejection("not JSON after the schema id (for Avro, set --schema-registry)")
NOT_FRAMED = Rejection("no schema id before the Avro value")
HEADER_NEEDS_REGISTRY = Rejection("not JSON, with a schema id in a header (set --schema-registry)")
NOT_CSV = Rejection("JSON, and not a line of CSV (set --format jsonl)")
BAD_HEADER = Rejection("the header __value_schema_id holds no schema id")

Headers = Sequence[tuple[str, bytes | None]]

_MAGIC, _GUID_MAGIC = b"\x00", b"\x01"
_PREFIX_BYTES, _GUID_BYTES = 5, 17
# The reasons for which an envelope is rejected when it is mistaken for a row.
_SIGNS_OF_ENVELOPE = reasons.MISSING_LABEL, reasons.TOO_MANY_FIELDS.reason


class WithHeaders(NamedTuple):
    """A value whose Kafka headers affect how it is read."""

    value: bytes
    schema_id: bytes | None
    changes_key: bool


def payload_of(value: bytes | None, headers: Headers | None, largest: int) -> Any:
    """Return a record's payload in a chunk: its bytes, a WithHeaders or a Rejection."""
    if value is None:
        return reasons.TOMBSTONE
    if len(value) > largest:
        return reasons.TOO_LONG
    last = dict(headers or ())  # the last repeat wins, as in Confluent's Java client
    schema_id, changes_key = last.get("__value_schema_id"), "__debezium.oldkey" in last
    if schema_id is None and not changes_key:
        return value
    return WithHeaders(value, schema_id and schema_id[:_GUID_BYTES], changes_key)


def _without_headers(chunk: Chunk) -> Chunk:
    values = [each.value if type(each) is WithHeaders else each for each in chunk.payloads]
    return chunk._replace(payloads=values)


class Framed(NamedTuple):
    read: BodyReader
    body: bytes


class Wrapped(NamedTuple):
    """A value whose row lies inside an envelope."""

    unwrap: Callable[[Record], Record]
    value: bytes | Framed | Rejection
    event_id: str | None  # from the message's key, if that serves as one


_Readers = Callable[[int | UUID], BodyReader | Rejection]


class Preparer:
    def __init__(self, settings: Settings, registry: RegistryConfig | None) -> None:
        self._format, self._kafka = settings.input.format, settings.kafka
        if self._format == "avro" and registry is None:
            raise SettingsError("Avro needs --schema-registry URL")
        avro = self._format in ("auto", "avro")
        # Checked now, so that no record decides whether the daemon goes on.
        if registry and avro and importlib.util.find_spec("fastavro") is None:
            raise SettingsError(
                "Avro needs `pip install fastavro`; for JSON alone, set --format jsonl"
            )
        self._registry = Registry(registry, avro) if registry else None

    @property
    def may_wait(self) -> bool:
        return self._registry is not None

    def prepare(self, chunk: Chunk) -> Chunk:
        """Resolve schemas and mark envelopes. If the registry is down, raises Outage: retry."""
        if self._format == "reports":
            return _without_headers(chunk)
        readers = cache(partial(self._registry.reader_for, chunk=chunk)) if self._registry else None
        only_framed, payloads = self._format == "avro", chunk.payloads
        ids: Sequence[str | None] = [None] * len(payloads)
        if payloads and type(payloads[0]) is Keyed:
            ids, payloads = zip(*payloads, strict=True)
        # The least value has the least first byte, so this tells quickly that none is framed.
        if only_framed or set(map(type, payloads)) != {bytes} or min(payloads)[:1] <= _MAGIC:
            payloads = [
                (self._unframe(each, readers) if only_framed or each[:1] == _MAGIC else each)
                if type(each) is bytes
                else self._by_headers(each, readers)
                for each in payloads
            ]
        if self._kafka.debezium:
            early = bisect_left(chunk.offsets, self._kafka.snapshot_below)
            unwraps = [partial(debezium_row, snapshot_counts=counts) for counts in (False, True)]
            payloads = [
                Wrapped(unwraps[i < early], each, ids[i]) for i, each in enumerate(payloads)
            ]
        elif self._kafka.connect_json:
            payloads = list(map(Wrapped, repeat(connect_row), payloads, ids))
        return chunk._replace(payloads=payloads)

    def _unframe(self, value: bytes, readers: _Readers | None) -> bytes | Framed | Rejection:
        prefix, body = value[:_PREFIX_BYTES], value[_PREFIX_BYTES:]
        if (schema_id := _schema_id(prefix)) is None:
            return NOT_FRAMED if self._format == "avro" else reasons.NOT_JSON
        if readers is None:
            return body if body.lstrip().startswith(b"{") else NEEDS_REGISTRY
        return _framed(readers(schema_id), body)

    def _by_headers(self, payload: Any, readers: _Readers | None) -> Any:
        if type(payload) is not WithHeaders:
            return payload
        # With or without --debezium: the header outlives a transform that removes the envelope.
        if payload.changes_key:
            return KEY_CHANGE
        # JSON needs no schema, and its header may be left over from a record that it was made from.
        if self._format != "avro" and _is_json_row(payload.value):
            return payload.value
        if (schema_id := _schema_id(payload.schema_id or b"")) is None:
            return BAD_HEADER
        if readers is None:
            return HEADER_NEEDS_REGISTRY
        return _framed(readers(schema_id), payload.value)


def _framed(read: BodyReader | Rejection, body: bytes) -> Framed | Rejection:
    return read if isinstance(read, Rejection) else Framed(read, body)


def _schema_id(written: bytes) -> int | UUID | None:
    if written[:1] == _MAGIC and len(written) >= _PREFIX_BYTES:
        return int.from_bytes(written[1:_PREFIX_BYTES])
    if written[:1] == _GUID_MAGIC and len(written) == _GUID_BYTES:
        return UUID(bytes=written[1:])
    return None


def _is_json_row(value: bytes) -> bool:
    """Whether it is a JSON object with a field. `{}` is not, as it is also two Avro numbers."""
    record = parse_object(value) if value.rstrip().endswith(b"}") else None
    return isinstance(record, dict) and bool(record)


class ValueDecoder:
    """A Decoder for the payloads that a Preparer makes."""

    header = None
    decodes_keys = False  # or else an id or a person's key that is a decimal stays in base64

    def __init__(self) -> None:
        self._json, self._mappings = JsonDecoder(), MappingDecoder()

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        if {bytes, Rejection}.issuperset(map(type, payloads)):
            rows = self._json.decode(payloads, layout)
        else:
            decodes = self.decodes_keys and bool(layout.identifiers)
            records = _Lazy(payloads, layout.notation is not None, decodes)
            rows = self._mappings.decode(records, layout)
        for slot in _suspected_envelopes(rows, layout):
            if advice := missing_setting(self.open(payloads[slot])):
                rows.rejections[slot], rows.labels[slot] = advice, REJECTED
        if payloads and type(payloads[0]) is Wrapped and payloads[0].event_id:
            rows.event_ids = [each.event_id for each in payloads]
        return rows

    def open(self, payload: Any) -> Record:
        return _open(payload, dated=True)


def _suspected_envelopes(rows: Rows, layout: Layout) -> list[int]:
    """Return the slots that gave nothing. Only they are reparsed, so good ones cost no more."""
    slots = [slot for slot, each in rows.rejections.items() if each.reason in _SIGNS_OF_ENVELOPE]
    if layout.label is None and layout.fields:  # a scorer has no label to miss
        blank = np.flatnonzero(np.isnan(rows.cells).all(axis=1)).tolist()
        slots += [slot for slot in blank if slot not in rows.rejections]
    return slots


class _Lazy(Sequence[Any]):
    """Parses each payload on access, since a small value can expand into a large record."""

    def __init__(self, payloads: Sequence[Any], dated: bool, decodes: bool) -> None:
        self._payloads, self._dated, self._decodes = payloads, dated, decodes

    def __len__(self) -> int:
        return len(self._payloads)

    def __getitem__(self, slot: Any) -> Any:
        record = _open(self._payloads[slot], self._dated)
        return with_decimals(record) if self._decodes else record


def _open(payload: Any, dated: bool) -> Record:
    if isinstance(payload, Wrapped):
        return payload.unwrap(_open(payload.value, dated))
    if isinstance(payload, Framed):
        payload = payload.read(payload.body, dated)
    return payload if isinstance(payload, dict) else parse_object(payload)


def scorer_decoding(
    settings: Settings, registry: RegistryConfig | None
) -> tuple[Callable[[Chunk], Chunk], Decoder]:
    """Return a function that prepares chunks, and their decoder. A scorer may also read CSV."""
    reading = settings.input
    if reading.format not in (("csv", "tsv", "auto") if reading.columns else ("csv", "tsv")):
        return Preparer(settings, registry).prepare, ValueDecoder()
    if not reading.columns:
        raise SettingsError(
            "a topic has no header: name the cells of its CSV with --columns. If it holds JSON, "
            "pass --format jsonl"
        )
    if settings.kafka.debezium or reading.escape:
        raise SettingsError("a topic of CSV can be read with neither debezium nor escape")
    if settings.kafka.connect_json:
        raise SettingsError("a topic of CSV cannot be read with connect_json")
    delimiter = delimiters_to_try(reading, "")[0]
    return _as_lines, CsvDecoder(reading.columns, delimiter, reading.decimal)


def _as_lines(chunk: Chunk) -> Chunk:
    values = _without_headers(chunk).payloads
    return chunk._replace(payloads=[_line(x) if type(x) is bytes else x for x in values])


def _line(value: bytes) -> bytes | Rejection:
    """`columns` may be meant for a history's files, and JSON has commas too."""
    return NOT_CSV if _is_json_row(value) else value.rstrip(b"\r\n")
