"""One record's logit with two classes, in plain Python: NumPy's calls cost more than they save.

Tests hold it equal to the Encoder.
"""

from collections.abc import Sequence
from math import hypot, sqrt

import numpy as np

from streamdp.learning.encoder import LARGEST_RAW, TREND_REACH, Array, Encoder
from streamdp.learning.encoding import DEGREES, TERMS_PER_NUMBER

# Column k holds the coefficients of T_k as a polynomial in u.
_POWERS = np.array(
    [
        np.pad(np.polynomial.chebyshev.cheb2poly([0] * k + [1]), (0, max(DEGREES) - k))
        for k in DEGREES
    ]
).T

# A number's centre, squared scale and squared reach; its weights of the trend and of u to u⁵.
Curve = Sequence[float]


class Logit:
    def __init__(self, encoder: Encoder, weights: Array) -> None:
        self.weights, self._encoder = weights, encoder
        encoding, row = encoder.encoding, weights[0]
        by_kind = row[encoding.number_terms].reshape(TERMS_PER_NUMBER, -1)
        powers = _POWERS @ by_kind[1:]
        squares = np.minimum(encoder.scales, LARGEST_RAW) ** 2
        table = [encoder.centres, squares, TREND_REACH**2 * squares, by_kind[0]]
        self._curves: list[Curve] = list(map(tuple, np.vstack([*table, powers[1:]]).T.tolist()))
        self._constants: list[float] = powers[0].tolist()
        self._row: list[float] = row.tolist()
        self._intercept = self._row[-1] if encoding.intercept else 0.0
        self._base = self._intercept + sum(self._constants)
        self._other_kinds = bool(encoding.raw or encoding.listed or encoding.hashed)

    def of_free_numbers(self, values: Sequence[float]) -> float | None:
        """For a value of each number, none of them bounded. None if one is missing or huge."""
        if not hypot(*values) < LARGEST_RAW:
            return None
        total = self._base
        for value, (centre, near, far, trend, a, b, c, d, e) in zip(values, self._curves):  # noqa: B905
            x = value - centre
            square = x * x
            u = x / sqrt(square + near)
            total += trend * x / sqrt(square + far) + u * (a + u * (b + u * (c + u * (d + u * e))))
        return total

    def of_cells(self, cells: Sequence[float]) -> float:
        numbers = cells[self._encoder.number_cells]
        if len(self._encoder.bounded) or (total := self.of_free_numbers(numbers)) is None:
            total = self._of_any_numbers(numbers)
        return total + self._of_others(cells) if self._other_kinds else total

    def _of_any_numbers(self, values: Sequence[float]) -> float:
        total, fields = self._intercept, self._encoder.encoding.numbers
        for value, field, curve, constant in zip(
            values, fields, self._curves, self._constants, strict=True
        ):
            if value == value:
                centre, _, _, trend, a, b, c, d, e = curve
                x, limit = (value - centre) / field.scale, 1.0 if field.bounded else LARGEST_RAW
                u = t = x = limit if x > limit else -limit if x < -limit else x
                if not field.bounded:
                    u, t = x / hypot(x, 1.0), x / hypot(x, TREND_REACH)
                total += constant + trend * t + u * (a + u * (b + u * (c + u * (d + u * e))))
        return total

    def _of_others(self, cells: Sequence[float]) -> float:
        encoder, row, total = self._encoder, self._row, 0.0
        for place, value in enumerate(cells[: encoder.number_cells.start]):
            if value == value:
                total += row[place] * max(-LARGEST_RAW, min(LARGEST_RAW, value))
        for index, start in zip(cells[encoder.listed_cells], encoder.listed_starts, strict=True):
            if index == index:
                total += row[start + int(index)]
        codes = cells[encoder.hashed_cells]
        for code, salt, muted in zip(codes, encoder.salts, encoder.muted, strict=True):
            if code == code and not muted:
                total += row[encoder.bucket(int(code), salt)]
        return total
