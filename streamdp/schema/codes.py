"""The histogram of remainders, which shows how often a field's values repeat.

It tells a category from an id by its hashes, and a numeric code from an amount by its values.
"""

import numpy as np

from streamdp.privacy.matrix import Array, Integers

MODULUS = 31  # a prime, so that neither neighbours nor round numbers crowd together
# Whole numbers have the first bins: `is_plain` × the remainder.
FRACTION_BIN, MISSING_BIN, BINS = range(2 * MODULUS, 2 * MODULUS + 3)


def is_plain(numbers: Array | Integers) -> Integers:
    """Return 1 for a small or round number, as amounts often are, and 0 for any other."""
    return np.asarray((np.abs(numbers) < 100) | (numbers % 10 == 0), np.int64)


def remainder_bins(cells: Array) -> Integers:
    whole = (np.abs(cells) < 2**53) & (cells == np.trunc(cells))
    numbers = np.where(whole, cells, 0).astype(np.int64)
    bins = is_plain(numbers) * MODULUS + numbers % MODULUS
    return np.where(whole, bins, np.where(cells == cells, FRACTION_BIN, MISSING_BIN))
