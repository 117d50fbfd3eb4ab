"""Integer noise from random bits."""

import math
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdp.privacy.entropy import Entropy
from streamdp.privacy.matrix import Integers

# −log of a density at |z|/scale. It must work on arrays and on exact fractions.
Energy = Callable[[Any], Any]

# 2^k·exp(−energy(k + x)) stays below this for both densities, all whole k ≥ 0 and x in [0, 1).
ENVELOPE = Fraction(5, 4)
# Floats decide a comparison only if it is clear by this much; their error is under 2^-40.
FLOAT_MARGIN = 2.0**-30
MOST_AT_ONCE = 1 << 16  # a draw takes about 250 bytes for each value


def discrete_gaussian(sigma: int, count: int, entropy: Entropy) -> Integers:
    """P(z) ∝ exp(−z²/2σ²), exactly."""
    return _by_rejection(lambda x: x * x / 2, sigma, count, entropy)


def discrete_laplace(scale: int, count: int, entropy: Entropy) -> Integers:
    """P(z) ∝ exp(−|z|/scale), exactly."""
    return _by_rejection(lambda x: x, scale, count, entropy)


def spherical_laplace(scale: int, dimension: int, entropy: Entropy) -> Integers:
    """One vector with density ∝ exp(−‖z‖/scale), rounded to integers."""
    # A Gamma(d) length in a uniform direction is a Gaussian whose variance is χ²(d + 1).
    # Mixing many draws leaves no single float to invert, and rounding drops the low bits.
    normals = _standard_normals(2 * dimension + 1, entropy)
    spread = scale * np.linalg.norm(normals[dimension:])
    limit = 2.0**62
    rounded: Integers = np.rint(normals[:dimension] * spread).clip(-limit, limit).astype(np.int64)
    return rounded


def _standard_normals(count: int, entropy: Entropy) -> NDArray[np.float64]:
    # Box–Muller. The exponential is built as whole·ln 2 + a remainder, so its tail has no end.
    first, second = (entropy.words(2 * count).reshape(2, count) >> 11) * 2.0**-53
    exponential = _geometric(count, entropy) * math.log(2) - np.log1p(-first / 2)
    normals: NDArray[np.float64] = np.sqrt(2 * exponential) * np.cos(2 * math.pi * second)
    return normals


def _geometric(count: int, entropy: Entropy) -> Integers:
    """P(k) = 2^−(k+1): the number of zero bits before the first one."""
    words = entropy.words(count)
    zeros = np.bitwise_count(~words & (words - np.uint64(1))).astype(np.int64)
    if (empty := words == 0).any():
        zeros[empty] += _geometric(int(empty.sum()), entropy)
    return zeros


def _by_rejection(energy: Energy, scale: int, count: int, entropy: Entropy) -> Integers:
    """Propose ±(whole·scale + part) with probability ∝ 2^−whole, and thin to the density."""
    part_mask = np.uint64((1 << (scale - 1).bit_length()) - 1)
    accepted = [np.empty(0, np.int64)]
    missing = count
    while missing > 0:
        words = entropy.words(3 * min(missing, MOST_AT_ONCE) + 8)
        words = words[(words & part_mask) < scale]
        part = (words & part_mask).astype(np.int64)
        negative = words >> 63 == 1
        whole = _geometric(len(words), entropy)
        coins = entropy.words(len(words))

        chance = np.exp(whole * math.log(2) - energy(whole + part / scale)) / float(ENVELOPE)
        gap = chance - coins * 2.0**-64
        keep = gap > 0
        for i in np.flatnonzero(np.abs(gap) < FLOAT_MARGIN):
            exponent = energy(int(whole[i]) + Fraction(int(part[i]), scale))
            keep[i] = _is_below(int(coins[i]), 2 ** int(whole[i]) / ENVELOPE, exponent, entropy)

        size = whole * scale + part
        keep &= ~(negative & (whole == 0) & (part == 0))  # or zero would come twice as often
        accepted.append(np.where(negative, -size, size)[keep][:missing])
        missing -= len(accepted[-1])
    return np.concatenate(accepted)


def _is_below(coin: int, factor: Fraction, exponent: Fraction, entropy: Entropy) -> bool:
    """Whether a uniform real that opens with the 64 bits of `coin` is < factor·exp(−exponent)."""
    bits = 64
    while True:
        context = Context(prec=bits)  # decimal digits, each worth more than three bits
        power = context.divide(Decimal(-exponent.numerator), Decimal(exponent.denominator))
        chance = factor * Fraction(context.exp(power))
        error = Fraction(1, 2**bits)
        if Fraction(coin + 1, 2**bits) <= chance - error:
            return True
        if Fraction(coin, 2**bits) >= chance + error:
            return False
        coin = coin << 64 | int(entropy.words(1)[0])
        bits += 64
