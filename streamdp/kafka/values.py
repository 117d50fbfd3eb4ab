"""From the values of Kafka records to rows: JSON, Confluent's framing, Avro and Debezium.

`Preparer` does the part that may have to wait for the schema registry. `ValueDecoder` does the
rest, and never waits.
"""

import importlib.util
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple

from streamdp.errors import SettingsError
from streamdp.formats import reasons
from streamdp.formats.base import Rejection, Rows
from streamdp.formats.jsonl import JsonDecoder, parse_object
from streamdp.formats.mappings import MappingDecoder
from streamdp.kafka.registry import BodyReader, Registry, RegistryConfig
from streamdp.schema.layout import Layout
from streamdp.settings import Settings
from streamdp.sources.base import Chunk

NEEDS_REGISTRY = Rejection("not JSON after the schema id (for Avro, set --schema-registry)")
NOT_FRAMED = Rejection("no schema id before the Avro value")
NOT_AN_ENVELOPE = Rejection("not a Debezium envelope")
NOT_A_CREATE = Rejection("a Debezium change other than a create")
LATE_SNAPSHOT = Rejection("a Debezium snapshot read that is not below --snapshot-below")

Headers = Sequence[tuple[str, bytes | None]]

_MAGIC = b"\x00"
_PREFIX_BYTES = 5


def payload_of(value: bytes | None, headers: Headers | None, largest: int) -> Any:
    """What a chunk holds for a record. A value of bytes with no headers needs no call."""
    if value is None:
        return reasons.TOMBSTONE
    return value if len(value) <= largest else reasons.TOO_LONG


class Framed(NamedTuple):
    read: BodyReader
    body: bytes


class Change(NamedTuple):
    """A value that holds a Debezium envelope."""

    value: bytes | Framed | Rejection
    snapshot_counts: bool


class Preparer:
    def __init__(self, settings: Settings, registry: RegistryConfig | None) -> None:
        self._format, self._kafka = settings.input.format, settings.kafka
        if self._format in ("csv", "tsv"):
            raise SettingsError(f"a Kafka topic must hold JSON or Avro, not {self._format}")
        if self._format == "avro" and registry is None:
            raise SettingsError("Avro needs --schema-registry URL")
        avro = self._format in ("auto", "avro")
        # Checked now, so that no record decides whether the daemon goes on.
        if registry and avro and importlib.util.find_spec("fastavro") is None:
            raise SettingsError(
                "Avro needs `pip install fastavro`; for JSON alone, set --format jsonl"
            )
        self._registry = Registry(registry, avro) if registry else None

    def prepare(self, chunk: Chunk) -> Chunk:
        """Raises Outage while the registry cannot answer. Then call it again."""
        if self._format == "reports":
            return chunk
        readers: dict[bytes, BodyReader | Rejection] = {}
        only_framed = self._format == "avro"
        payloads: list[Any] = [
            self._unframe(value, readers)
            if type(value) is bytes and (only_framed or value[:1] == _MAGIC)
            else value
            for value in chunk.payloads
        ]
        if self._kafka.debezium:
            early = bisect_left(chunk.offsets, self._kafka.snapshot_below)
            payloads = [Change(value, slot < early) for slot, value in enumerate(payloads)]
        return chunk._replace(payloads=payloads)

    def _unframe(
        self, value: bytes, readers: dict[bytes, BodyReader | Rejection]
    ) -> bytes | Framed | Rejection:
        prefix, body = value[:_PREFIX_BYTES], value[_PREFIX_BYTES:]
        if len(prefix) < _PREFIX_BYTES or prefix[:1] != _MAGIC:
            return NOT_FRAMED if self._format == "avro" else reasons.NOT_JSON
        if self._registry is None:
            return body if body.lstrip().startswith(b"{") else NEEDS_REGISTRY
        if prefix not in readers:
            readers[prefix] = self._registry.reader_for(int.from_bytes(prefix))
        read = readers[prefix]
        return read if isinstance(read, Rejection) else Framed(read, body)


class ValueDecoder:
    """A Decoder for the payloads that a Preparer makes."""

    header = None

    def __init__(self) -> None:
        self._json, self._mappings = JsonDecoder(), MappingDecoder()

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        if {bytes, Rejection}.issuperset(map(type, payloads)):
            return self._json.decode(payloads, layout)
        return self._mappings.decode(_Opened(payloads, layout.notation is not None), layout)

    def open(self, payload: Any) -> dict[str, Any] | Rejection:
        return _open(payload, dated=True)


class _Opened(Sequence[Any]):
    """Opens each payload as it is read, since a small value can open into a large record."""

    def __init__(self, payloads: Sequence[Any], dated: bool) -> None:
        self._payloads, self._dated = payloads, dated

    def __len__(self) -> int:
        return len(self._payloads)

    def __getitem__(self, slot: Any) -> Any:
        return _open(self._payloads[slot], self._dated)


def _open(payload: Any, dated: bool) -> dict[str, Any] | Rejection:
    if isinstance(payload, Change):
        envelope = _open(payload.value, dated)
        return envelope if isinstance(envelope, Rejection) else _row(envelope, payload)
    if isinstance(payload, Framed):
        payload = payload.read(payload.body, dated)
    return payload if isinstance(payload, dict) else parse_object(payload)


def _row(envelope: dict[str, Any], change: Change) -> dict[str, Any] | Rejection:
    """Only a create is a new record. An update or a repeated snapshot sends a row again."""
    if "op" not in envelope and isinstance(envelope.get("payload"), dict):
        envelope = envelope["payload"]  # Kafka Connect's JSON, with its schema beside it
    operation, row = envelope.get("op"), envelope.get("after")
    if not isinstance(operation, str):
        return NOT_AN_ENVELOPE
    if operation == "r" and not change.snapshot_counts:
        return LATE_SNAPSHOT
    if operation not in ("c", "r"):
        return NOT_A_CREATE
    row = parse_object(row.encode(errors="replace")) if isinstance(row, str) else row  # MongoDB
    return row if isinstance(row, dict | Rejection) else NOT_AN_ENVELOPE
