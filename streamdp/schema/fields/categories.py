"""A hashed category with buckets of its own, so that no other field's values can blur it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import chain
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from streamdp.privacy.matrix import Integers
from streamdp.schema.fields.base import bucket_names
from streamdp.schema.fields.hashed import HashedField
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

    def speller(self, notation: Notation | None) -> Callable[[Scalar], str | None]:
        spell, text_only = super().speller(notation), self.text_only

        def in_any_case(value: Scalar) -> str | None:
            if not isinstance(value, str):
                return spell(value)
            # The case of a unit may decide whether the value is a number.
            is_number = text_only and read_number(value, notation) is not None
            return None if is_number else spell(value.upper())

        return in_any_case if self.any_case else spell

    @classmethod
    def term_names(cls, fields: Sequence[Self]) -> list[str]:
        return list(chain.from_iterable(bucket_names(f.name, f.buckets) for f in fields))

    @classmethod
    def first_terms(cls, fields: Sequence[Self]) -> Integers:
        return np.cumsum([0, *(field.buckets for field in fields[:-1])])

    @classmethod
    def dump(cls, fields: Sequence[Self]) -> dict[str, Any]:
        return {cls.key: [field.stored for field in fields]}

    @classmethod
    def load(cls, encoder: Mapping[str, Any]) -> Sequence[Self]:
        return [msgspec.convert(stored, cls) for stored in encoder.get(cls.key, ())]
