"""A category whose values are declared, with a term for each. Any other value is missing."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import numpy as np

from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.fields.base import QuickFormula, SparseField
from streamdp.settings import Feature
from streamdp.values.notation import Notation, look_up
from streamdp.values.scalars import Scalar, listed_indices


class ListedField(SparseField, frozen=True):
    key = "listed"
    meaning = "a category with listed values"
    first_format = 1

    values: tuple[str, ...]

    @classmethod
    def declare(cls, name: str, feature: Feature, buckets: int) -> Self | None:
        return cls(name, feature) if isinstance(feature, tuple) else None

    def reader(self, notation: Notation | None) -> Callable[[Scalar], float]:
        """The cell is the value's index."""
        indices = {key: float(index) for key, index in listed_indices(self.values).items()}
        return partial(look_up, indices, math.nan, notation)

    @classmethod
    def term_names(cls, fields: Sequence[Self]) -> list[str]:
        return [f"{field.name}={value}" for field in fields for value in field.values]

    @classmethod
    def formula(cls, fields: Sequence[Self]) -> Callable[[Integers, Array], Integers]:
        starts = _first_terms(fields)
        return lambda owners, cells: starts[owners] + cells.astype(np.int64)

    @classmethod
    def quick_formula(cls, fields: Sequence[Self], weights: Array) -> QuickFormula:
        row, starts = weights.tolist(), _first_terms(fields).tolist()
        return lambda cells: sum(
            [row[start + int(x)] for x, start in zip(cells, starts, strict=True) if x == x]
        )

    def quick_term(self, place: int) -> Callable[[float], float]:
        return lambda cell: cell == place


def _first_terms(fields: Sequence[ListedField]) -> Integers:
    return np.cumsum([0, *(len(field.values) for field in fields[:-1])])
