"""Picks columns of values, and turns a numeric one into cells. Each value is read on its own."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any

import msgspec

from streamdp.formats import reasons
from streamdp.formats.base import Rejection
from streamdp.schema.fields.base import Field
from streamdp.values.notation import LONGEST_NUMBER, Notation, read_number

_USUALLY_MISSING: dict[Any, float] = dict.fromkeys((None, "", "NA", "N/A", "?", " ?"), math.nan)


def tuple_getter(
    keys: Sequence[Any], getter: Callable[..., Any] = itemgetter
) -> Callable[[Any], tuple[Any, ...]]:
    """Like itemgetter or attrgetter, but it gives a tuple for no key or one key too."""
    if len(keys) > 1:
        return getter(*keys)  # type: ignore[no-any-return]
    getters = [getter(key) for key in keys]
    return lambda source: tuple([get(source) for get in getters])


def read_numbers(
    values: Sequence[Any], field: Field, notation: Notation | None
) -> tuple[Sequence[float], dict[int, Rejection]]:
    """The cells, and the slots that this field rejects."""
    try:
        return _read_plain_numbers(values, notation), {}
    except (ValueError, OverflowError, msgspec.ValidationError):
        pass
    # A field that may yet prove a category holds the same few texts over and over.
    texts = {text: read_number(text, notation) for text in {v for v in values if type(v) is str}}
    cells: list[Any] = [
        v if type(v) is float else texts[v] if type(v) is str else read_number(v, notation)
        for v in values
    ]
    rejections = {}
    if None in cells:
        reject = cache(partial(reject_text, field=field, notation=notation))
        for slot, cell in enumerate(cells):
            if cell is None:
                cells[slot] = math.nan
                if rejection := reject(values[slot]):
                    rejections[slot] = rejection
    return cells, rejections


def holds_text(values: Sequence[Any], notation: Notation | None) -> bool:
    """False only if each value is a number or missing. It is quicker than asking of each."""
    try:
        _read_plain_numbers(values, notation)
    except (ValueError, OverflowError, msgspec.ValidationError):
        return True
    return False


def _read_plain_numbers(values: Sequence[Any], notation: Notation | None) -> list[float]:
    """The same as read_number on each value, in C. It raises if one is at all unusual."""
    if notation and notation.writes_decimal_comma:
        if any(type(v) is str and len(v) > LONGEST_NUMBER for v in values):
            raise ValueError
        point = "_" if notation.decimal == "," else "."  # then it groups thousands: not for here
        values = [v.replace(".", point).replace(",", ".") if type(v) is str else v for v in values]
    values = list(map(_USUALLY_MISSING.get, values, values))
    return msgspec.convert(values, list[float], strict=False)


def reject_text(text: str, field: Field, notation: Notation | None) -> Rejection | None:
    """What text in a number column does to its record. None: it is only missing."""
    if notation and notation.is_ambiguous(text):
        return Rejection(reasons.AMBIGUOUS_NUMBER, field.name)
    return Rejection(reasons.NOT_A_NUMBER, field.name) if field.rejects_text else None
