"""Turns Arrow's columns into the values that JSON holds. Each value is converted alone."""

import math
import uuid
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from streamdp.values.dates import within_range

_EPOCH = datetime(1970, 1, 1)
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def values_of(array: Any) -> list[Any]:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return _each(array.storage, lambda raw: str(uuid.UUID(bytes=raw)))
        return values_of(array.storage)
    if types.is_dictionary(kind):
        return values_of(array.dictionary_decode())
    if types.is_nested(kind):
        present = array.is_valid().to_pylist()
        return [
            each if there else None for each, there in zip(_nested(array), present, strict=True)
        ]
    if types.is_temporal(kind):
        ticks = array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        return _each(ticks, partial(within_range, _time_writer(kind)))
    if types.is_floating(kind):
        return _floats(array)
    if types.is_decimal(kind):
        return _each(array, _exact)
    if types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind):
        return list(array.to_pylist())
    return _texts(array)


def _each(array: Any, convert: Callable[[Any], Any]) -> list[Any]:
    return [None if value is None else convert(value) for value in array.to_pylist()]


def _nested(array: Any) -> list[Any]:
    if types.is_struct(array.type):
        names, columns = [field.name for field in array.type], map(values_of, array.flatten())
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    if types.is_map(array.type):
        pairs = list(zip(map(str, values_of(array.keys)), values_of(array.items), strict=True))
        return [dict(pairs[start:stop]) for start, stop in pairwise(array.offsets.to_pylist())]
    items, lengths = values_of(array.flatten()), pc.list_value_length(array).to_pylist()
    ends = accumulate((length or 0 for length in lengths), initial=0)
    return [items[start:stop] for start, stop in pairwise(ends)]


def _floats(array: Any) -> list[Any]:
    if array.type.bit_width < 64:  # by its shortest digits, as in a text file: not 0.10000000149
        array = array.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
    if pc.any(pc.is_inf(array)).as_py():  # JSON would make it null
        return _each(array, lambda number: str(number) if math.isinf(number) else number)
    return list(array.to_pylist())


def _exact(number: Decimal) -> int | Decimal:
    """As a float, a whole one would lose digits that a key needs."""
    return whole if (whole := int(number)) == number else number


def _texts(array: Any) -> list[Any]:
    if types.is_string(array.type) or types.is_large_string(array.type):
        try:
            return list(array.to_pylist())
        except UnicodeDecodeError:
            pass
    return _each(array.cast(pa.large_binary()), lambda raw: raw.decode(errors="backslashreplace"))


def _time_writer(kind: Any) -> Callable[[int], str]:
    """A timestamp with a zone is held in UTC, and one without is taken as it is written."""
    if types.is_date(kind):
        per_day, first = 1 if types.is_date32(kind) else 86_400_000, _EPOCH.toordinal()
        return lambda ticks: date.fromordinal(first + ticks // per_day).isoformat()
    digits, zone = _DIGITS[kind.unit], "Z" if getattr(kind, "tz", None) else ""
    is_duration, start = types.is_duration(kind), len("1970-01-01T") * types.is_time(kind)

    def write(ticks: int) -> str:
        seconds, rest = divmod(ticks, 10**digits)
        span = timedelta(0, seconds)
        whole = str(span) if is_duration else (_EPOCH + span).isoformat()[start:]
        return whole + (f".{rest:0{digits}}".rstrip("0") if rest else "") + zone

    return write
