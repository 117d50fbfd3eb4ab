"""A category whose values stay unknown: each is hashed to a bucket, which all such fields share."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Self
from zlib import crc32

import msgspec
import numpy as np

from streamdp.limits import MAX_WEIGHTS
from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.fields.base import QuickFormula, SparseField, bucket_names, where
from streamdp.settings import Feature
from streamdp.values.notation import Notation, read_number
from streamdp.values.scalars import MARKER_WORDS, PADDED, TRUTH_WORDS, Scalar, canonical_text, tidy


class HashedField(SparseField, frozen=True):
    key = "hashed"
    word: ClassVar[str | None] = "category"
    first_format = 1
    options = "keeps_markers", "keeps_zeros", "truth_words"

    buckets: Annotated[int, msgspec.Meta(ge=0, le=MAX_WEIGHTS)]
    text_only: bool = False  # its numbers belong to a NumberField of the same name
    muted: bool = False  # its values hardly repeat, as in an id, so it adds nothing
    keeps_markers: bool = False  # NA and none are values
    keeps_zeros: bool = False  # 0389 is not 389
    truth_words: bool = False  # yes is true, and no is false

    @classmethod
    def declare(cls, name: str, feature: Feature, buckets: int) -> Self | None:
        return cls(name, buckets) if feature == cls.word else None

    @property
    def is_muted(self) -> bool:
        return self.muted

    @property
    def source(self) -> Hashable:
        return self.name, "hash", self.text_only

    @property
    def skips_numbers(self) -> bool:
        return self.text_only

    def reader(self, notation: Notation | None) -> Callable[[Scalar], float]:
        """The cell is the CRC-32 of the value's spelling."""
        spell = self.speller(notation)
        return lambda value: math.nan if (text := spell(value)) is None else crc32(text.encode())

    def speller(self, notation: Notation | None) -> Callable[[Scalar], str | None]:
        """Return the function from a value to the text that is hashed, or None if it is missing."""
        if self.text_only:
            return partial(_spell_text, notation)
        spell: Callable[[Scalar], str | None] = canonical_text
        if notation and notation.writes_decimal_comma:
            spell = partial(_spell_with_comma, notation.without_units)
        return partial(self._spell_by_options, spell) if self.model_format > 2 else spell

    def _spell_by_options(self, spell: Callable[[Scalar], str | None], value: Scalar) -> str | None:
        text = tidy(value) if isinstance(value, str) else ""
        word = text.lower()
        if self.truth_words and word in TRUTH_WORDS:
            return str(TRUTH_WORDS[word])
        is_kept = self.keeps_markers and word in MARKER_WORDS
        return text if is_kept or (self.keeps_zeros and PADDED.fullmatch(text)) else spell(value)

    @property
    def meaning(self) -> str:
        clauses = {
            "NA or none is a value": self.keeps_markers,
            "leading zeros count": self.keeps_zeros,
            "yes and no match true and false": self.truth_words,
        }
        return "a category" + where(clauses)

    @classmethod
    def term_names(cls, fields: Sequence[Self]) -> list[str]:
        return list(bucket_names("", fields[0].buckets))

    @classmethod
    def first_terms(cls, fields: Sequence[Self]) -> Integers:
        """Where each field's buckets begin."""
        return np.zeros(len(fields), np.int64)

    @classmethod
    def formula(cls, fields: Sequence[Self]) -> Callable[[Integers, Array], Integers]:
        salts = np.array([field._salt for field in fields], np.uint64)
        muted, starts = np.array([field.muted for field in fields]), cls.first_terms(fields)
        buckets = np.array([field.buckets for field in fields], np.uint64)

        def terms(owners: Integers, cells: Array) -> Integers:
            chosen = bucket_of(cells.astype(np.uint64) ^ salts[owners], buckets[owners])
            return np.where(muted[owners], -1, starts[owners] + chosen.astype(np.int64))

        return terms

    @classmethod
    def quick_formula(cls, fields: Sequence[Self], weights: Array) -> QuickFormula:
        row, starts = weights.tolist(), cls.first_terms(fields).tolist()
        table = [
            (start, field._salt, 0 if field.muted else field.buckets)
            for start, field in zip(starts, fields, strict=True)
        ]
        return lambda cells: [
            row[start + bucket_of(int(x) ^ salt, buckets)] if buckets and x == x else 0.0
            for x, (start, salt, buckets) in zip(cells, table)  # noqa: B905
        ]

    @classmethod
    def dump(cls, fields: Sequence[Self]) -> dict[str, Any]:
        stored = [{k: v for k, v in field.stored.items() if k != "buckets"} for field in fields]
        return {cls.key: stored, "buckets": fields[0].buckets if fields else 0}

    @classmethod
    def load(cls, encoder: Mapping[str, Any]) -> Sequence[Self]:
        shared = {"buckets": encoder.get("buckets")}
        entries = msgspec.convert(encoder.get(cls.key, ()), list[dict[str, Any]])
        return [msgspec.convert(stored | shared, cls) for stored in entries]

    @property
    def _salt(self) -> int:
        return crc32(self.name.lower().encode())


def bucket_of(code: Any, buckets: Any) -> Any:
    """Knuth's multiplicative hash, of a Python integer or of an array."""
    return (code * 2654435761 & 0xFFFFFFFF) * buckets >> 32


def _spell_text(notation: Notation | None, value: Scalar) -> str | None:
    return canonical_text(value) if read_number(value, notation) is None else None


def _spell_with_comma(notation: Notation, value: Scalar) -> str | None:
    has_comma = isinstance(value, str) and "," in value
    return canonical_text(notation.plain(str(value)) if has_comma else value)
