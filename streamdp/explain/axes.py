"""Formats the points of a curve, and places the ticks of its axis."""

import calendar
import math
from datetime import datetime, timedelta
from typing import Literal

import numpy as np

from streamdp.values.dates import DAY, YEAR

Axis = Literal["number", "logarithm", "count", "date", "day", "week", "year"]

_EPOCH = datetime(1970, 1, 1)
_FIRST_TIME, _LAST_TIME = -1900.0 * YEAR, 8000.0 * YEAR  # that a datetime can hold
_MONTH = YEAR / 12
_MOST_STEPS = 5


def label(axis: Axis, point: float, span: float) -> str:
    """Format a point. `span` is the length of the axis, which decides how many digits matter."""
    if axis == "count":
        return f"a length of {point:.0f}"
    if axis in ("number", "logarithm"):
        return _number(point, min(span, 5 * point) if axis == "logarithm" else span)
    time = _EPOCH + timedelta(seconds=round(min(_LAST_TIME, max(_FIRST_TIME, point))))
    if axis == "date":
        return time.date().isoformat() if span > 4 * DAY else f"{time:%m-%d %H:%M}"
    if axis == "week":
        return calendar.day_name[time.weekday()]
    return f"{time:%H:%M}" if axis == "day" else f"{time.day} {time:%b}"


def ticks(axis: Axis, low: float, high: float) -> dict[float, str]:
    if axis == "day":
        return {hour * 3600.0: f"{hour:02}:00" for hour in range(0, 25, 6)}
    if axis == "year":
        return {month * _MONTH: calendar.month_abbr[month + 1] for month in range(0, 12, 2)}
    if axis == "date" and high - low > 3 * YEAR:
        years = _round_steps(1970 + low / YEAR, 1970 + high / YEAR, least=1)
        return {(year - 1970) * YEAR: f"{year:.0f}" for year in years}
    if axis == "date":
        points = np.linspace(low, high, 7)[1::2].tolist()
    elif axis == "logarithm":
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        multiples = (1, 3) if high / low < 1000 else (1,)
        points = [m * 10.0**p for p in powers for m in multiples if low <= m * 10.0**p <= high]
        points = points[:: math.ceil(len(points) / 6)]
    else:
        points = _round_steps(low, high, least=axis == "count")
    style = "number" if axis == "count" else axis
    return {point: label(style, point, high - low) for point in points}


def _round_steps(low: float, high: float, least: float) -> list[float]:
    rough = (high - low) / _MOST_STEPS
    power = 10.0 ** math.floor(math.log10(rough))
    step = max(least, next(m * power for m in (1, 2, 5, 10) if m * power >= rough * 0.8))
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def _number(value: float, span: float) -> str:
    digits = 1 - math.floor(math.log10(span) - 0.3)
    value = round(value, digits) + 0.0
    if digits > 7 or abs(value) >= 1e12:
        return f"{value:.6g}"
    # A year or a code reads better without a comma.
    text = f"{value:{',' if max(abs(value), span) >= 10_000 else ''}.{max(0, digits)}f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text
