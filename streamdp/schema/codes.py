"""The histogram that tells a numeric code, such as a postcode, from an amount.

Whole numbers are binned by their hash, and by the sign of the model's error on their record.
"""

import numpy as np

from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.fields.base import FIRST_NUMBER_BIN, MISSING_BIN

BUCKETS = 32
FRACTION_BIN = 0
# Small or round, as amounts often are, or neither × the hash × the error: below 0, none, above.
GRID = 2, BUCKETS, 3
CODE_BINS = FIRST_NUMBER_BIN + int(np.prod(GRID))
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def is_plain(numbers: Array) -> Integers:
    return np.asarray((np.abs(numbers) < 100) | (numbers % 10 == 0), np.int64)


def code_bins(cells: Array, signs: Integers) -> Integers:
    whole = np.abs(cells) < 2**53
    numbers = np.where(whole, cells, 0)
    whole &= numbers % 1 == 0
    mixed = numbers.astype(np.int64).view(np.uint64) * _MIXER
    buckets = (((mixed ^ mixed >> 32) * _MIXER) >> 32).astype(np.int64) % BUCKETS
    bins = FIRST_NUMBER_BIN + (is_plain(numbers) * BUCKETS + buckets) * 3 + signs + 1
    return np.where(whole, bins, np.where(cells == cells, FRACTION_BIN, MISSING_BIN))
