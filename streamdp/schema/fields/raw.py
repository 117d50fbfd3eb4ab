"""A number that is its own term, as in the 2013 method."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from streamdp.privacy.matrix import Array, Floats
from streamdp.schema.fields.base import DenseField, QuickFormula

LARGEST = 1e100


class RawField(DenseField, frozen=True):
    key = word = "raw"
    meaning = "a raw number"
    rejects_text = True
    numeric = unscaled = True
    first_format = 1
    gains: ClassVar = {"": 0.65}

    @classmethod
    def formula(cls, fields: Sequence[Self]) -> Callable[[Array, Floats], None]:
        return lambda cells, out: np.copyto(out, np.nan_to_num(cells.clip(-LARGEST, LARGEST)).T)

    @classmethod
    def quick_formula(cls, fields: Sequence[Self], weights: Array) -> QuickFormula:
        row: list[float] = weights.tolist()
        return lambda cells: [
            w * max(-LARGEST, min(LARGEST, x)) if x == x else 0.0
            for x, w in zip(cells, row, strict=True)
        ]

    @classmethod
    def dump(cls, fields: Sequence[Self]) -> dict[str, Any]:
        return {cls.key: [field.name for field in fields]}

    @classmethod
    def load(cls, encoder: Mapping[str, Any]) -> Sequence[Self]:
        return list(map(cls, msgspec.convert(encoder.get(cls.key, ()), list[str])))
