"""Tells a header from a record. A header is published, so a line in doubt is not one.

A word is neither a number nor a class, and a row is a line with two filled cells or more. Of a line
that holds every name which the user gave:

1. It is a header if two of those names are words.
2. Otherwise its other cells must hold no class and no number, apart from "no" and numbers that
   count up. It must not lie below a record: a row of over two cells, as wide and as full, that
   holds a number or a class.
3. It is in doubt if it holds such a "no" or such numbers, if it lies below a row as wide, or if
   another delimiter would cast doubt on it. Half the labels below it must then be classes.
4. If the label's name is a class, it may hold no number, and no row above it a class. If no given
   name is a word, it is in doubt, and also most lines below must have a number under one of its
   words, while at most one repeats such a word.
"""

import enum
import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from streamdp.settings import InputSettings
from streamdp.values.names import name_key
from streamdp.values.notation import Notation
from streamdp.values.scalars import canonical_text, class_indices, match_key, to_number

LINES_BELOW = 20

_ANY_NOTATION = Notation(decimal=None, comma_is_usual=True)

Cells = Sequence[str]


class Split(NamedTuple):
    """A line and those above it, cut at one delimiter."""

    cells: Cells
    above: Sequence[Cells]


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

    def judge(self, own: Split, others: Iterable[Split]) -> Verdict:
        """`others` has the same lines, cut at each of the other delimiters."""
        if self._telling_names > 1:
            return Verdict.HEADER
        if (verdict := self._judge_split(own)) is not Verdict.HEADER or not self._label:
            return verdict
        doubts = (self._judge_split(s) is not Verdict.HEADER for s in others if len(s.cells) > 1)
        return Verdict.SEE_BELOW if self._rests_on_a_class or any(doubts) else Verdict.HEADER

    def is_borne_out(self, cells: Cells, below: Sequence[Cells]) -> bool:
        """A line that is too narrow speaks against the header. A missing label is not counted."""
        if not below:  # then there is no record either, and so nothing is published
            return not self._rests_on_a_class
        wide = [line for line in below if len(line) >= filled(cells)]
        place = list(map(name_key, cells)).index(name_key(self._label or ""))
        labels = [label for line in wide for label in line[place : place + 1]]
        missing = sum(not self._is_class(x) and canonical_text(x) is None for x in labels)
        if 2 * sum(map(self._is_class, labels)) < max(1, len(below) - missing):
            return False
        if not self._rests_on_a_class:
            return True
        under_words = [
            [(word, cell) for word, cell in zip(cells, line, strict=False) if self._is_word(word)]
            for line in wide
        ]
        with_number = sum(any(is_number(cell) for _, cell in line) for line in under_words)
        repeating = sum(any(word == cell for word, cell in line) for line in under_words)
        return 2 * with_number > len(below) and repeating <= 1

    def _judge_split(self, split: Split) -> Verdict:
        cells = split.cells
        values = [c for c in cells if name_key(c) not in self._given and self._is_value(c)]
        numbers = [value for value in values if is_number(value)]
        rows = [line for line in split.above if filled(line) > 1]
        if (
            (numbers and (self._label_is_a_class or not _count_up(numbers)))
            or any(match_key(value) != "no" for value in values if value not in numbers)
            or any(self._looks_like_a_record(row, cells) for row in rows)
        ):
            return Verdict.MAY_BE_A_RECORD
        if self._label and (values or any(len(row) == len(cells) for row in rows)):
            return Verdict.SEE_BELOW
        return Verdict.HEADER

    @property
    def _rests_on_a_class(self) -> bool:
        return self._label_is_a_class and not self._telling_names

    def _looks_like_a_record(self, row: Cells, cells: Cells) -> bool:
        if self._label_is_a_class and any(map(self._is_class, row)):
            return True
        # A title such as "Patients, 2024" has two cells as well.
        alike = len(row) == len(cells) > 2 and filled(row) >= filled(cells)
        return alike and any(map(self._is_value, row))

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
