"""Tells a header from a record. A header is published, so a line in doubt is not one.

A value is a number or a class. Of a line that holds every name which the user gave:

1. It is the header if two of those names are not values.
2. Otherwise it is a record if it holds another value, or lies below a record. Real headers do
   hold "No" and numbers that count up, so those only leave it in doubt.
3. It is also in doubt if a title is as wide, if it holds a second kind of delimiter, or if the
   label's name is a class. The lines below must then confirm it.

Where folders name the label, a header may hold no name that the user gave. It is then in doubt
until no line below repeats any of its cells, and table.py also asks that other files share it.
"""

import enum
import math
from collections.abc import Collection, Sequence

from streamdp.settings import InputSettings
from streamdp.values.names import loose_key
from streamdp.values.notation import Notation
from streamdp.values.scalars import canonical_text, class_indices, match_key, to_number

LINES_BELOW = 20

_ANY_NOTATION = Notation(decimal=None, comma_is_usual=True)

Cells = Sequence[str]


class Verdict(enum.Enum):
    HEADER = enum.auto()
    RECORD = enum.auto()
    IN_DOUBT = enum.auto()


class HeaderRule:
    def __init__(self, settings: InputSettings, expected: Collection[str]) -> None:
        self._label = settings.label if settings.label in expected else None
        self.is_unvouched = settings.label is not None and not expected
        has_classes = self._label or self.is_unvouched
        self._classes = class_indices(settings.classes) if has_classes else {}
        self._given = {loose_key(name) for name in (*expected, *settings.ignore)}
        self._given_words = len({loose_key(n) for n in expected if not self._is_value(n)})
        self._label_is_a_class = bool(self._label and self._is_class(self._label))
        # Every record of that class then holds all the names that a header must have.
        self._records_match = self._label_is_a_class and not self._given_words

    def judge(self, cells: Cells, above: Sequence[Cells] = (), *, mixed: bool = False) -> Verdict:
        """`mixed` tells that another delimiter would split the line too."""
        if self._given_words > 1:
            return Verdict.HEADER
        values = [c for c in cells if loose_key(c) not in self._given and self._is_value(c)]
        numbers = [value for value in values if is_number(value)]
        rows = [line for line in above if filled(line) > 1]
        if (
            (numbers and (self._label_is_a_class or not _count_up(numbers)))
            or any(match_key(value) != "no" for value in values if value not in numbers)
            or any(self._is_record(row, cells) for row in rows)
        ):
            return Verdict.RECORD
        doubt = values or mixed or self._records_match or len(cells) in map(len, rows)
        return Verdict.IN_DOUBT if (self._label and doubt) or self.is_unvouched else Verdict.HEADER

    def is_confirmed(self, cells: Cells, below: Sequence[Cells]) -> bool:
        """Whether half the lines below have a class under the label, among those that have any."""
        if not below:  # then there is no record either, and so nothing is published
            return not self._records_match
        if self.is_unvouched:
            return not any(
                a and a == b for line in below for a, b in zip(cells, line, strict=False)
            )
        if self._label is None:
            return True
        wide = [line for line in below if len(line) >= filled(cells)]
        place = list(map(loose_key, cells)).index(loose_key(self._label))
        labels = [label for line in wide for label in line[place : place + 1]]
        missing = sum(not self._is_class(x) and canonical_text(x) is None for x in labels)
        if 2 * sum(map(self._is_class, labels)) < max(1, len(below) - missing):
            return False
        if not self._records_match:
            return True
        # Classes stand below a record as well. Only a header has numbers below its words.
        words = {i: c for i, c in enumerate(cells) if canonical_text(c) and not self._is_value(c)}
        under = [[(words[i], c) for i, c in enumerate(line) if i in words] for line in wide]
        with_number = sum(any(is_number(cell) for _, cell in line) for line in under)
        repeating = sum(any(word == cell for word, cell in line) for line in under)
        return 2 * with_number > len(below) and repeating <= 1

    def _is_record(self, row: Cells, header: Cells) -> bool:
        if self._label_is_a_class and any(map(self._is_class, row)):
            return True
        # A title such as "Patients, 2024" has two cells as well.
        alike = len(row) == len(header) > 2 and filled(row) >= filled(header)
        return alike and any(map(self._is_value, row))

    def _is_class(self, cell: str) -> bool:
        return match_key(cell) in self._classes

    def _is_value(self, cell: str) -> bool:
        return is_number(cell) or self._is_class(cell)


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
