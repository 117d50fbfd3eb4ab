"""Pseudo-fields for a closer look at a few fields. Each gives one of BINS whole numbers."""

import math
from collections.abc import Callable

from streamdp.schema.fields.base import Field
from streamdp.schema.fields.units import unit_of
from streamdp.values.notation import Notation
from streamdp.values.scalars import Scalar, category_code, padded_key

LENGTHS, PADDINGS = 16, 3
BINS = LENGTHS * PADDINGS  # the common units of one quantity all fall in different ones


class ZerosProbe(Field, frozen=True):
    """A whole number's significant digits × its leading zeros."""

    def reader(self, notation: Notation | None) -> Callable[[Scalar], float]:
        return _zeros_bin


class UnitProbe(Field, frozen=True):
    """A hash of an amount's unit or currency."""

    def reader(self, notation: Notation | None) -> Callable[[Scalar], float]:
        return lambda value: category_code(unit_of(value)) % BINS


def _zeros_bin(value: Scalar) -> float:
    if not ((text := padded_key(value)).isascii() and text.isdigit()):
        return math.nan
    length = len(text.lstrip("0")) or 1
    return length % LENGTHS * PADDINGS + min(len(text) - length, PADDINGS - 1)
