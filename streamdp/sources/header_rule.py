"""Tells a header from a record. A header is published, so a line in doubt is not one.

Of a line that holds every name which the user gave:

1. It is a header if two of those names are neither numbers nor classes.
2. Otherwise it must hold no number and no class, and lie below no line that looks like a record.
3. It may hold numbers that count up, and the word "no", if most lines below have a class under
   the label's name.
4. The label's name may be a class. If no other name was given, most lines below must have a number
   under one of its words, and at most one of them may repeat such a word.
"""

import enum
import math
from collections.abc import Collection, Sequence

from streamdp.records.cells import name_key
from streamdp.records.notation import Notation
from streamdp.records.values import canonical_text, class_indices, match_key, to_number
from streamdp.settings import InputSettings

LINES_BELOW = 20

_ANY_NOTATION = Notation(decimal=None, comma_is_usual=True)

Cells = Sequence[str]


class Verdict(enum.Enum):
    HEADER = enum.auto()
    MAY_BE_A_RECORD = enum.auto()
    SEE_BELOW = enum.auto()


class HeaderRule:
    def __init__(self, settings: InputSettings, expected: Collection[str]) -> None:
        self._label = settings.label if settings.label in expected else None
        self._classes = class_indices(settings.classes) if self._label else {}
        self._given = {name_key(name) for name in (*expected, *settings.ignore)}
        self._telling_names = sum(not self._is_value(name) for name in expected)
        self._label_is_a_class = bool(self._label and self._is_class(self._label))

    def judge(self, cells: Cells, above: Sequence[Cells]) -> Verdict:
        if self._telling_names > 1:
            return Verdict.HEADER
        values = [c for c in cells if name_key(c) not in self._given and self._is_value(c)]
        numbers = [value for value in values if is_number(value)]
        if (
            (numbers and (self._label_is_a_class or not _count_up(numbers)))
            or any(match_key(value) != "no" for value in values if value not in numbers)
            or any(self._looks_like_a_record(line, cells) for line in above)
        ):
            return Verdict.MAY_BE_A_RECORD
        if self._label and (values or self._rests_on_a_class):
            return Verdict.SEE_BELOW
        return Verdict.HEADER

    def is_borne_out(self, cells: Cells, below: Sequence[Cells]) -> bool:
        """With no line below there is no record either, and so nothing is published."""
        below = [line for line in below if len(line) >= filled(cells)]
        if not self._rests_on_a_class:
            place = list(map(name_key, cells)).index(name_key(self._label or ""))
            labels = [label for line in below for label in line[place : place + 1]]
            return 2 * sum(map(self._is_class, labels)) >= len(below)
        under_words = [
            [(word, cell) for word, cell in zip(cells, line, strict=False) if self._is_word(word)]
            for line in below
        ]
        with_number = sum(any(is_number(cell) for _, cell in line) for line in under_words)
        repeating = sum(any(word == cell for word, cell in line) for line in under_words)
        return 2 * with_number > len(below) and repeating <= 1

    @property
    def _rests_on_a_class(self) -> bool:
        return self._label_is_a_class and not self._telling_names

    def _looks_like_a_record(self, line: Cells, cells: Cells) -> bool:
        """A title such as "Patients, 2024" has two cells as well."""
        wide = len(cells) > 2 or self._label_is_a_class
        alike = len(line) == len(cells) and filled(line) >= filled(cells)
        return wide and alike and any(map(self._is_value, line))

    def _is_class(self, cell: str) -> bool:
        return match_key(cell) in self._classes

    def _is_value(self, cell: str) -> bool:
        return is_number(cell) or self._is_class(cell)

    def _is_word(self, cell: str) -> bool:
        return canonical_text(cell) is not None and not self._is_value(cell)


def filled(cells: Cells) -> int:
    return sum(map(bool, cells))


def is_number(cell: str) -> bool:
    number = to_number(_ANY_NOTATION.plain(cell))
    return number is not None and math.isfinite(number)


def _count_up(numbers: Cells) -> bool:
    """Whether they run like 0, 1, 2 or 2023, 2024, as the names of columns do."""
    if len(numbers) < 2 or not all(cell.isdecimal() and len(cell) <= 4 for cell in numbers):
        return False
    first = int(numbers[0])
    return [int(cell) for cell in numbers] == list(range(first, first + len(numbers)))
