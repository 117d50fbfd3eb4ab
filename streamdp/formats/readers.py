"""Turns one field's values into cells, each distinct value once, by its kind's one rule."""

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, filterfalse, repeat
from typing import Any

import msgspec
import numpy as np

from streamdp.formats import reasons
from streamdp.formats.base import Rejection
from streamdp.formats.caches import BoundedCache
from streamdp.schema.fields.base import Field
from streamdp.values.notation import LONGEST_NUMBER, Notation, read_number
from streamdp.values.scalars import Scalar
from streamdp.values.words import joined

_USUALLY_MISSING: dict[Any, float] = dict.fromkeys(
    (None, "", "NA", "N/A", "?", " ?", "NULL", "null", "\\N"), math.nan
)


def cached_reader(read: Callable[[Scalar], Any], max_bytes: int) -> BoundedCache[Any]:
    """1, 1.0 and True share an entry, so `read` is not shown which of them came first."""

    def compute(value: Any) -> Any:
        is_whole = type(value) is not str and value is not None and value % 1 == 0
        return read(int(value) if is_whole else value)

    def compute_each(values: Sequence[Any]) -> Iterable[Any]:
        return map(read if set(map(type, values)) == {str} else compute, values)

    return BoundedCache(compute, max_bytes, compute_each)


def field_reader(
    field: Field, notation: Notation | None, max_bytes: int, *, rejects: bool = True
) -> BoundedCache[Any]:
    """From a value to its cell or its fault or, if it has many items, to their distinct cells."""
    if field.numeric:
        return cached_reader(partial(_read_number, field, notation, rejects), max_bytes)
    read = field.reader(notation)
    if field.many:
        items = partial(_read_items, field, cached_reader(read, max_bytes // 2).__getitem__)
        return BoundedCache(lambda x: items([x])[0], max_bytes // 2 * field.cached, items)
    faults = {
        cell: Rejection(reason, field.name, whole=rejects and cell in field.faults)
        for cell, reason in (field.faults | field.doubts).items()
    }
    return cached_reader((lambda x: faults.get(c := read(x), c)) if faults else read, max_bytes)


def packed(cells: Sequence[Any]) -> bytes:
    """The quickest way into an array. Raises struct.error unless all are numbers."""
    return struct.Struct(f"{len(cells)}d").pack(*cells)


def plain_numbers(values: Sequence[Any], notation: Notation | None) -> bytes | None:
    """What `read_number` gives for each value, in one call. None if one is at all unusual."""
    with suppress(struct.error):
        return packed(values)
    if notation and notation.points_group:
        return None
    if notation and notation.writes_decimal_comma:
        if any(type(v) is str and len(v) > LONGEST_NUMBER for v in values):
            return None
        point = "_" if notation.decimal == "," else "."  # then it groups thousands: not for here
        values = [v.replace(".", point).replace(",", ".") if type(v) is str else v for v in values]
    # The first try spares hashing the texts of a full column.
    for each in values, map(_USUALLY_MISSING.get, values, values):
        with suppress(ValueError, OverflowError, msgspec.ValidationError):
            return packed(msgspec.convert(list(each), list[float], strict=False))
    return None


def holds_text(values: Sequence[Any], notation: Notation | None) -> bool:
    """False only if each value is empty, or a number in the spelling of JSON."""
    if not (plain := plain_numbers(values, None)):
        return True
    if notation and notation.writes_decimal_comma and str in map(type, values):
        return True
    gaps = np.isnan(np.frombuffer(plain)).nonzero()[0].tolist()
    return any(type(values[slot]) is str and values[slot] for slot in gaps)


def _read_number(
    field: Field, notation: Notation | None, rejects: bool, value: Scalar
) -> float | Rejection:
    if (number := read_number(value, notation)) is not None:
        return math.nan if number in field.placeholders else number
    if notation and notation.is_ambiguous(str(value)):
        return Rejection(reasons.AMBIGUOUS_NUMBER, field.name, whole=False)
    return Rejection(reasons.NOT_A_NUMBER, field.name, rejects) if field.rejects_text else math.nan


def _read_items(
    field: Field, read: Callable[[Any], float], values: Sequence[Any]
) -> list[list[float]]:
    items = field.split_each([joined(x) if type(x) is tuple else x for x in values])
    cells = list(map(sorted, map(set, map(map, repeat(read), items))))
    if math.isnan(sum(chain.from_iterable(cells))):
        return [sorted(filterfalse(math.isnan, each)) for each in cells]
    return cells
