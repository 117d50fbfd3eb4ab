"""Tells an id from a category: an id's hashes spread evenly, since its values never repeat."""

import math

import numpy as np

from streamdp.privacy.matrix import Array
from streamdp.schema.fields.base import FIRST_NUMBER_BIN
from streamdp.schema.fields.hashed import CODE_MODULUS

BINS = 32
CODE_EDGES = np.linspace(0, CODE_MODULUS, BINS + 1)
# The chance that two records hold the same value: at most this for an id, at least for a category.
ID_REPEATS, CATEGORY_REPEATS = 1 / 100, 1 / 1000


def is_identifier(shares: Array, std: float, records: int, least: float) -> bool | None:
    """From a noisy histogram over CODE_EDGES. None if it cannot tell."""
    bins = shares[FIRST_NUMBER_BIN:][:BINS]
    if bins.sum() < 0.5:
        return None
    repeats, doubt = repeats_of(bins, std, records)
    if repeats - doubt > least * bins.sum() ** 2:
        return False
    return True if repeats + doubt < ID_REPEATS * bins.sum() ** 2 else None


def repeats_of(bins: Array, std: float, records: int) -> tuple[float, float]:
    """The chance that two slots hold the same value, from its hashes; and three of its σ."""
    count = len(bins)
    chance_variance = std**2 + 1 / (count * records)
    repeats = count * float(bins.var()) - (count - 1) * chance_variance
    return repeats, 3 * math.sqrt(2 * count) * chance_variance
