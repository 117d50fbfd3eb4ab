"""Vectorised fast paths that read the plainest values of many records at once.

scalars.py, words.py and dates.py define what a value means. Each function here gives exactly what
they would, or leaves the value to them, so no record can change how another is read.
"""

import math
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import sub
from typing import Any

import numpy as np

from streamdp.limits import MAX_CHARACTERS, MAX_ITEMS
from streamdp.privacy.matrix import Array, Integers
from streamdp.values.dates import LARGEST_SECONDS
from streamdp.values.scalars import NUMERAL, SPECIAL_WORDS
from streamdp.values.words import ITEM_END, LONG_NUMBER_DIGITS, SEPARATORS, words_of

# Each item's slot, and its code. A slot without an item was not read.
Items = tuple[Integers, Integers]

# Values are joined into one text, with this before and after each.
_END = "\0"
_LONGEST = 1024  # characters in a value
_ALL_WORDS = 1 << 21  # total characters, up to which a few texts may each exceed _LONGEST


def _noncanonical(end: str) -> str:
    """Return a pattern for texts, up to `end`, whose canonical spelling may differ."""
    special = sorted(SPECIAL_WORDS - {""})
    firsts = re.escape("".join({first for word in special for first in word[0] + word[0].upper()}))
    words = "|".join(map(re.escape, special))
    numeral = rf"(?![1-9][0-9]*+{end}){NUMERAL.pattern}"
    return rf"(?=[{firsts}+0-9])(?:{numeral}|(?=[{firsts}])(?i:{words})){end}"


_TAG_ENDS = "".join(filter(str.isascii, SEPARATORS + ITEM_END))
_PLAIN_TAG = (
    rf"(?!{_noncanonical(f'[{_TAG_ENDS} {_END}]')})"
    rf"""[^\s{_END}{_TAG_ENDS}\[\]{{}}()'"]++(?: *+[{_TAG_ENDS}][ {_TAG_ENDS}]*+|(?={_END}))"""
)
_ODD_TEXT = re.compile(_END + _noncanonical(f"(?={_END})"))
_ODD_TAGS = re.compile(rf"{_END}(?!(?:{_PLAIN_TAG})*+{_END})[^{_END}]++")
_PLAIN_TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9:.,+Z-]{2,32})?"
_ALL_PLAIN_TIMES = re.compile(rf"(?:{_END}(?:{_PLAIN_TIME})?)*+")

_MARKS = [bytes([c]) for c in range(128) if len(words_of(f"A{chr(c)}B")) == 3]
_SPACES = bytes(c for c in range(128) if chr(c).isspace())
_SPLIT_WORDS = bytes.maketrans(_SPACES, b" " * len(_SPACES))
_SPLIT_TAGS = bytes.maketrans(_TAG_ENDS.encode(), b" " * len(_TAG_ENDS))
_EPOCHS = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)


def category_codes(values: Sequence[Any], *, barred: str = "", upper: bool = False) -> Array:
    """Return each value's code, or NaN if it was not read, as with a `barred` character."""
    text = _joined(values, barred)
    texts = _ODD_TEXT.sub(_END, text.upper() if upper else text)[1:-1].encode().split(_END.encode())
    codes = np.fromiter(map(zlib.crc32, texts), np.float64, len(texts))
    return np.where(codes > 0, codes, math.nan)  # 0 is the code of the empty text


def word_codes(values: Sequence[Any]) -> Items:
    longest = min(MAX_CHARACTERS, max(_LONGEST, _ALL_WORDS // len(values)))
    plain = _ODD_TEXT.sub(_END, _joined(values, longest=longest))
    text = _with_long_numbers_zeroed(plain.upper().encode())
    for mark in _MARKS:
        text = text.replace(mark, b" %b " % mark)
    return _distinct_codes(text.translate(_SPLIT_WORDS))


def tag_codes(values: Sequence[Any]) -> Items:
    """Return the codes of each value's tags. A value is a text, or a tuple for a list."""
    try:
        texts = [ITEM_END.join(value) if type(value) is tuple else value for value in values]
    except TypeError:
        texts = [None if type(value) is tuple else value for value in values]
    text = _ODD_TAGS.sub(_END, _joined(texts)).upper().encode()
    return _distinct_codes(text.translate(_SPLIT_TAGS))


def seconds_since_1970(values: Sequence[Any]) -> Array:
    """Read ISO texts, or Unix seconds or milliseconds. NaN marks a value that was not read."""
    seconds = np.full(len(values), math.nan)
    with suppress(OverflowError):
        if {int, float}.issuperset(map(type, values)):
            numbers = np.array(values, np.float64)
            seconds = np.where(numbers < LARGEST_SECONDS, numbers, numbers / 1e3)
            # A smaller number may not be Unix time, but digits such as 20240131 or 202401311200.
            seconds[seconds < 3e8] = math.nan
    if _ALL_PLAIN_TIMES.fullmatch(text := _joined(values)):
        texts = text[1:-1].split(_END)
        held = np.fromiter(map(bool, texts), np.bool_, len(texts))
        with suppress(ValueError, TypeError, IndexError):  # no date; mixed zones and none; no text
            moments = list(map(datetime.fromisoformat, filter(None, texts)))
            spans = map(sub, moments, repeat(_EPOCHS[moments[0].tzinfo is None]))
            seconds[held] = np.fromiter(map(timedelta.total_seconds, spans), np.float64)
    # Placeholder dates, and numbers in other units, lie outside these years.
    return np.where((seconds > -2e9) & (seconds < 1e10), seconds, math.nan)


def _joined(values: Sequence[Any], barred: str = "", longest: int = _LONGEST) -> str:
    """Join the trimmed values with _END. Any that is not short ASCII text is left empty."""
    with suppress(TypeError):
        text = _END.join(["", *map(str.strip, values), ""])
        is_plain = text.isascii() and not (barred and barred in text)
        if is_plain and text.count(_END) == len(values) + 1 and max(map(len, values)) <= longest:
            return text
    plain = [
        value.strip()
        if isinstance(value, str)
        and value.isascii()
        and len(value) <= longest
        and not (_END in value or (barred and barred in value))
        else ""
        for value in values
    ]
    return _END.join(["", *plain, ""])


def _with_long_numbers_zeroed(text: bytes) -> bytes:
    characters = np.frombuffer(text, np.uint8).copy()
    is_digit = characters - np.uint8(ord("0")) < 10
    count = max(0, len(text) - LONG_NUMBER_DIGITS + 1)
    shifted = [is_digit[shift : shift + count] for shift in range(LONG_NUMBER_DIGITS)]
    starts = np.flatnonzero(np.logical_and.reduce(shifted))
    characters[starts[:, None] + np.arange(LONG_NUMBER_DIGITS)] = ord("0")
    return characters.tobytes()


def _distinct_codes(spaced: bytes) -> Items:
    """Return the distinct codes of space-separated items, in ascending order within each slot."""
    ends = (np.frombuffer(spaced, np.uint8) == ord(_END)).nonzero()[0]
    spaced = spaced.replace(_END.encode(), b" ")
    is_space = np.frombuffer(spaced, np.uint8) == ord(" ")
    starts = (is_space[:-1] > is_space[1:]).nonzero()[0]
    firsts = starts.searchsorted(ends)
    counts = firsts[1:] - firsts[:-1]
    keys = (np.arange(len(counts)) << 32).repeat(counts)
    keys |= np.fromiter(map(zlib.crc32, spaced.split()), np.int64, len(keys))
    if counts.max() > MAX_ITEMS:  # words.py decides which of them to keep
        keys = keys[(counts <= MAX_ITEMS).repeat(counts)]
    keys.sort()
    keys = np.concatenate([keys[:1], keys[1:][keys[1:] > keys[:-1]]])
    return keys >> 32, keys & 0xFFFFFFFF
