"""Reads one Avro value with fastavro, in bounded time and memory."""

import io
import json
from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS

from streamdp.formats import reasons
from streamdp.formats.base import Rejection
from streamdp.formats.coded import Coded
from streamdp.formats.reasons import Unreadable
from streamdp.kafka.values.connect import MAX_DECIMAL_BYTES, converter_for, iso_timestamp
from streamdp.limits import MAX_FIELDS, MAX_NAME_LENGTH, MAX_NESTING
from streamdp.schema.shapes import EPOCH_SECONDS
from streamdp.values.dates import within_range

NOT_AVRO = Rejection("invalid Avro")

_MAX_VALUES = 8 * MAX_FIELDS  # room for a Debezium envelope's two rows, and their unions
_DATES = {"date", "time-millis", "time-micros"}
_TIMESTAMPS = {
    f"{local}timestamp-{unit}": 1000**power
    for local in ("", "local-")
    for power, unit in enumerate(("millis", "micros", "nanos"), 1)
}
_WIDTHS = {"null": 0, "boolean": 1, "float": 4, "double": 8}
_OWN = "streamdp"  # a custom logical type, and the schema key of the function that reads it
_WRAPPER = "_streamdp_value"


def _read_own(value: Any, schema: Any, _: Any) -> Any:
    return schema[_OWN](value)


LOGICAL_READERS.update(
    (f"{kind}-{_OWN}", _read_own) for kind in ("int", "long", "string", "bytes", "fixed", "record")
)


class AvroSchema:
    """A parsed schema, from its imports' texts and then its own. Raises ValueError if invalid."""

    def __init__(self, texts: Sequence[str]) -> None:
        try:
            self._schema, self._named = _parse(texts, set())
            self._dated_schema, _ = _parse(texts, _DATES)
        except MemoryError:
            raise
        except Exception:  # fastavro has no one error for a bad schema
            raise ValueError("invalid schema") from None
        self._top = top = self._schema["fields"][0]["type"]
        branches = top if isinstance(top, list) else [top]
        kinds = {_resolve(branch, self._named)[1] for branch in branches}
        self.holds_records = bool(kinds & {"record", "map"})
        self._needs_check = not self._is_bounded()

    def read(self, data: bytes, dated: bool = False) -> Any:
        """Decode to a dict or a Rejection. Unless `dated`, a date stays its stored number."""
        try:
            if self._needs_check:
                _BoundsCheck(data, self._named).skip(self._top, 0)
            stream = io.BytesIO(data)
            schema = self._dated_schema if dated else self._schema
            wrapper: Any = fastavro.schemaless_reader(stream, schema, None)
        except Unreadable as error:
            return error.rejection
        except MemoryError:
            raise
        except Exception:  # bad data raises many kinds of error, and some quote it
            return NOT_AVRO
        if stream.tell() != len(data):
            return NOT_AVRO
        if (record := wrapper["value"]) is None:
            return reasons.TOMBSTONE
        return record if isinstance(record, dict) else reasons.NOT_AN_OBJECT

    def _is_bounded(self) -> bool:
        """Whether the schema alone keeps every value small and shallow."""
        pending = [(self._top, 0)]
        for _ in range(_MAX_VALUES):
            if not pending:
                return True
            schema, depth = pending.pop()
            schema, kind = _resolve(schema, self._named)
            if kind in ("array", "map") or depth > MAX_NESTING:
                return False
            if kind == "union":
                pending += [(branch, depth) for branch in schema]
            elif kind in ("record", "error"):
                pending += [(field["type"], depth + 1) for field in schema["fields"]]
        return False


def _parse(texts: Sequence[str], logical_types: set[str]) -> tuple[Any, dict[str, Any]]:
    named: dict[str, Any] = {}
    *imports, own = (json.loads(text, object_hook=partial(_prune, logical_types)) for text in texts)
    for each in imports:
        fastavro.parse_schema(each, named)
    # A one-field record is encoded as that field, and only a record keeps the names it imports.
    wrapper = {"type": "record", "name": _WRAPPER, "fields": [{"name": "value", "type": own}]}
    return fastavro.parse_schema(wrapper, named), named


def _prune(logical_types: set[str], node: dict[str, Any]) -> Any:
    """Drop the schema attributes that reading does not need, as fastavro is stricter than Java."""
    if node.keys() == {"type"}:
        return node["type"]
    symbols = node.get("symbols", ()) if node.get("type") == "enum" else ()
    if any(len(symbol) > MAX_NAME_LENGTH for symbol in symbols):
        raise ValueError  # each byte of a value could stand for all of it
    node.pop("default", None)
    node.pop("aliases", None)
    logical = str(node.pop("logicalType", None))
    if logical == "decimal" and node.get("type") in ("bytes", "fixed"):
        return node | {"logicalType": _OWN, _OWN: partial(_decimal, node.get("scale", 0))}
    if decode := converter_for(node.get("connect.name"), node.get("connect.parameters")):
        return node | {"logicalType": _OWN, _OWN: partial(Coded, decode)}
    if logical in _TIMESTAMPS and node.get("type") == "long":
        return node | {"logicalType": _OWN, _OWN: partial(_timestamp, _TIMESTAMPS[logical])}
    if logical in logical_types and (read := LOGICAL_READERS.get(f"{node.get('type')}-{logical}")):
        return node | {"logicalType": _OWN, _OWN: partial(within_range, read)}
    return node


def _timestamp(per_second: int, count: int) -> int | Coded:
    """A usual one stays a number, which is quicker to read, and whose size tells its unit."""
    if EPOCH_SECONDS[0] < count / per_second < EPOCH_SECONDS[1]:
        return count
    return Coded(partial(iso_timestamp, per_second), count, is_time=True)


def _decimal(scale: int, unscaled: bytes) -> Decimal:
    if len(unscaled) > MAX_DECIMAL_BYTES:
        raise Unreadable(NOT_AVRO)
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")


def _resolve(schema: Any, named: dict[str, Any]) -> tuple[Any, str]:
    if isinstance(schema, str):
        schema = named.get(schema, schema)
    if isinstance(schema, list):
        return schema, "union"
    return schema, schema if isinstance(schema, str) else schema["type"]


class _BoundsCheck:
    """Skips through a value without decoding it, to refuse what would crash fastavro.

    A few bytes can claim an array of 2**60 nulls, or nest until the C stack overflows.
    """

    def __init__(self, data: bytes, named: dict[str, Any]) -> None:
        self._data, self._named = data, named
        self._at = 0
        # A null takes no bytes, and a short value must not cost as much as a long one.
        self._values_left = min(_MAX_VALUES, MAX_FIELDS + 8 * len(data))

    def skip(self, schema: Any, depth: int) -> None:
        self._values_left -= 1
        if self._values_left < 0:
            raise Unreadable(reasons.TOO_MANY_FIELDS)
        if depth > MAX_NESTING:
            raise Unreadable(reasons.TOO_DEEP)
        schema, kind = _resolve(schema, self._named)
        if kind in _WIDTHS:
            self._at += _WIDTHS[kind]
        elif kind in ("int", "long", "enum"):
            self._long()
        elif kind in ("bytes", "string", "fixed"):
            length = schema["size"] if kind == "fixed" else self._non_negative()
            self._at += length
        elif kind == "union":
            self.skip(schema[self._non_negative()], depth)
        elif kind in ("array", "map"):
            self._skip_blocks(schema, depth + 1)
        else:
            for field in schema["fields"]:
                self.skip(field["type"], depth + 1)

    def _skip_blocks(self, schema: Any, depth: int) -> None:
        while count := self._long():
            if count < 0:
                self._long()  # the block's size in bytes
            for _ in range(abs(count)):
                if schema["type"] == "map":
                    self.skip("string", depth)
                self.skip(schema["values" if schema["type"] == "map" else "items"], depth)

    def _non_negative(self) -> int:
        if (number := self._long()) < 0:
            raise Unreadable(NOT_AVRO)
        return number

    def _long(self) -> int:
        zigzag = 0
        for shift in range(0, 64, 7):
            byte = self._data[self._at]
            self._at += 1
            zigzag |= (byte & 0x7F) << shift
            if byte < 0x80 and zigzag < 1 << 64:
                return (zigzag >> 1) ^ -(zigzag & 1)
        raise Unreadable(NOT_AVRO)
