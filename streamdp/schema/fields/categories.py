"""A hashed category with buckets of its own, so that no other field's values can blur it."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from streamdp.privacy.matrix import Integers
from streamdp.schema.fields.base import bucket_names
from streamdp.schema.fields.hashed import HashedField, bucket_of
from streamdp.values.notation import Notation, read_number
from streamdp.values.scalars import Scalar


class CategoryField(HashedField, frozen=True):
    """A HashedField with its own buckets. The learner makes one where the model has room."""

    key = "categories"
    word: ClassVar[str | None] = None
    first_format = 2

    any_case: bool = False  # OSLO is Oslo

    @property
    def source(self) -> Hashable:
        return self.name, "any case" if self.any_case else "hash", self.text_only

    def reader(self, notation: Notation | None) -> Callable[[Scalar], float]:
        read = HashedField.reader(self, notation)
        return partial(_in_any_case, read, self.text_only, notation) if self.any_case else read

    @classmethod
    def term_names(cls, fields: Sequence[Self]) -> list[str]:
        return list(chain.from_iterable(bucket_names(f.name, f.buckets) for f in fields))

    @classmethod
    def first_terms(cls, fields: Sequence[Self]) -> Integers:
        return np.cumsum([0, *(field.buckets for field in fields[:-1])])

    def quick_term(self, place: int) -> Callable[[float], float]:
        salt, buckets, heard = self._salt, self.buckets, not self.muted
        return lambda cell: heard and cell == cell and bucket_of(int(cell) ^ salt, buckets) == place

    @classmethod
    def dump(cls, fields: Sequence[Self]) -> dict[str, Any]:
        return {cls.key: [field.stored for field in fields]}

    @classmethod
    def load(cls, encoder: Mapping[str, Any]) -> Sequence[Self]:
        return [msgspec.convert(stored, cls) for stored in encoder.get(cls.key, ())]


def _in_any_case(
    read: Callable[[Scalar], float], text_only: bool, notation: Notation | None, value: Scalar
) -> float:
    if not isinstance(value, str):
        return read(value)
    # The case of a unit may decide whether the value is a number.
    is_number = text_only and read_number(value, notation) is not None
    return math.nan if is_number else read(value.upper())
