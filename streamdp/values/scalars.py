"""Reads one value as a number, a canonical text, or missing. docs/model.md gives the rules."""

import math
import re
import unicodedata
import zlib
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

Scalar = str | int | float | bool | None

MISSING_MARKERS = frozenset(
    {"", "?", "-", ".", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n"}
    | {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
)
# The markers that may also be ordinary values, as NA is for Namibia.
MARKER_WORDS = frozenset({"na", "n/a", "none"})
# Other ways to write true and false. They count only in a field that is known to hold such values.
TRUTH_WORDS = dict.fromkeys(("yes", "y", "t", "on", "ja", "oui", "si", "sí", "sim"), 1)
TRUTH_WORDS |= dict.fromkeys(("no", "n", "f", "off", "nein", "non", "não"), 0)
# What word processors and East Asian keyboards put in place of ASCII.
_LOOKALIKES = str.maketrans("\u00a0\u2009\u202f\u3000‘’“”–—−", "    ''\"\"---") | {
    code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)
}
# Normalising a run of combining marks takes quadratic time, so a long text goes in pieces.
_LONGEST_WHOLE, _PIECE = 2048, re.compile(r".{1,256}(?=[ -~]|$)|.{1,256}", re.DOTALL)
_TRUTH_VALUES = {"true": "1", "false": "0"}
SPECIAL_WORDS = MISSING_MARKERS.union(_TRUTH_VALUES)
_LONGEST_SPECIAL = max(map(len, SPECIAL_WORDS))
# The exponent is short so that a hexadecimal id such as 12e45678 stays text.
NUMERAL = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]{1,3})?")
PADDED = re.compile(r"-?0[0-9]+")
# What float() takes, but for 1_000 and the digits of other scripts.
_is_float = re.compile(
    r"[+-]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?|(?ai:inf|infinity|nan))"
).fullmatch
_WORD_NUMBERS = dict.fromkeys(MISSING_MARKERS, math.nan) | {"true": 1.0, "false": 0.0}
_LONGEST_INTEGER_BITS = 14_000  # Python refuses to print much longer ones
# From here on, one float stands for several whole numbers.
EXACT_IN_FLOAT, _EXACT_IN_FLOAT32 = 2**53, 2**24
_PRINTED_FLOAT = re.compile(r"[+-]?[0-9]++\.([0-9]++)(?:[eE]\+?([0-9]{1,3}))?")


def to_scalar(value: Any) -> Scalar:
    """Convert any object to a built-in scalar, or to None (missing) if that fails."""
    if value is None or type(value) in (str, float, int, bool):
        return value  # type: ignore[no-any-return]
    try:
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, bytes | bytearray):
            return value.decode(errors="backslashreplace")
        if isinstance(value, Decimal | np.datetime64 | np.timedelta64 | np.complexfloating):
            return str(value)
        if isinstance(value, int | np.integer):
            return int(value)
        return float(value) if hasattr(value, "__float__") else str(value)
    except MemoryError:
        raise
    except Exception:
        return None


def tidy(text: str) -> str:
    """Return the text trimmed, in NFC, and with ASCII in place of its lookalikes."""
    if not text.isascii():
        valid = text.encode(errors="replace").decode()
        pieces = _PIECE.findall(valid) if len(valid) > _LONGEST_WHOLE else [valid]
        text = "".join([unicodedata.normalize("NFC", p) for p in pieces]).translate(_LOOKALIKES)
    return text.strip()


def to_number(value: object) -> float | None:
    """Return the value as a number: NaN if it is missing, None if it is text."""
    if type(value) is float:
        return value
    if type(value) is str and value.replace(".", "", 1).isdigit() and value.isascii():
        return float(value)
    scalar = value if type(value) is str else to_scalar(value)
    if isinstance(scalar, str):
        text = scalar.strip() if scalar.isascii() else tidy(scalar)
        return float(text) if _is_float(text) else _WORD_NUMBERS.get(text.lower())
    if scalar is None:
        return math.nan
    try:
        return float(scalar)
    except OverflowError:
        return math.inf if scalar > 0 else -math.inf


def canonical_text(value: object) -> str | None:
    """Return the one spelling of a label, a category or a person's key, or None if missing."""
    if type(value) is str and value.isascii():  # most texts are their own spelling
        text = value.strip()
        is_special = len(text) <= _LONGEST_SPECIAL and text.lower() in SPECIAL_WORDS
        if not is_special and (text >= ":" or not NUMERAL.fullmatch(text)):
            return text
    text = _canonical(value)
    return None if text.lower() in MISSING_MARKERS else text


def event_key(value: object) -> str | None:
    """Return an event id's text. "3.1" and "3.10" differ, as they may be partition.offset."""
    text = canonical_text(value)
    return tidy(value) if text and "." in text and type(value) is str else text


def may_have_lost_digits(value: object) -> bool:
    """Whether it may be a whole number that was rounded, as a float or as 1.23457E+18."""
    if isinstance(value, str):
        if "." not in value or not (printed := _PRINTED_FLOAT.fullmatch(value.strip())):
            return False
        decimals, exponent = printed.groups("0")
        return int(exponent) > len(decimals) or abs(float(printed[0])) >= EXACT_IN_FLOAT
    if isinstance(value, np.float32):
        return abs(float(value)) >= _EXACT_IN_FLOAT32
    return isinstance(value, float) and abs(value) >= EXACT_IN_FLOAT


def category_code(value: object) -> float:
    """Return the CRC-32 of the canonical text, or NaN if the value is missing."""
    text = canonical_text(value)
    return math.nan if text is None else float(zlib.crc32(text.encode()))


def match_key(value: object) -> str:
    """Return the key that matches a declared class or category. Missing markers are kept."""
    return _canonical(value).lower()


def padded_key(value: object) -> str:
    """Like `match_key`, but 0389 keeps its zero."""
    text = tidy(value) if isinstance(value, str) else ""
    return text if PADDED.fullmatch(text) else match_key(value)


def name_key(name: str) -> str:
    """Return the key by which a field's name matches when no name is spelled exactly alike."""
    return " ".join(tidy(name).casefold().replace("_", " ").replace("-", " ").split())


def listed_indices(values: Sequence[str]) -> dict[str, int]:
    """Map each value's match key to its index. A final full stop may be added or left out."""
    exact = {match_key(value): index for index, value in reversed(list(enumerate(values)))}
    stopped = {f"{key}.": index for key, index in exact.items() if key}
    unstopped = {key[:-1]: index for key, index in exact.items() if key[1:].endswith(".")}
    return stopped | unstopped | exact


def class_indices(classes: Sequence[str] | None) -> dict[str, int]:
    """Map match keys to classes, including other spellings that can only mean one class."""
    if classes is None:
        return class_indices(("0", "1")) | {"-1": 0}
    indices = listed_indices(classes)
    positive = indices.get("1", indices.get("yes"))
    negative = indices.get("0", indices.get("no"))
    if len(classes) != 2 or positive is None or negative is None:
        return indices
    truths = listed_indices(("0", "1", "no", "yes"))
    return {key: positive if index % 2 else negative for key, index in truths.items()} | indices


def _canonical(value: object) -> str:
    scalar = to_scalar(value)
    if isinstance(scalar, str):
        return _canonical_string(tidy(scalar))
    if scalar is None or scalar != scalar:
        return ""
    if isinstance(scalar, float) and not scalar.is_integer():
        return _canonical_string(repr(scalar))
    whole = int(scalar)
    return str(whole) if whole.bit_length() <= _LONGEST_INTEGER_BITS else hex(whole)


def _canonical_string(text: str) -> str:
    if not NUMERAL.fullmatch(text):
        return _TRUTH_VALUES.get(text.lower(), text)
    digits = format(Decimal(text), "f")  # exact, so long ids stay apart
    if "." in digits:
        digits = digits.rstrip("0").removesuffix(".")
    return "0" if digits == "-0" else digits
