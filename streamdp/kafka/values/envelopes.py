"""Extracts the row from Kafka Connect's JSON, or from a Debezium change event."""

from typing import Any

from streamdp.formats import reasons
from streamdp.formats.base import Rejection
from streamdp.formats.json_text import parse_object
from streamdp.kafka.values.connect import apply_schema, field_schemas

Record = dict[str, Any] | Rejection

NEEDS_CONNECT_JSON = Rejection("Kafka Connect's JSON, with a schema (set --connect-json)")
NEEDS_DEBEZIUM = Rejection("a Debezium envelope (set --debezium)")
NOT_AN_ENVELOPE = Rejection("not a Debezium envelope")
ONLY_CONNECT_JSON = Rejection("not a Debezium envelope (set --connect-json in place of --debezium)")

NOT_A_CREATE = Rejection("a Debezium change other than a create", routine=True)
LATE_SNAPSHOT = Rejection(
    "a Debezium snapshot read that is not below --snapshot-below", routine=True
)
KEY_CHANGE = Rejection("a Debezium change of a row's key", routine=True)
AFTER_DELETE = reasons.TOMBSTONE._replace(routine=True)

_NEW_ROWS = "c", "r"
_OTHER_CHANGES = "u", "d", "t", "m"  # update, delete, truncate, and a message in the log


def connect_row(record: Record) -> Record:
    """Return the row inside Connect's JSON. A record without a schema is the row itself."""
    if isinstance(record, Rejection) or not _has_schema(record):
        return record
    if record["payload"] is None:
        return reasons.TOMBSTONE
    return _row(record["schema"], record["payload"], reasons.NOT_AN_OBJECT)


def debezium_row(record: Record, snapshot_counts: bool) -> Record:
    """Return the new row of a change, or a Rejection: updates and later snapshots repeat a row."""
    if isinstance(record, Rejection):
        return AFTER_DELETE if record == reasons.TOMBSTONE else record
    if _has_schema(record) and record["payload"] is None:
        return AFTER_DELETE
    envelope = _envelope(record)
    if (operation := envelope.get("op")) in _OTHER_CHANGES:
        return NOT_A_CREATE
    if operation not in _NEW_ROWS:
        return ONLY_CONNECT_JSON if _has_schema(record) else NOT_AN_ENVELOPE
    if operation == "r" and not snapshot_counts:
        return LATE_SNAPSHOT
    if operation == "c" and _follows_a_delete(envelope.get("source")):
        return KEY_CHANGE
    schema = field_schemas(record.get("schema")).get("after")
    return _row(schema, envelope.get("after"), NOT_AN_ENVELOPE)


def missing_setting(record: Record) -> Rejection | None:
    """Return a Rejection that names the setting which would unwrap this record, if one would."""
    if isinstance(record, Rejection):
        return None
    envelope = _envelope(record)
    if envelope.get("op") in _NEW_ROWS + _OTHER_CHANGES and envelope.keys() & {"before", "after"}:
        return NEEDS_DEBEZIUM
    return NEEDS_CONNECT_JSON if _has_schema(record) else None


def _follows_a_delete(source: Any) -> bool:
    """Whether this create is the second half of a key change, as SQL Server logs one."""
    is_sql_server = isinstance(source, dict) and source.get("connector") == "sqlserver"
    return is_sql_server and source.get("event_serial_no") == 2


def _has_schema(record: dict[str, Any]) -> bool:
    return record.keys() == {"schema", "payload"} and isinstance(record["schema"], dict | None)


def _envelope(record: dict[str, Any]) -> dict[str, Any]:
    inner = record.get("payload")
    return inner if "op" not in record and isinstance(inner, dict) else record


def _row(schema: Any, row: Any, otherwise: Rejection) -> Record:
    if isinstance(row, str):  # MongoDB's connectors write a document as text
        return parse_object(row.encode(errors="replace"))
    row = apply_schema(schema, row)
    return row if isinstance(row, dict) else otherwise
