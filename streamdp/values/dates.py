"""Parses dates and times to seconds since 1970 in UTC. docs/input.md lists the spellings."""

import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from streamdp.settings import DateOrder
from streamdp.values.units import clock_seconds

DAY = 86_400
WEEK, YEAR = 7 * DAY, 31_556_952  # the Gregorian calendar's mean year
LONGEST_DATE = 100
CENTURY_PIVOT = 50  # a year of two digits is in 1950 to 2049
SPREADSHEET_1970 = 25_569  # a spreadsheet's serial number for 1970-01-01
LARGEST_SECONDS = 1e11  # a larger number counts in a finer unit
EARLY = 4 * YEAR  # before 1974, the size of a number may not tell its unit

_EPOCH, _NAIVE_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
_YEAR_1, _EARLIEST, _YEAR_1900, _LATEST = (
    datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (1, 1754, 1900, 2500)
)

_MONTH_NAMES = """
    january januar janvier enero gennaio janeiro januari janner
    february februar fevrier febrero febbraio fevereiro februari
    march marz mars marzo marco maart mrz mrt
    april avril abril aprile
    may mai mayo maggio maio mei
    june juni juin junio giugno junho
    july juli juillet julio luglio julho
    august aout agosto augustus
    september septembre septiembre settembre setembro
    october oktober octobre octubre ottobre outubro
    november novembre noviembre novembro
    december dezember decembre diciembre dicembre dezembro
"""
_MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES.strip().splitlines(), 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"  # June or July
}
_WEEKDAYS = "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"
_FILLERS = {name[:length] for name in _WEEKDAYS for length in range(3, 10)}
_FILLERS |= {"st", "nd", "rd", "th", "er", "of", "at", "um", "a", "@", "de", "t", *"年月日년월일"}
_ZONES = {  # by their hours east of UTC
    0: "z ut utc gmt wet",
    1: "west bst cet",
    2: "cest eet",
    3: "eest msk",
    9: "jst kst",
    10: "aest",
    11: "aedt",
    -4: "edt",
    -5: "est cdt",
    -6: "cst mdt",
    -7: "mst pdt",
    -8: "pst",
}
_ZONE_HOURS = {name: hours for hours, names in _ZONES.items() for name in names.split()}

_ISO = re.compile(r"[0-9]{4}-(?:[0-9]{2}-|W)|[0-9]{8}T")
_CLOCK = re.compile(
    r"(?:(?<![0-9])(?<!:[0-9]{2}:)(?P<clock>(?:[01]?[0-9]|2[0-4]):[0-5][0-9](?::[0-6][0-9])?)"
    r"|(?:(?<=[0-9] )|(?<=[0-9], ))"
    r"(?P<dotted>[0-2]?[0-9]\.[0-5][0-9](?:\.[0-6][0-9])?)(?![.][0-9]{4}$)"
    r"|(?<= )(?P<hour>[01]?[0-9])(?= ?[ap]\.?m\b))"
    r"(?P<fraction>[.,][0-9]+)?(?P<half> ?[ap]\.?m\b\.?)?"
    rf"(?: ?(?P<zone>{'|'.join(_ZONE_HOURS)})\b)?"
    r"(?: ?(?P<sign>[+-])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-9]{2})?\b)?"
    # The name of a zone that is unknown, or that follows its offset.
    r"(?: [a-z]{2,3}t(?= [0-9]{4}$)| [a-z]{3,4}$| [a-z]+/[a-z_/-]+$| ?[(\[].*[)\]]$)?"
)
# Other ways to write a date or a clock, each with its usual form.
_RESPELLINGS = {
    r"^[^\W\d]+(?:-feira)?\.?, (?=[0-9]{1,2}[./ -].+[./ -][0-9])": "",  # any language's weekday
    r"([ap])\. m\.": r"\1m",
    r"^([0-9]{4})([0-9]{2})([0-9]{2}) ": r"\1-\2-\3 ",
    r"^([0-9]{4}-[0-9]{2}-[0-9]{2})-(?=[0-9]{2}[.:])": r"\1 ",
    r"(:[0-9]{2}:[0-9]{2}):([0-9]{3})": r"\1.\2",
    r"([0-9]+)[時时] ?([0-9]{2})分(?: ?[0-9]+秒)?": r"\1:\2",
    r"(?:오전|午前|上午) ?([0-9:]+)": r" \1 am",
    r"(?:오후|午後|下午) ?([0-9:]+)": r" \1 pm",
}
_RESPELLED = re.compile("|".join(_RESPELLINGS))
_DOT_NET = re.compile(r"/date\((-?[0-9]+)(?:[+-][0-9]{4})?\)/")
_PARTS = re.compile(r"[0-9]+|[^\s0-9,./'-]+")
_NUMERIC = re.compile(r"([0-9]+)([./-]) ?([0-9]+)\2 ?([0-9]+)")
_COMBINING = re.compile("[\u0300-\u036f]")


class Readings(NamedTuple):
    """A text's time under each order of day and month; None where that gives no date."""

    day_first: float | None
    month_first: float | None
    mark: str = ""  # between day and month, if their order must be known

    def by(self, order: DateOrder | None) -> float | None:
        """Return the time in this order, or None if the text does not fit or is ambiguous."""
        if order:
            return self.day_first if order == "dmy" else self.month_first
        if self.day_first is None:
            return self.month_first
        # Dates written with points put the day first.
        is_plain = self.month_first in (None, self.day_first) or self.mark == "."
        return self.day_first if is_plain else None


NO_DATE = Readings(None, None)


def iso_seconds(text: str) -> float | None:
    """Parse ISO 8601, the commonest spelling by far."""
    if not (text[4:8:3] == "--" or _ISO.match(text)):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return (moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)).total_seconds()


def read_date(text: str) -> Readings:
    """Parse a `tidy` text as a date. Without a zone or an offset, its time is taken as UTC."""
    if not 6 <= len(text) <= LONGEST_DATE:
        return NO_DATE
    if (seconds := iso_seconds(text)) is not None:
        return Readings(seconds, seconds)
    text = text.lower()
    if not text.isascii():
        text = unicodedata.normalize("NFC", _COMBINING.sub("", unicodedata.normalize("NFD", text)))
    if dot_net := _DOT_NET.fullmatch(text):
        return Readings(int(dot_net[1]) / 1e3, int(dot_net[1]) / 1e3)
    if _RESPELLED.search(text):
        for pattern, usual in _RESPELLINGS.items():
            text = re.sub(pattern, usual, text)
    time = 0.0
    if clock := _CLOCK.search(text):
        if (seconds_or_none := _seconds_of(clock)) is None:
            return NO_DATE
        time, text = seconds_or_none, f"{text[: clock.start()].rstrip(':_')} {text[clock.end() :]}"
    *days, mark = _read_day(text)
    day_first, month_first = (day + time if isinstance(day, float) else None for day in days)
    return Readings(day_first, month_first, mark)


def within_range(read: Callable[..., Any], number: int) -> Any:
    """A date or a time that Python cannot hold, such as PostgreSQL's infinity, is missing."""
    try:
        return read(number)
    except (ValueError, OverflowError):
        return None


def seconds_from_number(number: float, early: bool = False) -> float:
    """Convert a numeric date to Unix seconds, telling its unit from its size."""
    if (1 if early else 10_000) <= number < 100_000:
        return round((number - SPREADSHEET_1970) * DAY)
    is_compact = 19e6 < number < 22e6 or 19e10 < number < 22e10 or 19e12 < number < 22e12
    if is_compact and number % 1 == 0:
        digits = f"{number:.0f}".ljust(14, "0")
        if (seconds := iso_seconds(f"{digits[:8]}T{digits[8:]}")) is not None:
            return seconds
    for unit in 1, 1e3, 1e6:
        seconds = number / unit
        # Near 1970, a time in a finer unit looks like one that is centuries away.
        is_finer = early and not _EARLIEST - 2 * YEAR < seconds < _LATEST and seconds != _YEAR_1
        if -LARGEST_SECONDS < seconds < LARGEST_SECONDS and not is_finer:
            return seconds
    return number / 1e9


def is_placeholder(seconds: float) -> bool:
    """Whether it stands for no date, like 9999-12-31, 0001-01-01 or a spreadsheet's first day."""
    return not _EARLIEST < seconds < _LATEST or -2 * DAY <= seconds - _YEAR_1900 <= 0


def _seconds_of(clock: re.Match[str]) -> float | None:
    digits = clock["clock"] or clock["hour"] or clock["dotted"].replace(".", ":")
    fraction = (clock["fraction"] or "").replace(",", ".")
    seconds = clock_seconds(digits + fraction + (clock["half"] or ""))
    offset = 3600 * _ZONE_HOURS.get(clock["zone"], 0)
    if clock["sign"]:
        offset = int(clock["sign"] + "60") * (60 * int(clock["hours"]) + int(clock["minutes"] or 0))
    return None if seconds is None else seconds - offset


def _read_day(text: str) -> Readings:
    parts = [part for part in _PARTS.findall(text) if part not in _FILLERS]
    numbers = [part for part in parts if part.isascii() and part.isdigit()]
    words = [part for part in parts if part not in numbers]
    lengths = [len(number) for number in numbers]
    day = None
    if len(words) == 1 and (month := _MONTHS.get(words[0])):
        if lengths == [4]:
            day = _midnight(numbers[0], month, 1)
        elif len(numbers) == 2:
            year, of_month = numbers if lengths[0] == 4 else numbers[::-1]
            day = _midnight(year, month, of_month)
    elif words:
        pass
    elif lengths == [4, 2] and not re.search(r"[0-9][ .,][0-9]", text):
        day = _midnight(numbers[0], numbers[1], 1)
    elif lengths == [2, 4] and "/" in text:
        day = _midnight(numbers[1], numbers[0], 1)
    elif len(numbers) == 3 and lengths[0] == 4:
        day = _midnight(*numbers)
    elif len(numbers) == 3 and (numeric := _NUMERIC.search(text)):
        return _read_either_order(*numeric.groups())
    return Readings(day, day)


def _read_either_order(first: str, mark: str, second: str, year: str) -> Readings:
    day_first, month_first = _midnight(year, second, first), _midnight(year, first, second)
    is_version = mark == "." and len(first + second + year) < 6  # such as 1.2.10
    if is_version or (day_first is None and month_first is None):
        return NO_DATE
    return Readings(day_first, month_first, mark)


def _midnight(year: str, month: str | int, day: str | int) -> float | None:
    if len(year) not in (2, 4) or max(len(str(month)), len(str(day))) > 2:
        return None
    whole = int(year) + (len(year) == 2) * (2000 if int(year) < CENTURY_PIVOT else 1900)
    try:
        return datetime(whole, int(month), int(day), tzinfo=UTC).timestamp()
    except ValueError:
        return None
