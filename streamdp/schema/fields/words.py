"""Free text and tags: many items, each hashed to one of its field's own buckets."""

import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Annotated, ClassVar, Self

import msgspec
import numpy as np

from streamdp.limits import MAX_WEIGHTS
from streamdp.privacy.matrix import Array, Floats, Integers
from streamdp.schema.fields.base import (
    DenseField,
    Field,
    QuickFormula,
    SparseField,
    bucket_names,
    where,
)
from streamdp.schema.fields.hashed import bucket_of
from streamdp.settings import Feature
from streamdp.values.notation import Notation
from streamdp.values.scalars import Scalar
from streamdp.values.words import tags_of, words_of


class TagsField(SparseField, frozen=True):
    key = word = "tags"
    many = True
    options: ClassVar[tuple[str, ...]] = ("keys",)
    usual_items, gain = 3.0, 1.3
    breadth: ClassVar[int] = 1  # its buckets, as a multiple of a category's

    buckets: Annotated[int, msgspec.Meta(ge=1, le=MAX_WEIGHTS)]
    keys: bool = False  # it was learned from objects, whose keys are the tags

    @classmethod
    def declare(cls, name: str, feature: Feature, buckets: int) -> Self | None:
        return cls(name, buckets * cls.breadth) if feature == cls.word else None

    def companions(self) -> list[Field]:
        return [LengthField(self.name, self.usual_items)]

    @property
    def meaning(self) -> str:
        return "tags" + where({"an object's keys are the tags": self.keys})

    def split(self, value: Scalar) -> Iterable[Scalar]:
        return tags_of(value)

    def reader(self, notation: Notation | None) -> Callable[[Scalar], float]:
        return lambda item: zlib.crc32(str(item).encode())

    @classmethod
    def term_names(cls, fields: Sequence[Self]) -> list[str]:
        names = (bucket_names(f"{field.name}:{cls.key}", field.buckets) for field in fields)
        return list(chain.from_iterable(names))

    @classmethod
    def formula(cls, fields: Sequence[Self]) -> Callable[[Integers, Array], Integers]:
        buckets = np.array([field.buckets for field in fields], np.uint64)
        starts = np.cumsum([0, *(field.buckets for field in fields[:-1])])

        def terms(owners: Integers, cells: Array) -> Integers:
            chosen = bucket_of(cells.astype(np.uint64), buckets[owners]).astype(np.int64)
            return np.asarray(starts[owners] + chosen)

        return terms

    @classmethod
    def quick_formula(cls, fields: Sequence[Self], weights: Array) -> QuickFormula:
        rows = [row.tolist() for row in np.split(weights, np.cumsum([f.buckets for f in fields]))]
        return lambda held: [
            sum([row[bucket_of(int(item), len(row))] for item in items])
            / math.sqrt(len(items) or 1)
            for items, row in zip(held, rows, strict=False)
        ]


class TextField(TagsField, frozen=True):
    key = word = "text"
    usual_items = 9.0
    breadth = 4
    options = "keys", "unspaced"

    unspaced: bool = False  # it holds a script that has no spaces between its words

    def split(self, value: Scalar) -> Iterable[Scalar]:
        return self.split_each([value])[0]

    def split_each(self, values: Sequence[Scalar]) -> Sequence[Sequence[Scalar]]:
        return words_of(values, unspaced=self.unspaced)

    @property
    def meaning(self) -> str:
        return "text" + where({"pairs of characters stand for words without spaces": self.unspaced})


class LengthField(DenseField, frozen=True):
    """How many words or tags a value has. The buckets hold that too, but lost in their noise."""

    key = "lengths"
    meaning = "its length"
    derived = True
    gains: ClassVar = {":length": 2.2}

    centre: Annotated[float, msgspec.Meta(gt=0)] = 1.0

    @classmethod
    def formula(cls, fields: Sequence[Self]) -> Callable[[Array, Floats], None]:
        centres = np.array([field.centre for field in fields])

        def fill(cells: Array, out: Floats) -> None:
            lengths = 1 - 2 * centres / (np.abs(cells) + centres)
            np.copyto(out, np.where(cells == cells, lengths, 0).T)

        return fill

    @classmethod
    def quick_formula(cls, fields: Sequence[Self], weights: Array) -> QuickFormula:
        table = [(w, field.centre) for w, field in zip(weights.tolist(), fields, strict=True)]
        return lambda cells: [
            w * (1 - 2 * c / (abs(n) + c)) if n == n else 0.0
            for n, (w, c) in zip(cells, table)  # noqa: B905
        ]
