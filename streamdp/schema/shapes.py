"""The shape of a value that is no plain number. Noisy counts of shapes tell a field's kind."""

import enum
import math
import re
from collections.abc import Callable
from functools import partial

import numpy as np

from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.fields.base import Field
from streamdp.values.dates import DAY, NO_DATE, YEAR, read_date
from streamdp.values.notation import Notation, read_number
from streamdp.values.scalars import Scalar, tidy, to_number
from streamdp.values.words import ITEM_END, SEPARATORS

LONGEST_LOOK = 400  # characters
FEWEST_IN_TEXT = 4  # words
MOSTLY_FIGURES = 0.35  # of the characters. Words or tags would hide that the value was not read

_PADDED = re.compile(r"-?0[0-9]+")
_SEPARATORS = re.compile(f"[{SEPARATORS}]")
_FIGURE = re.compile(r"\b[0-9][0-9.,:/-]*")
_WHOLE_NUMBERS = re.compile(rf"""[\[{{'"]*[1-9][0-9]*(?:[ {SEPARATORS}'"]++[0-9]+)*[\]}}'"]*""")
_BRACKETED = re.compile(r"\[.*\]|\{.*\}")


class Shape(enum.IntEnum):
    WORD = 0
    FIGURES = enum.auto()  # such as an id, or an amount in an unknown spelling
    PHRASE = enum.auto()
    TEXT = enum.auto()
    TAGS = enum.auto()
    PADDED = enum.auto()  # a whole number with a leading zero, as a code has
    GROUPED = enum.auto()  # like 1,234
    DECIMAL_COMMA = enum.auto()
    AMOUNT = enum.auto()  # any other number that is more than its digits, such as $12
    DATE = enum.auto()  # which is read in one way under any order of day and month
    DAY_FIRST = enum.auto()
    MONTH_FIRST = enum.auto()
    EITHER_FIRST = enum.auto()
    # The same four, with a time of day.
    TIME = enum.auto()
    DAY_FIRST_TIME = enum.auto()
    MONTH_FIRST_TIME = enum.auto()
    EITHER_FIRST_TIME = enum.auto()


WITH_CLOCK = Shape.TIME - Shape.DATE
# A field's histogram has a bin for each shape, and then these. 0 and −1 may stand for no time.
NUMBER_BIN, ZERO_BIN, TIME_BIN, MISSING_BIN, BINS = range(len(Shape), len(Shape) + 5)
EPOCH_SECONDS = 20.0 * YEAR, 70.0 * YEAR  # 1990 to 2040
COMPACT_DATES = 19.2e6, 20.5e6  # such as 20240131
_TIME_RANGES = np.sort(
    [
        *np.outer(EPOCH_SECONDS, [1, 1e3, 1e6, 1e9]).flat,
        *np.outer(COMPACT_DATES, [1, 1e4, 1e6]).flat,
    ]
)


class ShapeProbe(Field, frozen=True):
    """A pseudo-field whose cell is the value's shape. Discovery reads it, and models do not."""

    commas: bool = False  # a decimal comma is a shape too, and no plain number

    @property
    def skips_numbers(self) -> bool:
        return not self.commas

    def reader(self, notation: Notation | None) -> Callable[[Scalar], float]:
        return partial(shape_of, notation or Notation(), self.commas)


def shape_bins(shapes: Array, numbers: Array) -> Integers:
    """From the cells of a probe, and of a number of the same name."""
    bins = np.where(_TIME_RANGES.searchsorted(numbers) % 2, TIME_BIN, NUMBER_BIN)
    bins[(numbers == 0) | (numbers == -1)] = ZERO_BIN
    bins[numbers != numbers] = MISSING_BIN
    return np.where(shapes == shapes, shapes, bins).astype(np.int64)


def shape_of(notation: Notation, commas: bool, value: Scalar) -> float:
    """Return the value's Shape, or NaN for a plain number or a missing value."""
    if not isinstance(value, str):
        return math.nan
    if value.endswith(ITEM_END):
        return Shape.TAGS
    text = _opening(value)
    if read_number(value, notation) is not None:
        if commas and notation.has_decimal_comma(text):
            return Shape.DECIMAL_COMMA
        if is_padded(text):
            return Shape.PADDED
        return Shape.AMOUNT if to_number(value) is None else math.nan
    if notation.is_ambiguous(text):
        return Shape.GROUPED
    day_first, month_first, mark = readings = read_date(text)
    if readings == NO_DATE:
        return _shape_of_words(text)
    shape = Shape.DATE
    if mark and notation.date_order is None:
        either = Shape.DAY_FIRST if month_first is None else Shape.EITHER_FIRST
        shape = Shape.MONTH_FIRST if day_first is None else either
    return shape + WITH_CLOCK * bool((day_first or month_first or 0) % DAY)


def is_padded(text: str) -> bool:
    return _PADDED.fullmatch(_opening(text)) is not None


def _opening(text: str) -> str:
    return tidy(text.lstrip()[:LONGEST_LOOK])


def _shape_of_words(text: str) -> Shape:
    words, pieces = len(text.split()), len(_SEPARATORS.split(text))
    figures = sum(map(len, _FIGURE.findall(text)))
    if figures > MOSTLY_FIGURES * len(text) and not _WHOLE_NUMBERS.fullmatch(text):
        return Shape.FIGURES if text.strip("0-:./ T") else Shape.WORD
    if _BRACKETED.fullmatch(text) or (pieces > 1 and words <= 2 * pieces):
        return Shape.TAGS
    if words > 1:
        return Shape.TEXT if words >= FEWEST_IN_TEXT else Shape.PHRASE
    return Shape.FIGURES if any(map(str.isdigit, text)) else Shape.WORD
