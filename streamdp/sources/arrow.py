"""Turns Arrow's columns into the values that JSON holds. Each value is converted alone."""

import math
import uuid
from collections.abc import Callable, Collection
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
_BYTES = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()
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


def take_more_than(arrays: Collection[Any], limit: int) -> bool:
    """Whether their values surely take more bytes in JSON. Most flat arrays need no closer look."""
    are_flat = not any(each.type.num_fields or types.is_dictionary(each.type) for each in arrays)
    if are_flat and sum(each.get_total_buffer_size() for each in arrays) < limit // 2:
        return False
    return sum(map(_least_bytes, arrays)) > limit


def _least_bytes(array: Any) -> int:
    """Unlike the size in Arrow, it counts each repeat of a value or a key."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _least_bytes(array.storage)
    if types.is_dictionary(kind) and _is_bytes(kind.value_type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if types.is_struct(kind):
        keys = sum(len(field.name) for field in kind) * (len(array) - array.null_count)
        return int(keys + sum(map(_least_bytes, array.flatten())))
    if types.is_map(kind):
        return _least_bytes(_entries(array, array.keys)) + _least_bytes(
            _entries(array, array.items)
        )
    if types.is_nested(kind):
        return len(items := array.flatten()) + _least_bytes(items)
    if _is_bytes(kind):
        return pc.sum(pc.binary_length(array)).as_py() or 0
    return int(len(array) - array.null_count)


def _is_bytes(kind: Any) -> bool:
    return kind in _BYTES or types.is_fixed_size_binary(kind)


def _entries(maps: Any, half: Any) -> Any:
    """A slice of an array of maps still has the keys and the items of all its rows."""
    return half[maps.offsets[0].as_py() : maps.offsets[-1].as_py()]


def _each(array: Any, convert: Callable[[Any], Any]) -> list[Any]:
    return [None if value is None else convert(value) for value in array.to_pylist()]


def _nested(array: Any) -> list[Any]:
    if types.is_struct(array.type):
        names, columns = [field.name for field in array.type], map(values_of, array.flatten())
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    if types.is_map(array.type):
        keys, items = (values_of(_entries(array, half)) for half in (array.keys, array.items))
        pairs, ends = list(zip(map(str, keys), items, strict=True)), array.offsets.to_pylist()
        return [dict(pairs[start - ends[0] : stop - ends[0]]) for start, stop in pairwise(ends)]
    items, lengths = values_of(array.flatten()), pc.list_value_length(array).to_pylist()
    ends = accumulate((length or 0 for length in lengths), initial=0)
    return [items[start:stop] for start, stop in pairwise(ends)]


def _floats(array: Any) -> list[Any]:
    if array.type.bit_width < 64:  # by its shortest digits, as in a text file: not 0.10000000149
        array = array.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
    numbers: list[Any] = array.to_pylist()
    if math.isfinite(sum(filter(None, numbers))):
        return numbers
    return [str(x) if x and math.isinf(x) else x for x in numbers]  # JSON would make it null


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
