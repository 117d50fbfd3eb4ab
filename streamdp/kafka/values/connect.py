"""Decodes the decimals and times of Kafka Connect and Debezium, known by their schema names."""

import base64
import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any

from streamdp.formats.coded import Coded
from streamdp.limits import MAX_NESTING
from streamdp.values.dates import DAY
from streamdp.values.units import clock_seconds

Convert = Callable[[Any], Any]

MAX_DECIMAL_BYTES = 64
_MAX_SCALE = 400
_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium.time."
_EPOCH = datetime(1970, 1, 1)
_MONTH = 365.25 / 12 * DAY  # as Debezium counts it
_INTERVAL = re.compile("P{0}Y{0}M{0}DT{0}H{0}M{0}S".format(r"(-?[0-9.]{1,20})"))


def _decimal(scale: Any, unscaled: Any) -> int | float:
    """Decode a Connect decimal. A whole number stays an exact int, as it may be an id."""
    if isinstance(unscaled, str):
        unscaled = base64.b64decode(unscaled, validate=True)
    if not (type(unscaled) is bytes and 0 < len(unscaled) <= MAX_DECIMAL_BYTES):
        raise ValueError
    if abs(scale := int(scale)) > _MAX_SCALE:
        raise ValueError
    digits = int.from_bytes(unscaled, signed=True) * 10 ** max(-scale, 0)
    unit = 10 ** max(scale, 0)
    return digits / unit if digits % unit else digits // unit


def _date(days: Any) -> str | None:
    try:
        return (date(1970, 1, 1) + timedelta(days)).isoformat()
    except OverflowError:  # such as PostgreSQL's infinity
        return None


def iso_timestamp(per_second: int, count: Any) -> str | None:
    """Format a timestamp as ISO text. Zero, which Debezium writes for no date, gives None."""
    try:
        seconds = count / per_second
        return (_EPOCH + timedelta(seconds=seconds)).isoformat() if count else None
    except OverflowError:
        return None


def _seconds(per_second: int, count: Any) -> Any:
    return count / per_second


def _clock(text: Any) -> Any:
    seconds = clock_seconds(str.removesuffix(text, "Z"))
    return text if seconds is None else seconds


def _interval(text: Any) -> Any:
    if not (parts := _INTERVAL.fullmatch(text)):
        return text
    units = 12 * _MONTH, _MONTH, DAY, 3600, 60, 1
    return sum(float(part) * unit for part, unit in zip(parts.groups(), units, strict=True))


_UNITS = {"": 10**3, "Micro": 10**6, "Nano": 10**9}
_CONVERTERS: dict[str, Convert] = {
    "io.debezium.data.VariableScaleDecimal": lambda both: _decimal(both["scale"], both["value"]),
    f"{_CONNECT}Date": _date,
    f"{_CONNECT}Time": partial(_seconds, 10**3),
    f"{_CONNECT}Timestamp": partial(iso_timestamp, 10**3),
    f"{_DEBEZIUM}Date": _date,
    f"{_DEBEZIUM}IsoDate": lambda text: str.removesuffix(text, "Z"),
    f"{_DEBEZIUM}IsoTime": _clock,
    f"{_DEBEZIUM}ZonedTime": _clock,
    f"{_DEBEZIUM}Interval": _interval,
    **{f"{_DEBEZIUM}{unit}Time": partial(_seconds, n) for unit, n in _UNITS.items()},
    **{f"{_DEBEZIUM}{unit}Duration": partial(_seconds, n) for unit, n in _UNITS.items() if unit},
    **{f"{_DEBEZIUM}{unit}Timestamp": partial(iso_timestamp, n) for unit, n in _UNITS.items()},
}


def converter_for(name: Any, parameters: Any) -> Convert | None:
    """Return the function that decodes values of the named schema, or None if they need none."""
    if name != f"{_CONNECT}Decimal":
        return _CONVERTERS.get(name) if isinstance(name, str) else None
    try:
        return partial(_decimal, int(parameters["scale"]))
    except (ValueError, TypeError, LookupError, OverflowError):
        return None


def apply_schema(schema: Any, row: Any) -> Any:
    """Return a JSON row with each value that its schema says to decode wrapped in `Coded`."""
    return mark(row) if (mark := _marker(schema, 0)) else row


def with_decimals(value: Any, depth: int = 0) -> Any:
    """Return a row with its decimals decoded, also where they are an id or a person's key."""
    if type(value) is Coded and not isinstance(value.written, int | float):
        return value.meaning()
    if type(value) is dict and depth <= MAX_NESTING:
        return {name: with_decimals(item, depth + 1) for name, item in value.items()}
    return value


def field_schemas(schema: Any) -> dict[str, Any]:
    fields = schema.get("fields") if isinstance(schema, dict) else None
    return {
        field["field"]: field
        for field in (fields if isinstance(fields, list) else ())
        if isinstance(field, dict) and isinstance(field.get("field"), str)
    }


def _marker(schema: Any, depth: int) -> Convert | None:
    """Compile a schema to a function that wraps values. Doing so per value could be quadratic."""
    if not isinstance(schema, dict) or depth > MAX_NESTING:
        return None
    if "name" in schema and (decode := converter_for(schema["name"], schema.get("parameters"))):
        return lambda value: None if value is None else Coded(decode, value)
    if (kind := schema.get("type")) == "struct":
        fields = field_schemas(schema).items()
        marks = {name: mark for name, field in fields if (mark := _marker(field, depth + 1))}
        return partial(_in_struct, marks) if marks else None
    if kind in ("array", "map"):
        mark = _marker(schema.get("items" if kind == "array" else "values"), depth + 1)
        return mark and partial(_in_array if kind == "array" else _in_map, mark)
    return None


def _in_struct(marks: dict[str, Convert], value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: marks[name](item) if name in marks else item for name, item in value.items()}


def _in_array(mark: Convert, value: Any) -> Any:
    return list(map(mark, value)) if isinstance(value, list) else value


def _in_map(mark: Convert, value: Any) -> Any:
    return {key: mark(item) for key, item in value.items()} if isinstance(value, dict) else value
