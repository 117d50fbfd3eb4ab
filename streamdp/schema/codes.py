"""The histogram that tells a numeric code, such as a postcode, from an amount.

Whole numbers are binned by their remainder, and by the sign of the model's error on their record.
"""

import numpy as np

from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.fields.base import FIRST_NUMBER_BIN, MISSING_BIN

BUCKETS = 31  # a prime, so that neither neighbours nor round numbers crowd together
FRACTION_BIN = 0
# The histogram's axes: `is_plain`, the remainder, and the error's sign.
GRID = 2, BUCKETS, 3
CODE_BINS = FIRST_NUMBER_BIN + int(np.prod(GRID))


def is_plain(numbers: Array) -> Integers:
    """Return 1 for a small or round number, as amounts often are, and 0 for any other."""
    return np.asarray((np.abs(numbers) < 100) | (numbers % 10 == 0), np.int64)


def code_bins(cells: Array, signs: Integers) -> Integers:
    whole = np.abs(cells) < 2**53
    numbers = np.where(whole, cells, 0)
    whole &= numbers % 1 == 0
    buckets = numbers.astype(np.int64) % BUCKETS
    bins = FIRST_NUMBER_BIN + (is_plain(numbers) * BUCKETS + buckets) * 3 + signs + 1
    return np.where(whole, bins, np.where(cells == cells, FRACTION_BIN, MISSING_BIN))
