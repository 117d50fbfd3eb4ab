"""Cells → terms. Each term is a fixed function of one field. docs/model.md gives the formulas."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdp.learning.encoding import TERMS_PER_NUMBER, Encoding

Array = NDArray[np.float64]
Terms = NDArray[np.floating[Any]]

LARGEST_RAW = 1e100
LARGEST_DEVIATION = 1e9
TREND_REACH = 3.0  # the trend is nearly straight within this many scales of the centre


class Encoder:
    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.size = encoding.size
        raw, numbers, listed = len(encoding.raw), len(encoding.numbers), len(encoding.listed)
        self.number_cells = slice(raw, raw + numbers)
        self.hashed_cells = slice(raw + numbers + listed, None)
        self.listed_cells = slice(raw + numbers, raw + numbers + listed)
        self._raw, self._number_terms = slice(raw), encoding.number_terms
        self.centres = np.array([field.centre for field in encoding.numbers])
        self.scales = np.array([field.scale for field in encoding.numbers])
        self.bounded = np.flatnonzero([field.bounded for field in encoding.numbers])
        sizes = [len(field.values) for field in encoding.listed]
        *self.listed_starts, self._first_bucket = np.cumsum(
            [self._number_terms.stop, *sizes]
        ).tolist()
        self.salts = [zlib.crc32(field.name.lower().encode()) for field in encoding.hashed]
        self.muted = [field.muted for field in encoding.hashed]

    def encode(self, cells: Array, *, rough: bool = False) -> Terms:
        """Records × cells → records × terms. `rough` allows single precision, for speed."""
        encoding = self.encoding
        # Built term by term, so that each step runs over contiguous memory.
        dtype = np.float32 if rough and not encoding.raw else np.float64
        terms = np.empty((self.size, len(cells)), dtype)
        terms[self._number_terms.stop :] = 0
        if encoding.raw:
            terms[self._raw] = np.nan_to_num(cells[:, self._raw].clip(-LARGEST_RAW, LARGEST_RAW)).T
        if encoding.numbers:
            with np.errstate(over="ignore"):
                deviations = cells[:, self.number_cells] - self.centres
                deviations /= self.scales
            out = terms[self._number_terms].reshape(TERMS_PER_NUMBER, -1, len(cells))
            fill_number_terms(out, deviations.T, self.bounded)
        if encoding.listed:
            _count(terms, cells[:, self.listed_cells] + self.listed_starts)
        if encoding.hashed:
            codes = cells[:, self.hashed_cells]
            missing = np.isnan(codes) | self.muted
            whole = np.where(missing, 0, codes).astype(np.uint64)
            places = self.bucket(whole, np.array(self.salts, np.uint64))
            _count(terms, np.where(missing, np.nan, places))
        if encoding.intercept:
            terms[-1] = 1
        return terms.T

    def deviations(self, terms: Terms, count: int) -> Terms:
        """How far the first numbers lie from their centres: about 0.4 usually, 1 or more if far."""
        start = self._number_terms.start
        far: Terms = 2 * np.abs(terms[:, start : start + count])
        return far

    def bucket(self, code: Any, salt: Any) -> Any:
        """The index of a hashed value's term. It takes Python integers, or arrays."""
        mixed = (code ^ salt) * 2654435761 & 0xFFFFFFFF
        return self._first_bucket + (mixed * self.encoding.buckets >> 32)


def fill_number_terms(
    out: Terms, deviations: Array, bounded: Sequence[int] | NDArray[np.intp]
) -> None:
    """`deviations` is fields × records, and `out` has one such array for each kind of term."""
    with np.errstate(over="ignore"):
        d = np.array(deviations, out.dtype, order="C")
    d.clip(-LARGEST_DEVIATION, LARGEST_DEVIATION, out=d)
    missing = np.isnan(d)
    squares = d * d
    u = d / np.sqrt(squares + 1)
    np.divide(d, np.sqrt(squares + TREND_REACH**2), out=out[0])
    if len(bounded):
        u[bounded] = out[0, bounded] = d[bounded].clip(-1, 1)
    twice = u + u
    before: Any = 1
    last = u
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
