"""What to read from each record, and the rows that come out."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

REJECTED = -1


class Kind(Enum):
    """How a field's value becomes a cell. A missing value is NaN in every kind."""

    NUMBER = "number"  # text rejects the record
    LENIENT_NUMBER = "lenient number"  # text is missing
    CATEGORY = "category"  # the CRC-32 of the value's canonical text
    TEXT = "text"  # as CATEGORY, but a number is missing
    LISTED = "listed"  # the index among the column's values; any other value is missing


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layout:
    """Public: it comes from settings and noisy statistics. Two columns may share a name."""

    columns: tuple[Column, ...]
    label: str | None = None  # None when scoring: every readable record gets label 0
    classes: tuple[str, ...] | None = None  # None for true/false, 1/0, 1/-1 or yes/no
    person: str | None = None
    ignored: frozenset[str] = frozenset()  # an object's name covers the fields inside it
    list_unknown: bool = False


class Rejection(NamedTuple):
    reason: str  # a fixed code
    field: str | None = None  # a name from the layout, never one from the record

    def __str__(self) -> str:
        return f"{self.reason} in field {self.field!r}" if self.field else self.reason


@dataclass
class Rows:
    """Secret. One row for each slot, in order; a rejected slot's cells are all NaN."""

    cells: NDArray[np.float64]  # slots × columns; may hold ±inf
    labels: NDArray[np.int64]  # the index of the class, or REJECTED
    rejections: dict[int, Rejection]  # by slot
    # For each slot, with `Layout.list_unknown`: the sorted names of the fields that are not a
    # column, the label, the person or ignored. Empty for a rejected slot. Otherwise None.
    unknown: list[tuple[str, ...]] | None = None
    # For each slot, with `Layout.person`: the canonical key, even if the slot is rejected.
    people: list[str | None] | None = None


class Decoder(Protocol):
    """Reads each payload alone, so that no record can change how another is read."""

    @property
    def header(self) -> tuple[str, ...] | None:
        """The field names, if the format makes them public."""

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        """One row for each payload. A payload that is a Rejection is passed on as one."""
