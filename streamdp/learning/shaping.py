"""Centres and weighs the terms during training, so that a clipped gradient carries more signal.

The published weights always apply to the plain terms. All-raw features are never shaped.
"""

import math

import numpy as np
from msgspec import Struct

from streamdp.learning.encoder import Array, Terms
from streamdp.learning.encoding import TERMS_PER_NUMBER, Encoding

NUMBER_GAINS = np.array([1.6, 0.5, 0.4, 0.3, 0.25])  # higher curves learn more slowly
CATEGORY_GAIN = 1.1
INTERCEPT_GAIN = 0.25
FIELD_LENGTH = 0.65  # of one field's terms, after the gains above
# How many standard deviations of noise a category's mean must pass: at first, and once known.
NEW_CATEGORY, KNOWN_CATEGORY = 4.4, 2.0
# Once a survey can see categories this common, the rarer ones get larger gains.
VISIBLE_SHARE, USUAL_SHARE, LEAST_SHARE = 0.3, 0.2, 0.05


class Shaping(Struct, frozen=True):
    mean: Array
    gain: Array

    def shape(self, terms: Terms) -> Terms:
        rows: Terms = terms - self.mean.astype(terms.dtype)
        rows *= self.gain.astype(terms.dtype)
        return rows

    def unshape(self, gradient: Array) -> Array:
        """The change in plain weights that equals a step along a gradient over shaped rows."""
        direction = gradient * self.gain
        direction[:, -1] -= direction @ self.mean  # without an intercept, the mean stays 0
        return direction


def row_length(encoding: Encoding) -> float:
    return FIELD_LENGTH * math.sqrt(max(1, len(encoding.names)))


def first_shaping(encoding: Encoding) -> Shaping | None:
    if len(encoding.raw) == len(encoding.names):
        return None
    gain = np.full(encoding.size, FIELD_LENGTH)
    gain[encoding.number_terms] = np.repeat(NUMBER_GAINS, len(encoding.numbers))
    gain[encoding.category_terms] = CATEGORY_GAIN
    gain /= row_length(encoding)
    if encoding.intercept:
        gain[-1] = INTERCEPT_GAIN
    return Shaping(np.zeros(encoding.size), gain)


def recentred(shaping: Shaping, encoding: Encoding, offset: Array, std: float) -> Shaping:
    """`offset` is the noisy mean of the shaped rows, without the intercept."""
    move = np.append(offset, 0.0)
    _shrink(move[: len(encoding.raw)], std)
    for alike in move[encoding.number_terms].reshape(TERMS_PER_NUMBER, -1):
        _shrink(alike, std)
    mean = shaping.mean + move / shaping.gain

    part = encoding.category_terms
    bar = np.where(shaping.mean[part] > 0, KNOWN_CATEGORY, NEW_CATEGORY) * std / shaping.gain[part]
    mean[part] = np.minimum(mean[part], 1) * (mean[part] > bar)
    rarity = np.sqrt(USUAL_SHARE / (np.maximum(mean[part], bar / 2) + LEAST_SHARE))
    gain = shaping.gain.copy()
    gain[part] = CATEGORY_GAIN / row_length(encoding) * np.where(bar < VISIBLE_SHARE, rarity, 1)
    return Shaping(mean, gain)


def _shrink(values: Array, std: float) -> None:
    """James–Stein, in place: toward the values' common mean, by as much as noise explains."""
    if count := len(values):
        common = values.mean()
        kept = max(0.0, 1 - (1 + 3 / math.sqrt(count)) * std**2 / (values.var() + 1e-30))
        values[:] = common * (common**2 > 9 * std**2 / count) + kept * (values - common)
