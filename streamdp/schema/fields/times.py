"""A date or a time. It has no terms of its own: a trend and cycles are derived from its cell."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np

from streamdp.privacy.matrix import Array, Floats
from streamdp.schema.fields.base import DenseField, Field, QuickFormula, where
from streamdp.schema.fields.numbers import NumberField
from streamdp.settings import DateOrder, Feature
from streamdp.values.dates import (
    DAY,
    LONGEST_DATE,
    NO_DATE,
    WEEK,
    YEAR,
    is_placeholder,
    iso_seconds,
    read_date,
    seconds_from_number,
)
from streamdp.values.notation import Notation
from streamdp.values.scalars import Scalar, tidy, to_number

Period = Literal["day", "week", "year"]
PERIODS: dict[Period, int] = {"day": DAY, "week": WEEK, "year": YEAR}
LATEST = 1e12  # in seconds, either way
_WRONG_ORDER, _UNREADABLE = math.inf, -math.inf
_DIGITS_AND_MARKS = re.compile(r"[0-9][0-9.,' ]*(?:[eE]\+?[0-9]+)?")


class TimeField(Field, frozen=True):
    key, word = "times", "datetime"
    faults: ClassVar = {_UNREADABLE: "not a date"}
    doubts: ClassVar = {
        _WRONG_ORDER: "day and month in an unknown or another order (set date_order to dmy or mdy)",
    }

    options = ("early",)

    order: DateOrder | None = None
    early: bool = False  # it holds times before 1974, so smaller numbers are dates too

    def companions(self) -> list[Field]:
        return [TrendField(self.name), *(CycleField(self.name, period) for period in PERIODS)]

    def reader(self, notation: Notation | None) -> Callable[[Scalar], float]:
        """The cell is in seconds since 1970."""
        order = (notation and notation.date_order) or self.order
        return partial(_read_time, order, self.early)

    @property
    def meaning(self) -> str:
        order = {"dmy": ", day first", "mdy": ", month first", None: ""}[self.order]
        return f"a time{order}" + where({"small numbers are early dates": self.early})

    @classmethod
    def term_names(cls, fields: Sequence[Self]) -> list[str]:
        return []

    @classmethod
    def quick_formula(cls, fields: Sequence[Self], weights: Array) -> QuickFormula:
        return lambda cells: [0.0] * len(fields)


class TrendField(NumberField, frozen=True):
    """A time's seconds, as a number."""

    key = "trends"
    meaning = "its trend"
    word: ClassVar[str | None] = None
    first_format = 2
    derived, numeric = True, False

    centre: float = 50.0 * YEAR
    scale: float = 20.0 * YEAR

    @classmethod
    def declare(cls, name: str, feature: Feature, buckets: int) -> Self | None:
        return None

    @classmethod
    def dump(cls, fields: Sequence[Self]) -> dict[str, Any]:
        return {cls.key: [{"name": f.name, "centre": f.centre, "scale": f.scale} for f in fields]}


class CycleField(DenseField, frozen=True):
    """Three Fourier harmonics of a period. A week's step by whole days, so they fit any week."""

    key = "cycles"
    derived = True
    gains: ClassVar = {
        f":{wave}{harmonic}": gain
        for harmonic, gain in enumerate((0.5, 0.35, 0.25), 1)
        for wave in ("cos", "sin")
    }
    leading, variance = 2, 0.5

    period: Period

    @property
    def meaning(self) -> str:
        return {"day": "the time of day", "week": "the weekday", "year": "the season"}[self.period]

    @classmethod
    def term_names(cls, fields: Sequence[Self]) -> list[str]:
        return [f"{f.name}:{f.period}{ending}" for ending in cls.gains for f in fields]

    @classmethod
    def formula(cls, fields: Sequence[Self]) -> Callable[[Array, Floats], None]:
        periods = np.array([[PERIODS[field.period]] for field in fields], np.float64)
        weeks = np.flatnonzero(periods == WEEK)

        def fill(cells: Array, out: Floats) -> None:
            seconds = cells.T.clip(-LATEST, LATEST)
            seconds[weeks] = np.floor(seconds[weeks] / DAY) * DAY
            seconds -= np.floor(seconds / periods) * periods  # several times as quick as %
            angles = (seconds * (math.tau / periods)).astype(out.dtype)
            for harmonic in range(len(out) // 2):
                np.cos((harmonic + 1) * angles, out=out[2 * harmonic])
                np.sin((harmonic + 1) * angles, out=out[2 * harmonic + 1])
            np.copyto(out, 0, where=np.isnan(angles))

        return fill

    @classmethod
    def quick_formula(cls, fields: Sequence[Self], weights: Array) -> QuickFormula:
        by_field = weights.reshape(len(cls.gains), -1).T.tolist()
        cycles = [(PERIODS[f.period], row) for f, row in zip(fields, by_field, strict=True)]

        def parts(cells: Sequence[float]) -> list[float]:
            found = []
            for cell, (period, row) in zip(cells, cycles, strict=True):
                total = 0.0
                if cell == cell:
                    seconds = max(-LATEST, min(LATEST, cell))
                    seconds = math.floor(seconds / DAY) * DAY if period == WEEK else seconds
                    step = seconds % period * (math.tau / period)
                    for harmonic in range(len(row) // 2):
                        angle = (harmonic + 1) * step
                        total += row[2 * harmonic] * math.cos(angle)
                        total += row[2 * harmonic + 1] * math.sin(angle)
                found.append(total)
            return found

        return parts


def _read_time(order: DateOrder | None, early: bool, value: Scalar) -> float:
    """Return seconds since 1970. A placeholder date, or a word such as "never", is missing."""
    seconds = None
    if type(value) is str:
        if value.isascii() and len(value) <= LONGEST_DATE:
            seconds = iso_seconds(value)
    elif (
        type(value) is int and 3e8 < (usual := value / 1e3 if 1e12 < value < 1e13 else value) < 1e10
    ):
        return usual  # the seconds or milliseconds of these times
    if seconds is None:
        if (number := to_number(value)) is None:
            return _read_text(order, early, tidy(str(value)))
        if number in (0, -1, 99991231) or not math.isfinite(number):
            return math.nan
        seconds = seconds_from_number(number, early)
    return math.nan if is_placeholder(seconds) else seconds


def _read_text(order: DateOrder | None, early: bool, text: str) -> float:
    if (readings := read_date(text)) != NO_DATE:
        if (seconds := readings.by(order)) is None:
            return _WRONG_ORDER
        return math.nan if is_placeholder(seconds) else seconds
    # A spreadsheet writes a day's number like any other: 45366,5 or 45,366.
    for mark in ".," if _DIGITS_AND_MARKS.fullmatch(text) else "":
        number = to_number(Notation(mark).plain(text)) or 0
        if (1000 if early else 10_000) <= number < 100_000 or number > 3e8:
            return _read_time(order, early, number)
    return _UNREADABLE if any(digit in text for digit in "123456789") else math.nan
