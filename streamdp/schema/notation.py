"""Numbers as spreadsheets write them: 1.234,5 or $1,234.50 or (12) or 15%."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamdp.schema.values import Scalar, match_key, tidy, to_number

_DRESSED = re.compile(
    r"(?P<sign>[+-]?)(?:[$€£¥₹] ?)?(?P<late_sign>-?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,']| (?=[0-9]))*+)"
    r"(?P<exponent>[eE][+-]?[0-9]+)? ?(?P<unit>[%$€£¥₹]?)"
)
_EITHER_MARK = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
LONGEST_NUMBER = 64


def _digits_pattern(mark: str, groupers: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{groupers}' ][0-9]{{3}})+"
    return re.compile(rf"({grouped}|[0-9]*)(?:[{mark}]([0-9]*))?")


_DIGITS = {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}


@dataclass(frozen=True)
class Notation:
    """Decided from the settings and the header, never from a record."""

    decimal: str | None  # as declared
    comma_is_usual: bool  # true of semicolon files

    @property
    def writes_decimal_comma(self) -> bool:
        return self.decimal == "," or (self.decimal is None and self.comma_is_usual)

    def plain(self, text: str) -> str:
        """The number in plain notation. Anything else, or anything ambiguous, is unchanged."""
        parts = _undress(text)
        if parts is None or self.is_ambiguous(text):
            return text
        for mark in self.decimal or self._marks_to_try(parts["digits"]):
            if digits := _DIGITS[mark].fullmatch(parts["digits"]):
                sign = "-" if "-" in parts["sign"] + parts["late_sign"] else ""
                exponent = parts["exponent"] or ("e-2" if parts["unit"] == "%" else "")
                return f"{sign}{re.sub('[^0-9]', '', digits[1])}.{digits[2] or 0}{exponent}"
        return text

    def is_ambiguous(self, text: str) -> bool:
        """Whether it is like 1,234, which may be about one or about a thousand."""
        if self.decimal or self.comma_is_usual or "," not in text:
            return False
        parts = _undress(text)
        return parts is not None and _EITHER_MARK.fullmatch(parts["digits"]) is not None

    def settle(self, cells: list[str], places: Sequence[int]) -> None:
        """Rewrites 1.234 or 1,234 at `places` if the record's other numbers show the mark."""
        if self.decimal or "," not in (text := "".join([cells[place] for place in places])):
            return
        if "." not in text and self.comma_is_usual:
            return
        readings = {place: _possible_marks(cells[place]) for place in places}
        shown = {marks for marks in readings.values() if len(marks) == 1}
        if len(shown) == 1:
            settled = Notation(shown.pop(), self.comma_is_usual)
            for place, marks in readings.items():
                if len(marks) == 2:
                    cells[place] = settled.plain(cells[place])

    def _marks_to_try(self, digits: str) -> str:
        return ",." if self.comma_is_usual and "," in digits else ".,"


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


def look_up(
    indices: Mapping[str, float], default: float, notation: Notation | None, value: Scalar
) -> float:
    key = match_key(value)
    if key not in indices and notation and isinstance(value, str):
        key = match_key(notation.plain(value))
    return indices.get(key, default)


def _possible_marks(text: str) -> str:
    """The decimal marks under which the text is a number; empty if it holds neither."""
    parts = _undress(text) if "," in text or "." in text else None
    return "".join(mark for mark in _DIGITS if parts and _DIGITS[mark].fullmatch(parts["digits"]))


def _undress(text: str) -> re.Match[str] | None:
    text = tidy(text)
    if len(text) > LONGEST_NUMBER:
        return None
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    parts = _DRESSED.fullmatch(text)
    if parts is None or (parts["sign"] and parts["late_sign"]):
        return None
    return None if parts["exponent"] and parts["unit"] else parts
