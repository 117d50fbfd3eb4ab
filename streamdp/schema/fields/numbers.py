"""A number, as a trend and four curves around its centre. docs/model.md gives the formulas."""

import dataclasses
import struct
from collections.abc import Callable, Sequence
from math import sqrt
from typing import Any, ClassVar, Literal, Self

import numpy as np
from msgspec.structs import replace

from streamdp.privacy.matrix import Array, Floats
from streamdp.schema.fields.base import DenseField, QuickFormula, where
from streamdp.settings import Bounds, Feature
from streamdp.values.notation import Notation

LARGEST_DEVIATION = 1e9
TREND_REACH = 3.0  # the trend is nearly straight within this many scales of the centre
_TAILS, _WIDTHS = np.array([0.03, 0.1, 0.25]), np.array([6, 2.56, 1.35])
MANY_FIELDS = 16  # for which a few calls to NumPy score one record sooner than a loop does

# The Chebyshev polynomials T2 to T5: column by column, their coefficients of 1 to u⁵.
_POWERS = np.array(
    [[-1, 0, 2, 0, 0, 0], [0, -3, 0, 4, 0, 0], [1, 0, -8, 0, 8, 0], [0, 5, 0, -20, 0, 16]]
).T


class NumberField(DenseField, frozen=True):
    key = "numbers"
    word: ClassVar[str | None] = "number"
    numeric = True
    first_format = 1
    options = "placeholders", "points_group", "whole_units"
    # Higher curves learn more slowly.
    gains: ClassVar = {":trend": 1.6, ":T2": 0.5, ":T3": 0.4, ":T4": 0.3, ":T5": 0.25}

    centre: float = 0.0
    scale: float = 1.0
    bounded: bool = False  # centre ± scale are declared bounds
    declared: bool = False
    decimal: Literal[".", ","] | None = None  # by which 1,234 is read, if nothing else tells
    placeholders: tuple[float, ...] = ()
    points_group: bool = False  # the text 45.000 is 45000
    whole_units: bool = False  # 72kg is 72, and not 72 thousand of g
    truth_words: bool = False  # yes is 1. Format 2 allows it, since such a word was missing

    @classmethod
    def declare(cls, name: str, feature: Feature, buckets: int) -> Self | None:
        if isinstance(feature, Bounds):
            half = (feature.max - feature.min) / 2
            return cls(name, feature.min + half, half, bounded=True, declared=True)
        return cls(name, declared=True) if feature == cls.word else None

    def own_notation(self, notation: Notation | None) -> Notation | None:
        return notation and dataclasses.replace(
            notation,
            field_decimal=self.decimal,
            points_group=self.points_group,
            whole_units=self.whole_units,
            truth_words=self.truth_words,
        )

    @property
    def rejects_text(self) -> bool:
        return self.declared

    @property
    def needs_scale(self) -> bool:
        return not self.bounded

    def fitted(self, quantiles: Array) -> Self | None:
        """The scale is a normal's σ by the quartiles, or by the tails if those are much wider."""
        low, high = np.quantile(quantiles, _TAILS), np.quantile(quantiles, 1 - _TAILS)
        centre = float(low[-1] + 2 * np.median(quantiles) + high[-1]) / 4
        least = abs(centre) * 1e-9
        if high[-1] - low[-1] > least:
            return replace(self, centre=centre, scale=float(((high - low) / _WIDTHS).max()))
        # A field that mostly holds one value, such as 0 or −1, is scaled by its other values.
        others = (distances := np.abs(quantiles - centre))[distances > least]
        return replace(self, centre=centre, scale=float(np.median(others))) if len(others) else None

    @classmethod
    def formula(cls, fields: Sequence[Self]) -> Callable[[Array, Floats], None]:
        centres, scales = np.array([(field.centre, field.scale) for field in fields]).T.copy()
        bounded = np.flatnonzero([field.bounded for field in fields])

        def fill(cells: Array, out: Floats) -> None:
            with np.errstate(over="ignore"):
                deviations = cells - centres
                deviations /= scales
                d = np.array(deviations.T, out.dtype, order="C")
            d.clip(-LARGEST_DEVIATION, LARGEST_DEVIATION, out=d)
            missing = np.isnan(d)
            squares = d * d
            u = d / np.sqrt(squares + 1)
            np.divide(d, np.sqrt(squares + TREND_REACH**2), out=out[0])
            if len(bounded):
                u[bounded] = out[0, bounded] = d[bounded].clip(-1, 1)
            before: Any = 1
            last, twice = u, u + u
            for curve in out[1:]:
                np.multiply(twice, last, out=curve)
                curve -= before
                before, last = last, curve
            if missing.any():
                np.copyto(out, 0, where=missing)

        return fill

    @classmethod
    def quick_formula(cls, fields: Sequence[Self], weights: Array) -> QuickFormula:
        if powers_of := _by_powers(fields):
            rows, ones = weights.reshape(len(cls.gains), -1), np.ones(len(cls.gains))

            def of_many(cells: Sequence[float]) -> list[float]:
                found = ones.dot(powers_of(cells).real.reshape(rows.shape) * rows).tolist()
                return found if (total := sum(found)) == total else [*np.nan_to_num(found).tolist()]

            return of_many
        by_term = weights.reshape(len(cls.gains), -1)
        constants, *powers = _POWERS @ by_term[1:]
        centres, scales, bounded = np.array([(f.centre, f.scale, f.bounded) for f in fields]).T
        near = np.minimum(scales, 1e100) ** 2
        # Past its limit, a number is as good as clipped. A bounded one always is.
        limits = np.where(bounded, -1, LARGEST_DEVIATION**2 * near)
        far = TREND_REACH**2 * near
        table = [centres, limits, near, far, scales, by_term[0], constants, *powers]
        curves = list(zip(*np.array(table).tolist(), strict=True))

        def parts(cells: Sequence[float]) -> list[float]:
            found = []
            for x, (centre, limit, near, far, scale, trend, k, a, b, c, d, e) in zip(cells, curves):  # noqa: B905
                x -= centre
                square = x * x
                if square < limit:
                    u = x / sqrt(square + near)
                    x /= sqrt(square + far)
                elif x == x:
                    x /= scale
                    u = x = 1.0 if x > 1.0 else -1.0 if x < -1.0 else x
                else:
                    found.append(0.0)
                    continue
                found.append(trend * x + k + u * (a + u * (b + u * (c + u * (d + u * e)))))
            return found

        return parts

    @classmethod
    def quick_sum(cls, fields: Sequence[Self], weights: Array) -> Callable[[Sequence[Any]], float]:
        by_field, factors = super().quick_sum(fields, weights), weights.astype(complex)
        if not (powers_of := _by_powers(fields)):
            return by_field

        def of_many(cells: Sequence[float]) -> float:
            total = float(powers_of(cells).dot(factors).real)
            return total if total == total else by_field(cells)

        return of_many

    @property
    def meaning(self) -> str:
        placeholders = " or ".join(f"{number:.15g}" for number in self.placeholders)
        clauses = {
            f"{placeholders} stands for a missing value": self.placeholders,
            "45.000 is 45000 unless --decimal is set": self.points_group,
            "the k of km or kg is no thousand": self.whole_units,
        }
        return "a number" + " with a decimal comma" * (self.decimal == ",") + where(clauses)

    @property
    def stored(self) -> dict[str, Any]:
        unset = [key for key in ("decimal", "truth_words") if not getattr(self, key)]
        return {key: value for key, value in super().stored.items() if key not in unset}


def _by_powers(fields: Sequence[NumberField]) -> Callable[[Sequence[float]], Any] | None:
    """For many fields: one record's terms as real parts, with NaN for a missing value.

    By the cosine form of the Chebyshev polynomials, Tk(u) is the real part of z^k, where z is d + i
    scaled to a length of 1. The trend is that of d + 3i.
    """
    if len(fields) < MANY_FIELDS or any(field.bounded for field in fields):
        return None
    count, pack = len(fields), struct.Struct("d8x" * len(fields)).pack
    heights = np.outer([TREND_REACH, 1], [field.scale for field in fields]).ravel()
    centres = np.array([field.centre for field in fields] * 2) - 1j * heights
    orders = np.arange(1, len(NumberField.gains) + 1).repeat(count)
    sources = np.arange(len(orders)) % count + count * (orders > 1)
    powers = orders.astype(complex)

    def powers_of(cells: Sequence[float]) -> Any:
        return np.sign(np.frombuffer(pack(*cells) * 2, complex) - centres)[sources] ** powers

    return powers_of
