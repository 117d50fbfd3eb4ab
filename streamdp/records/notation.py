"""Numbers as spreadsheets write them: 1.234,5 or $1,234.50 or (12) or 15%."""

import re
from dataclasses import dataclass

_SPACES = " \u00a0\u202f\u2009"
_CURRENCY = rf"[$€£¥₹][{_SPACES}]?"
_DRESSED = re.compile(
    rf"(?P<sign>[+-]?)(?:{_CURRENCY})?(?P<late_sign>-?)"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,'’]|[{_SPACES}](?=[0-9]))*+)"
    rf"(?P<exponent>[eE][+-]?[0-9]+)?[{_SPACES}]?(?P<unit>[%$€£¥₹]?)"
)
_EITHER_MARK = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_LONGEST_NUMBER = 64


def _digits_pattern(mark: str, groupers: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{groupers}'’{_SPACES}][0-9]{{3}})+"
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

    def _marks_to_try(self, digits: str) -> str:
        return ",." if self.comma_is_usual and "," in digits else ".,"


def _undress(text: str) -> re.Match[str] | None:
    text = text.strip().replace("−", "-")
    if len(text) > _LONGEST_NUMBER:
        return None
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    parts = _DRESSED.fullmatch(text)
    if parts is None or (parts["sign"] and parts["late_sign"]):
        return None
    return None if parts["exponent"] and parts["unit"] else parts
