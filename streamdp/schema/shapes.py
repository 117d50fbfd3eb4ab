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
from streamdp.values.notation import POINT_GROUPED, Notation, read_number
from streamdp.values.scalars import MARKER_WORDS, PADDED, TRUTH_WORDS, Scalar, tidy, to_number
from streamdp.values.words import ITEM_END, SEPARATORS, UNSPACED

LONGEST_LOOK = 400  # characters
FEWEST_IN_TEXT = 4  # words
LONGEST_UNSPACED_WORD = 3  # characters
MOSTLY_FIGURES = 0.35  # of the characters. Words or tags would hide that the value was not read

_SEPARATORS = re.compile(f"[{SEPARATORS}]")
_FIGURE = re.compile(r"\b[0-9][0-9.,:/-]*")
_WHOLE_NUMBERS = re.compile(rf"""[\[{{'"]*[1-9][0-9]*(?:[ {SEPARATORS}'"]++[0-9]+)*[\]}}'"]*""")
# Words and most ids, for which the many patterns of a date are not worth trying.
_is_no_date = re.compile(r"(?![0-9]{4}-|[0-9]{8}[T ])(?:[^0-9]*+$|[^.,(]*?[0-9]{5})").match
_SENTENCE_END = re.compile("[。!?]")
_OPENS_JSON = re.compile(r"""(?:\[\s*)?\{\s*(["']).*?\1\s*:|\[[-0-9,\s]*[0-9]\.[0-9]""")
_BRACKETED = re.compile(r"\[.*\]|\{.*\}")


class Shape(enum.IntEnum):
    WORD = 0
    FIGURES = enum.auto()  # such as an id, or an amount in an unknown spelling
    PHRASE = enum.auto()
    TEXT = enum.auto()
    TAGS = enum.auto()
    JSON = enum.auto()  # an object, or a list of objects or of fractions
    PADDED = enum.auto()  # a whole number with a leading zero, as a code has
    GROUPED = enum.auto()  # like 1,234
    DECIMAL_COMMA = enum.auto()
    AMOUNT = enum.auto()  # any other number that is more than its digits, such as $12
    PREFIXED = enum.auto()  # an amount such as 72 kg, whose k could be a thousand
    # Where the comma is the usual decimal mark: a number like 45.000, and another with a point.
    POINT_GROUPED = enum.auto()
    POINT = enum.auto()
    UNSPACED = enum.auto()  # a phrase or more, in a script without spaces
    NA = enum.auto()
    NONE = enum.auto()
    # Words for true and false. T and F are apart, since a field may hold Y, N and T.
    YES = enum.auto()
    NO = enum.auto()
    T = enum.auto()
    F = enum.auto()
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
NUMBER_BIN, ZERO_BIN, ONE_BIN, TIME_BIN, MISSING_BIN, BINS = range(len(Shape), len(Shape) + 6)
EPOCH_SECONDS = 20.0 * YEAR, 70.0 * YEAR  # 1990 to 2040
COMPACT_DATES = 19.2e6, 20.5e6  # such as 20240131
_TIME_RANGES = np.sort(
    [
        *np.outer(EPOCH_SECONDS, [1, 1e3, 1e6, 1e9]).flat,
        *np.outer(COMPACT_DATES, [1, 1e4, 1e6]).flat,
    ]
)
_OF_WORD = {word: Shape.YES if truth else Shape.NO for word, truth in TRUTH_WORDS.items()}
_OF_WORD |= dict.fromkeys(MARKER_WORDS, Shape.NA) | {"none": Shape.NONE, "t": Shape.T, "f": Shape.F}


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
    bins[numbers == 1] = ONE_BIN
    bins[numbers != numbers] = MISSING_BIN
    return np.where(shapes == shapes, shapes, bins).astype(np.int64)


def shape_of(notation: Notation, commas: bool, value: Scalar) -> float:
    """Return the value's Shape, or NaN for a plain number or a missing value."""
    if not isinstance(value, str):
        return math.nan
    if value.endswith(ITEM_END):
        return Shape.TAGS
    text = _opening(value)
    if _OPENS_JSON.match(text):
        return Shape.JSON
    if word := _OF_WORD.get(text.lower()):
        return word
    if (number := read_number(value, notation)) is not None:
        if commas and notation.has_decimal_comma(text):
            return Shape.DECIMAL_COMMA
        return _shape_of_number(notation, text, number)
    if notation.is_ambiguous(text):
        return Shape.GROUPED
    day_first, month_first, mark = readings = NO_DATE if _is_no_date(text) else read_date(text)
    if readings == NO_DATE:
        return _shape_of_words(text)
    shape = Shape.DATE
    if mark and notation.date_order is None:
        either = Shape.DAY_FIRST if month_first is None else Shape.EITHER_FIRST
        shape = Shape.MONTH_FIRST if day_first is None else either
    return shape + WITH_CLOCK * bool((day_first or month_first or 0) % DAY)


def _shape_of_number(notation: Notation, text: str, number: float) -> float:
    if notation.comma_is_usual and not notation.decimal and "." in text and "," not in text:
        if POINT_GROUPED.fullmatch(notation.digits(text)):
            return Shape.POINT_GROUPED
        if number % 1 > 0 and to_number(text) is not None:
            return Shape.POINT
    if to_number(text) is None:
        return Shape.PREFIXED if notation.has_prefixed_unit(text) else Shape.AMOUNT
    return Shape.PADDED if PADDED.fullmatch(text) else math.nan


def is_padded(text: str) -> bool:
    return PADDED.fullmatch(_opening(text)) is not None


def _opening(text: str) -> str:
    return tidy(text.lstrip()[:LONGEST_LOOK])


def _is_unspaced(text: str) -> bool:
    """Whether it has more of such a script than a word, or than each of some tags would."""
    letters = sum(map(len, UNSPACED.findall(text)))
    tags = 1 if _SENTENCE_END.search(text) else len(_SEPARATORS.split(text))
    return letters > LONGEST_UNSPACED_WORD * tags


def _shape_of_words(text: str) -> Shape:
    words, pieces = len(text.split()), len(_SEPARATORS.split(text))
    figures = sum(map(len, _FIGURE.findall(text)))
    if figures > MOSTLY_FIGURES * len(text) and not _WHOLE_NUMBERS.fullmatch(text):
        return Shape.FIGURES if text.strip("0-:./ T") else Shape.WORD
    if not text.isascii() and _is_unspaced(text):
        return Shape.UNSPACED
    if _BRACKETED.fullmatch(text) or (pieces > 1 and words <= 2 * pieces):
        return Shape.TAGS
    if words > 1:
        return Shape.TEXT if words >= FEWEST_IN_TEXT else Shape.PHRASE
    return Shape.FIGURES if any(map(str.isdigit, text)) else Shape.WORD
