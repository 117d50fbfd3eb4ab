"""Cells → terms. Each term is a fixed function of one field. docs/model.md gives the formulas."""

import zlib
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streamdp.records.layout import Column, Kind

Array = NDArray[np.float64]

CURVES = 4  # Chebyshev terms of each number
TERMS_PER_NUMBER = 1 + CURVES
LARGEST_RAW = 1e100
LARGEST_DEVIATION = 1e6
LARGEST_TREND = 3.0
BOUNDED_TREND = 1.5


class NumberField(Struct, frozen=True):
    name: str
    centre: float = 0.0
    scale: float = 1.0
    bounded: bool = False  # centre ± scale are declared bounds
    declared: bool = False  # text rejects the record, where it would otherwise be missing


class ListedField(Struct, frozen=True):
    name: str
    values: tuple[str, ...]


class HashedField(Struct, frozen=True):
    name: str
    text_only: bool = False  # its numbers belong to a NumberField of the same name


class Encoding(Struct, frozen=True):
    """Public: declared, or learned from noisy statistics. Terms follow the order below."""

    raw: tuple[str, ...] = ()
    numbers: tuple[NumberField, ...] = ()
    listed: tuple[ListedField, ...] = ()
    hashed: tuple[HashedField, ...] = ()
    buckets: int = 0
    intercept: bool = True

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(column.name for column in self.columns()))

    @property
    def size(self) -> int:
        listed = sum(len(field.values) for field in self.listed)
        numbers = TERMS_PER_NUMBER * len(self.numbers)
        return len(self.raw) + numbers + listed + self.buckets + self.intercept

    def columns(self) -> tuple[Column, ...]:
        return (
            *(Column(name, Kind.NUMBER) for name in self.raw),
            *(
                Column(f.name, Kind.NUMBER if f.declared else Kind.LENIENT_NUMBER)
                for f in self.numbers
            ),
            *(Column(f.name, Kind.LISTED, f.values) for f in self.listed),
            *(Column(f.name, Kind.TEXT if f.text_only else Kind.CATEGORY) for f in self.hashed),
        )

    def terms(self) -> list[str]:
        shapes = ["trend", *(f"curve{k + 1}" for k in range(CURVES))]
        return [
            *self.raw,
            *(f"{field.name}:{shape}" for shape in shapes for field in self.numbers),
            *(f"{field.name}={value}" for field in self.listed for value in field.values),
            *(f"#{bucket}" for bucket in range(self.buckets)),
            *(["(intercept)"] if self.intercept else []),
        ]


class Encoder:
    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.size = encoding.size
        raw, numbers, listed = len(encoding.raw), len(encoding.numbers), len(encoding.listed)
        self.number_cells = slice(raw, raw + numbers)
        self.listed_cells = slice(raw + numbers, raw + numbers + listed)
        self.hashed_cells = slice(raw + numbers + listed, None)
        self.number_terms = slice(raw, raw + TERMS_PER_NUMBER * numbers)
        self._raw = slice(raw)
        self._centres = np.array([field.centre for field in encoding.numbers])
        self._scales = np.array([field.scale for field in encoding.numbers])
        self._bounded = np.array([field.bounded for field in encoding.numbers], np.bool_)
        sizes = [len(field.values) for field in encoding.listed]
        *self._listed_starts, self._first_bucket = np.cumsum([self.number_terms.stop, *sizes])
        self._salts = np.array(
            [zlib.crc32(f.name.lower().encode()) for f in encoding.hashed], np.uint64
        )

    def encode(self, cells: Array) -> Array:
        """Records × cells → records × terms. A missing cell adds nothing."""
        terms = np.zeros((len(cells), self.size))
        if self.encoding.raw:
            terms[:, self._raw] = np.nan_to_num(cells[:, self._raw].clip(-LARGEST_RAW, LARGEST_RAW))
        if self.encoding.numbers:
            shapes = number_terms(
                cells[:, self.number_cells], self._centres, self._scales, self._bounded
            )
            terms[:, self.number_terms] = np.concatenate(shapes, axis=1)
        if self.encoding.listed:
            _count(terms, cells[:, self.listed_cells] + self._listed_starts)
        if self.encoding.hashed:
            codes = cells[:, self.hashed_cells]
            mixed = (np.nan_to_num(codes).astype(np.uint64) ^ self._salts) * 2654435761 % 2**32
            _count(terms, (mixed * self.encoding.buckets >> 32) + (self._first_bucket + 0 * codes))
        if self.encoding.intercept:
            terms[:, -1] = 1
        return terms

    def deviations(self, terms: Array) -> Array:
        """How far each number lies from its centre, from 0 to 1."""
        count = len(self.encoding.numbers)
        return np.abs(terms[:, self.number_terms][:, count : 2 * count])


def number_terms(
    values: Array, centres: Array, scales: Array, bounded: NDArray[np.bool_]
) -> Sequence[Array]:
    with np.errstate(all="ignore"):
        d = ((values - centres) / scales).clip(-LARGEST_DEVIATION, LARGEST_DEVIATION)
    present = d == d
    d[~present] = 0
    u = np.where(bounded, d.clip(-1, 1), d / np.sqrt(1 + d * d))
    trend = np.where(bounded, u * BOUNDED_TREND, np.arcsinh(d).clip(-LARGEST_TREND, LARGEST_TREND))
    curves = [present * 1.0, u]
    for _ in range(CURVES - 1):
        curves.append(2 * u * curves[-1] - curves[-2])
    return [trend, *curves[1:]]


def _count(terms: Array, places: Array) -> None:
    rows, fields = np.nonzero(places == places)
    np.add.at(terms, (rows, places[rows, fields].astype(np.intp)), 1.0)
