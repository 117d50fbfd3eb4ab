"""Cells → terms. Each term is a fixed function of one field. docs/model.md gives the formulas."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdp.learning.encoding import DEGREES, TERMS_PER_NUMBER, Encoding

Array = NDArray[np.float64]
Terms = NDArray[np.floating[Any]]

LARGEST_RAW = 1e100
LARGEST_DEVIATION = 1e9
LARGEST_TREND = 3.0
BOUNDED_TREND = 2.5


class Encoder:
    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.size = encoding.size
        raw, numbers, listed = len(encoding.raw), len(encoding.numbers), len(encoding.listed)
        self.number_cells = slice(raw, raw + numbers)
        self.hashed_cells = slice(raw + numbers + listed, None)
        self._listed_cells = slice(raw + numbers, raw + numbers + listed)
        self._raw, self._number_terms = slice(raw), encoding.number_terms
        self._centres = np.array([field.centre for field in encoding.numbers])
        self._scales = np.array([field.scale for field in encoding.numbers])
        self._bounded = np.flatnonzero([field.bounded for field in encoding.numbers])
        sizes = [len(field.values) for field in encoding.listed]
        *self._listed_starts, self._first_bucket = np.cumsum(
            [self._number_terms.stop, *sizes]
        ).tolist()
        self._salts = [zlib.crc32(field.name.lower().encode()) for field in encoding.hashed]

    def encode(self, cells: Array, *, rough: bool = False) -> Terms:
        """Records × cells → records × terms. `rough` allows single precision, for speed."""
        encoding = self.encoding
        # Built term by term, so that each step runs over contiguous memory.
        dtype = np.float32 if rough and not encoding.raw else np.float64
        terms = np.zeros((self.size, len(cells)), dtype)
        if encoding.raw:
            terms[self._raw] = np.nan_to_num(cells[:, self._raw].clip(-LARGEST_RAW, LARGEST_RAW)).T
        if encoding.numbers:
            with np.errstate(over="ignore"):
                deviations = (cells[:, self.number_cells] - self._centres) / self._scales
            out = terms[self._number_terms].reshape(TERMS_PER_NUMBER, -1, len(cells))
            fill_number_terms(out, deviations.T, self._bounded)
        if encoding.listed:
            _count(terms, cells[:, self._listed_cells] + self._listed_starts)
        if encoding.hashed:
            codes = cells[:, self.hashed_cells]
            missing = np.isnan(codes)
            whole = np.where(missing, 0, codes).astype(np.uint64)
            places = self._bucket(whole, np.array(self._salts, np.uint64))
            _count(terms, np.where(missing, np.nan, places))
        if encoding.intercept:
            terms[-1] = 1
        return terms.T

    def encode_one(self, cells: Sequence[float]) -> Array:
        """The same terms as `encode`, in far fewer NumPy calls."""
        encoding, terms = self.encoding, np.zeros(self.size)
        numbers = cells[self.number_cells]
        if encoding.raw or not math.hypot(*numbers) < LARGEST_RAW:
            return self.encode(np.array([cells], np.float64)).reshape(-1).astype(np.float64)
        if numbers:
            d = np.fromiter(numbers, np.float64, len(numbers))
            d -= self._centres
            d /= self._scales
            angle, trend = np.arctan2(_ONE, d), np.arcsinh(d)
            if len(self._bounded):
                u = np.minimum(np.maximum(d[self._bounded], -1.0), 1.0)
                angle[self._bounded], trend[self._bounded] = np.arccos(u), u * BOUNDED_TREND
            out = terms[self._number_terms].reshape(TERMS_PER_NUMBER, -1)
            np.minimum(np.maximum(trend, _LOWEST), _HIGHEST, out=out[0])
            np.cos(_DEGREES * angle, out=out[1:])  # T_k(cos θ) = cos kθ
        if encoding.listed:
            for index, start in zip(cells[self._listed_cells], self._listed_starts, strict=True):
                if index == index:
                    terms[start + int(index)] = 1
        if encoding.hashed:
            for code, salt in zip(cells[self.hashed_cells], self._salts, strict=True):
                if code == code:
                    terms[self._bucket(int(code), salt)] += 1
        if encoding.intercept:
            terms[-1] = 1
        return terms

    def deviations(self, terms: Terms, count: int) -> Terms:
        """How far each of the first numbers lies from its centre: about 0.4 usually, at most 1."""
        start = self._number_terms.start
        return np.minimum(np.abs(terms[:, start : start + count]) / 1.5, 1.0)

    def _bucket(self, code: Any, salt: Any) -> Any:
        mixed = (code ^ salt) * 2654435761 & 0xFFFFFFFF
        return self._first_bucket + (mixed * self.encoding.buckets >> 32)


# NumPy takes these faster than it takes Python numbers.
_ONE, _LOWEST, _HIGHEST = np.array(1.0), np.array(-LARGEST_TREND), np.array(LARGEST_TREND)
_DEGREES = np.array(DEGREES, np.float64)[:, None]


def fill_number_terms(
    out: Terms, deviations: Array, bounded: Sequence[int] | NDArray[np.intp]
) -> None:
    """`deviations` is fields × records, and `out` has one such array for each kind of term."""
    d = np.empty_like(out[0])
    np.minimum(np.maximum(deviations, -LARGEST_DEVIATION), LARGEST_DEVIATION, out=d)
    missing = np.isnan(d)
    root = np.sqrt(1 + d * d)
    u = d / root
    np.copysign(np.minimum(np.log(np.abs(d) + root), LARGEST_TREND), d, out=out[0])  # asinh
    if len(bounded):
        u[bounded] = d[bounded].clip(-1, 1)
        out[0, bounded] = u[bounded] * BOUNDED_TREND
    twice = u + u
    before, last = 1, u
    for curve in out[1:]:
        np.multiply(twice, last, out=curve)
        curve -= before
        before, last = last, curve
    if missing.any():
        np.copyto(out, 0, where=missing)


def _count(terms: Terms, places: Array) -> None:
    records, fields = np.nonzero(places == places)
    flat = places[records, fields].astype(np.intp) * terms.shape[1] + records
    np.add.at(terms.reshape(-1), flat, terms.dtype.type(1))
