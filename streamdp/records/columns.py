"""Turns one field's values, from many records, into cells. Each value is read on its own."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from streamdp.records import reasons
from streamdp.records.layout import Column, Kind, Rejection
from streamdp.records.notation import LONGEST_NUMBER, Notation
from streamdp.records.values import Scalar, category_code, listed_indices, match_key, to_number

_USUALLY_MISSING: dict[Any, float] = dict.fromkeys((None, "", "NA", "N/A", "?", " ?"), math.nan)


def read_numbers(
    values: Sequence[Any], column: Column, notation: Notation | None
) -> tuple[Sequence[float], dict[int, Rejection]]:
    """The cells, and the slots that this column rejects."""
    try:
        return _read_plain_numbers(values, notation), {}
    except (ValueError, OverflowError, msgspec.ValidationError):
        pass
    cells: list[Any] = [v if type(v) is float else read_number(v, notation) for v in values]
    rejections = {}
    if None in cells:
        for slot, cell in enumerate(cells):
            if cell is None:
                cells[slot] = math.nan
                if rejection := reject_text(values[slot], column, notation):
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


def read_number(value: Scalar, notation: Notation | None) -> float | None:
    """NaN if the value is missing, None if it is text."""
    if notation is None or not isinstance(value, str):
        return to_number(value)
    number = to_number(value)
    has_wrong_mark = notation.decimal == "," and "." in value and value.strip() != "."
    if number is not None and not has_wrong_mark:
        return number
    plain = notation.plain(value)
    return None if plain == value else to_number(plain)


def reject_text(text: str, column: Column, notation: Notation | None) -> Rejection | None:
    """What text in a number column does to its record. None: it is only missing."""
    if notation and notation.is_ambiguous(text):
        return Rejection(reasons.AMBIGUOUS_NUMBER, column.name)
    return Rejection(reasons.NOT_A_NUMBER, column.name) if column.kind is Kind.NUMBER else None


def category_reader(column: Column, notation: Notation | None) -> Callable[[Scalar], float]:
    if column.kind is Kind.LISTED:
        indices = {key: float(index) for key, index in listed_indices(column.values).items()}
        return partial(look_up, indices, math.nan, notation)
    return partial(_read_text if column.kind is Kind.TEXT else _read_category, notation)


def look_up(
    indices: Mapping[str, float], default: float, notation: Notation | None, value: Scalar
) -> float:
    key = match_key(value)
    if key not in indices and notation and isinstance(value, str):
        key = match_key(notation.plain(value))
    return indices.get(key, default)


def _read_text(notation: Notation | None, value: Scalar) -> float:
    return category_code(value) if read_number(value, notation) is None else math.nan


def _read_category(notation: Notation | None, value: Scalar) -> float:
    if notation and notation.writes_decimal_comma and isinstance(value, str) and "," in value:
        value = notation.plain(value)
    return category_code(value)
