"""Whether a record holds a field at all, for a field that many records lack."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import numpy as np

from streamdp.privacy.matrix import Array, Floats
from streamdp.schema.fields.base import DenseField, QuickFormula


class PresenceField(DenseField, frozen=True):
    key = "presence"
    meaning = "its absence"
    derived = True
    gains: ClassVar = {":present": 1.1}

    @classmethod
    def formula(cls, fields: Sequence[Self]) -> Callable[[Array, Floats], None]:
        return lambda cells, out: np.copyto(out, (cells == cells).T)

    @classmethod
    def quick_formula(cls, fields: Sequence[Self], weights: Array) -> QuickFormula:
        row: list[float] = weights.tolist()
        return lambda cells: [w if x == x else 0.0 for x, w in zip(cells, row, strict=True)]
