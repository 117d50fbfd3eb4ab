"""Parses numbers as people write them: 1.234,5 or $1,234.50 or (12) or 15% or 72 kg."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from streamdp.settings import DateOrder, InputSettings
from streamdp.values.scalars import TRUTH_WORDS, Scalar, match_key, tidy, to_number
from streamdp.values.units import (
    COMMA_CURRENCIES,
    CURRENCY,
    MONEY_MULTIPLES,
    MULTIPLES,
    POINT_CURRENCIES,
    PREFIXED_UNIT,
    UNIT,
    clock_seconds,
)

_EITHER_MARK = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
LONGEST_NUMBER = 64
POINT_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
# Rejects most texts quickly. Before a number's first digit stand at most a currency and some marks,
# or the P of a duration: never a longer word, nor any other single letter as in an id. Nor does a
# hyphen join two of its digits.
_MAY_BE_NUMBER = re.compile(
    r"(?![a-z]{4}|[A-OQ-Za-z][0-9]|[^-]*+(?<=[0-9])-[0-9])[^0-9]{0,16}+[0-9]"
)


def _formatted_pattern(currency: str, multiple: str, unit: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?P<sign>[+-]?)(?:(?P<currency>{currency}) ?)?(?P<late_sign>-?)"
        r"(?P<digits>[.,]?[0-9](?:[0-9.,']| (?=[0-9]))*+)"
        rf"(?P<exponent>[eE][+-]?[0-9]+)?(?P<multiple>{multiple})?(?P<unit>{unit})?"
    )


def _digits_pattern(mark: str, groupers: str, lakhs: str = "") -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{groupers}' ][0-9]{{3}})+{lakhs}"
    return re.compile(rf"({grouped}|[0-9]*)(?:[{mark}]([0-9]*))?")


_MULTIPLE = f"{'|'.join(MULTIPLES)}|(?(currency)(?:{'|'.join(MONEY_MULTIPLES)})|(?!))"
_POWERS = MULTIPLES | MONEY_MULTIPLES
_NO_CENTS = re.compile(r"(?<=[0-9])[.,]-+")  # as in CHF 20.-
# Keyed by `Notation.units`.
_FORMATTED = {
    False: _formatted_pattern("[$€£¥₹]", "", " ?[%$€£¥₹]| "),
    True: _formatted_pattern(CURRENCY, _MULTIPLE, UNIT),
}
_DIGITS = {False: {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}}
_DIGITS[True] = _DIGITS[False] | {
    ".": _digits_pattern(".", ",", r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")
}
_CURRENCY_OUTSIDE = re.compile(rf"({CURRENCY}) ?\((.*)\)")


@dataclass(frozen=True)
class Notation:
    """How numbers are written. Set by the settings, model and header, never by a record."""

    decimal: str | None = None  # as declared
    comma_is_usual: bool = False  # true of semicolon files
    units: bool = False  # model format 2 also reads units, more currencies, and clock times
    date_order: DateOrder | None = None  # as declared
    # The rest are one field's own: see NumberField.
    field_decimal: str | None = None
    points_group: bool = False
    whole_units: bool = False
    truth_words: bool = False

    @property
    def writes_decimal_comma(self) -> bool:
        return self.decimal == "," or (self.decimal is None and self.comma_is_usual)

    @cached_property
    def has_decimal_point(self) -> bool:
        """Whether a text such as 45.000 may be parsed as a plain float."""
        return self.decimal == "." or not (self.decimal or self.points_group)

    @cached_property
    def without_units(self) -> "Notation":
        """This notation for classes and categories, where 1 kg and 1 g must stay apart."""
        return replace(self, units=False)

    def plain(self, text: str) -> str:
        """Rewrite a number in plain notation. Other or ambiguous text is returned unchanged."""
        parts = self._parse(text)
        if parts is None:
            return text
        for mark in self.decimal or self._marks_to_try(parts):
            if digits := _DIGITS[self.units][mark].fullmatch(parts["digits"]):
                sign = "-" if "-" in parts["sign"] + parts["late_sign"] else ""
                power = _POWERS.get(parts["multiple"], 0) - 2 * ("%" in (parts["unit"] or ""))
                exponent = parts["exponent"] or (f"e{power}" if power else "")
                return f"{sign}{re.sub('[^0-9]', '', digits[1])}.{digits[2] or 0}{exponent}"
        return text

    def unit(self, text: str) -> str | None:
        """Return the currency or unit that is dropped when the text is read as a number."""
        parts = self._parse(text)
        return None if parts is None else parts["currency"] or (parts["unit"] or "").strip() or None

    def digits(self, text: str) -> str:
        """Return an amount's digits with the marks between them, or nothing if it is no amount."""
        parts = self._parse(text)
        return "" if parts is None else parts["digits"]

    def has_prefixed_unit(self, text: str) -> bool:
        """Whether it is like 72 kg, whose k is a thousand without the space and `whole_units`."""
        joined, count = PREFIXED_UNIT.subn(r"\1", text)
        parts = _FORMATTED[self.units].fullmatch(joined) if count else None
        return bool(parts and parts["multiple"] and not parts["currency"])

    def is_ambiguous(self, text: str) -> bool:
        """Whether it is like 1,234, which may be about one or about a thousand."""
        if self.decimal or "," not in text:
            return False
        parts = self._parse(text)
        return parts is not None and not self._marks_to_try(parts)

    def has_decimal_comma(self, text: str) -> bool:
        return self._possible_marks(text) == ","

    def settle(self, cells: list[str], places: Sequence[int]) -> None:
        """Rewrite 1.234 or 1,234 at `places` if the record's other numbers show the mark."""
        if self.decimal or "," not in (text := "".join([cells[place] for place in places])):
            return
        if "." not in text and self.comma_is_usual:
            return
        readings = {place: self._possible_marks(cells[place]) for place in places}
        shown = {marks for marks in readings.values() if len(marks) == 1}
        if len(shown) == 1:
            settled = replace(self, decimal=shown.pop())
            for place, marks in readings.items():
                if len(marks) == 2:
                    cells[place] = settled.plain(cells[place])

    def _marks_to_try(self, parts: re.Match[str]) -> str:
        if "," not in parts["digits"]:
            groups = (parts["unit"] or "").strip() in COMMA_CURRENCIES or parts["currency"] == "Rp"
            return ",." if self.points_group or (self.units and groups) else ".,"
        if self.units and parts["currency"] in POINT_CURRENCIES:
            return ".,"
        if self.comma_is_usual:
            return ",."
        return self.field_decimal or "" if _EITHER_MARK.fullmatch(parts["digits"]) else ".,"

    def _possible_marks(self, text: str) -> str:
        """Return the decimal marks under which the text is a number; empty if it has neither."""
        parts = self._parse(text) if "," in text or "." in text else None
        patterns = _DIGITS[self.units].items()
        return "".join(mark for mark, each in patterns if parts and each.fullmatch(parts["digits"]))

    def _parse(self, text: str) -> re.Match[str] | None:
        text = tidy(text)
        if len(text) > LONGEST_NUMBER:
            return None
        if self.units and "-" in text:
            text = _NO_CENTS.sub("", text)
        if text.endswith(")"):
            if text.startswith("("):
                text = "-" + text[1:-1]
            elif self.units and (outside := _CURRENCY_OUTSIDE.fullmatch(text)):
                text = "-" + outside[1] + outside[2]
        elif text.endswith("-"):
            text = "-" + text[:-1]
        parts = _FORMATTED[self.units].fullmatch(text)
        if self.whole_units and parts and parts["multiple"] and not parts["currency"]:
            parts = _FORMATTED[self.units].fullmatch(PREFIXED_UNIT.sub(r" \1", text))
        if parts is None or (parts["sign"] and parts["late_sign"]):
            return None
        unit = (parts["unit"] or "").strip()
        scaled = parts["multiple"] or (unit == "%" if self.units else unit)
        return None if parts["exponent"] and scaled else parts


def notation_for(reading: int, settings: InputSettings | None = None) -> Notation | None:
    """Return the notation for a model that reads by the rules of format `reading`; None for 1."""
    settings = settings or InputSettings()
    return Notation(settings.decimal, False, True, settings.date_order) if reading > 1 else None


def read_number(value: Scalar, notation: Notation | None) -> float | None:
    """Return the value as a number: NaN if it is missing, None if it is text."""
    number = to_number(value)
    if notation is None or not isinstance(value, str):
        return number
    if number is not None and ("." not in value or notation.has_decimal_point):
        return number
    text = tidy(value)
    if number is not None and (text == "." or not (notation.decimal or POINT_GROUPED.match(text))):
        return number
    if len(text) > LONGEST_NUMBER or not _MAY_BE_NUMBER.match(text):
        return TRUTH_WORDS.get(text.lower()) if notation.truth_words else None
    if (plain := notation.plain(value)) != value:
        return to_number(plain)
    return clock_seconds(text) if notation.units else None


def look_up(
    indices: Mapping[str, float], default: float, notation: Notation | None, value: Scalar
) -> float:
    key = match_key(value)
    if key not in indices and notation and isinstance(value, str):
        key = match_key(notation.without_units.plain(value))
    return indices.get(key, default)
