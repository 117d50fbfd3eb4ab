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
from streamdp.values.scalars import TRUTH_WORDS, Scalar, listed_indices, match_key, padded_key

FEW = 4  # values. Among more, NO may be Norway and SI Slovenia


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
        indices = listed_indices(self.values)
        if self.model_format > 1:  # a value's own zeros go first
            exact = {padded_key(value): index for index, value in enumerate(self.values)}
            return partial(_look_up_exactly, exact, indices, notation)
        return partial(look_up, _with_truths(indices) if notation else indices, math.nan, notation)

    @property
    def model_format(self) -> int:
        """Before format 3, a list could not hold both 0389 and 389."""
        return 1 if len(set(map(match_key, self.values))) == len(self.values) else 3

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
        return lambda cells: [
            row[start + int(x)] if x == x else 0.0 for x, start in zip(cells, starts, strict=True)
        ]


def _look_up_exactly(
    exact: dict[str, int], indices: dict[str, int], notation: Notation | None, value: Scalar
) -> float:
    index = exact.get(padded_key(value))
    return look_up(indices, math.nan, notation, value) if index is None else index


def _with_truths(indices: dict[str, int]) -> dict[str, int]:
    """A short list with one word for true and one for false also matches their other spellings."""
    truths = TRUTH_WORDS | {"1": 1, "0": 0}
    listed = sorted((truth, indices[word]) for word, truth in truths.items() if word in indices)
    has_numbers = any(key.isdigit() and key not in truths for key in indices)
    if [truth for truth, _ in listed] != [0, 1] or has_numbers or max(indices.values()) >= FEW:
        return indices
    return {word: listed[truth][1] for word, truth in truths.items()} | indices


def _first_terms(fields: Sequence[ListedField]) -> Integers:
    return np.cumsum([0, *(len(field.values) for field in fields[:-1])])
