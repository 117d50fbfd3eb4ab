"""Lengths of time, as people write them."""

import datetime
import re

from streamdp.errors import SettingsError

_UNITS = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_SPELLINGS = {
    spelling: seconds
    for unit, seconds in _UNITS.items()
    for spelling in (unit[0], unit, f"{unit}s")
} | {"min": 60, "sec": 1}
_DURATION = re.compile(r"\s*([0-9]*\.?[0-9]+)\s*([A-Za-z]+)\s*")


def seconds_in(setting: str, duration: object) -> float:
    """A bare number is refused, and so is M: seconds or minutes may not be what was meant."""
    if isinstance(duration, datetime.timedelta):
        return duration.total_seconds()
    written = _DURATION.fullmatch(duration) if isinstance(duration, str) else None
    if not written or written[2] == "M" or written[2].lower() not in _SPELLINGS:
        raise SettingsError(
            f"bad value for {setting}: give a number and one of the units s, m (minutes), h, d "
            "or w, such as 12h. For a month, write 30d"
        )
    return float(written[1]) * _SPELLINGS[written[2].lower()]


def in_words(seconds: float) -> str:
    whole = (unit for unit, length in _UNITS.items() if unit != "week" and not seconds % length)
    unit = next(whole, "second")
    count = seconds / _UNITS[unit]
    return f"{count:,.15g} {unit}" + "s" * (count != 1)
