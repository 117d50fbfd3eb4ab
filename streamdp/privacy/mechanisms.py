"""Statistics that take records in and give only noisy values out.

Each gathers records with `add`. `release` noises what was gathered and starts again empty.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import islice
from operator import attrgetter
from statistics import NormalDist
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streamdp.errors import SettingsError
from streamdp.privacy.clipping import GRID, clipped_sum
from streamdp.privacy.entropy import Entropy, Secret
from streamdp.privacy.matrix import Bins, Floats, Integers, Matrix
from streamdp.privacy.name_counts import NameCounts
from streamdp.privacy.noise import Noise
from streamdp.privacy.plan import Plan, Share

# One counted record, in grid units. A fine grid lets a whole-number σ waste almost nothing.
ONE = 2**16
FIRST_COEFFICIENT = 128
FEW_BINS = 2  # for which comparing is quicker than `bincount`
NAMES_AT_ONCE = 1 << 16  # that are noised


class Noisy(Struct, frozen=True):
    """A sum that may be published, and the noise in each of its values."""

    values: NDArray[np.float64]
    std: float


def band_coefficients(bands: int) -> Integers:
    """Whole numbers close to a multiple of C(2k, k)/4^k, the square root of a running sum."""
    if bands == 1:
        return np.ones(1, np.int64)
    return np.array([round(FIRST_COEFFICIENT * math.comb(2 * k, k) / 4**k) for k in range(bands)])


class ClippedSum(Secret):
    """Sums of outer products. Their noise is correlated across `bands` releases."""

    def __init__(
        self, share: Share, entropy: Entropy, shape: tuple[int, int], bands: int = 1
    ) -> None:
        if share.pure and bands > 1:
            raise SettingsError("correlated noise needs delta above 0: set bands = 1")
        self._coefficients = band_coefficients(bands)
        self._sensitivity = 2 * GRID * math.sqrt(int(self._coefficients @ self._coefficients))
        self._entropy = entropy
        self._newest_noise = Noise(share, entropy, self._sensitivity)
        self._owed: deque[Noise] = deque(maxlen=bands)  # by each batch that is still in the band
        self._shape = shape
        # Rings: row t mod B holds batch t's exact sum, and the noisy estimate of it.
        self._exact = np.zeros((bands, shape[0] * shape[1]), np.int64)
        self._estimates = np.zeros(self._exact.shape)
        self._released = 0

    @property
    def _now(self) -> int:
        return self._released % len(self._coefficients)

    def go_on(self, share: Share, sources: Integers) -> None:
        """Between batches: change the share, and the right factor's columns, in the same segment.

        `sources` gives each new column's old index, or −1 for none.
        """
        known, was_pure = sources[sources >= 0], self._newest_noise.shape != "gaussian"
        if len(set(known.tolist())) < len(known) or share.pure != was_pure:
            raise ValueError("a column cannot be repeated, nor the kind of noise changed")

        def moved(ring: NDArray[Any]) -> NDArray[Any]:
            columns = ring.reshape(len(ring), *self._shape).take(sources, axis=2)
            columns[..., sources < 0] = 0
            return columns.reshape(len(ring), -1)

        if not np.array_equal(sources, np.arange(self._shape[1])):
            self._exact = moved(self._exact)  # one at a time, as they are most of a wide model
            self._estimates = moved(self._estimates)
        self._shape = self._shape[0], len(sources)
        self._newest_noise = Noise(share, self._entropy, self._sensitivity)

    def add(self, left: Floats, right: Matrix, clip: float) -> NDArray[np.bool_]:
        """Tells which records were clipped, which is as secret as they are."""
        total, clipped = clipped_sum(left, right, clip)
        if total.shape != self._shape:  # broadcasting would count a term several times
            raise ValueError("the factors do not fit the sum")
        self._exact[self._now] += total.ravel()
        return clipped

    def release(self, clip: float) -> Noisy:
        bands, now = len(self._coefficients), self._now
        by_row = self._coefficients[(now - np.arange(bands)) % bands]
        self._owed.append(self._newest_noise)
        noise = max(self._owed, key=attrgetter("scale"))
        noisy = noise.add(np.einsum("k,kj->j", by_row, self._exact))
        self._released += 1
        self._exact[self._now] = 0

        # From here on it is post-processing: solve for this batch's sum.
        first = float(self._coefficients[0])
        self._estimates[now] = 0
        self._estimates[now] = (noisy - by_row @ self._estimates) / first
        unit = clip / GRID
        std = noise.std(noisy.size) / first * unit
        return Noisy((self._estimates[now] * unit).reshape(self._shape), std)


def noisy_sum(total: Integers, share: Share, entropy: Entropy, clip: float) -> Noisy:
    """Of an exact sum in units of clip/GRID, to which a record adds a norm of at most GRID."""
    noise, unit = Noise(share, entropy, 2 * GRID), clip / GRID
    return Noisy(noise.add(total).astype(np.float64) * unit, noise.std(total.size) * unit)


class Histograms(Secret):
    """One histogram for each field. A record falls in at most one bin of each."""

    def __init__(self, share: Share, entropy: Entropy, fields: int, bins: int) -> None:
        self._noise = Noise(share, entropy, l2=ONE * math.sqrt(2 * fields), l1=ONE * 2 * fields)
        self._counts = np.zeros((fields, bins), np.int64)
        self.std = self._noise.std(fields * bins) / ONE

    def add(self, chosen: Bins) -> None:
        """`chosen` is records × fields. A bin out of range counts nowhere."""
        fields, bins = self._counts.shape
        if chosen.shape[1:] != (fields,):  # broadcasting would count a record several times
            raise ValueError("the bins do not fit the histograms")
        if bins <= FEW_BINS:
            self._counts += np.transpose([(chosen == each).sum(axis=0) for each in range(bins)])
            return
        cells = chosen + np.arange(fields) * bins
        if chosen.size and not 0 <= chosen.min() <= chosen.max() < bins:
            cells = cells[(chosen >= 0) & (chosen < bins)]
        self._counts += np.bincount(cells.ravel("K"), minlength=fields * bins).reshape(fields, bins)

    def release(self) -> Noisy:
        noisy = self._noise.add(self._counts * ONE)
        self._counts[:] = 0
        return Noisy(noisy / ONE, self.std)


class Tally(Secret):
    """Sums of values between 0 and 1. A column's noise is `std` divided by its weight.

    A record adds to at most one of the `exclusive` columns, so replacing it moves at most two.
    """

    def __init__(
        self,
        share: Share,
        entropy: Entropy,
        weights: Sequence[float],
        exclusive: Iterable[int] = (),
    ) -> None:
        self._tops = np.ceil(np.array(weights) * ONE).astype(np.int64)
        self._exclusive = sorted(set(exclusive), key=lambda column: -self._tops[column])
        moved = np.delete(self._tops, self._exclusive[2:])
        self._noise = Noise(share, entropy, l2=math.sqrt(int(moved @ moved)), l1=int(moved.sum()))
        self._sums = np.zeros(len(weights), np.int64)
        self.std = self._noise.std(len(weights)) / ONE

    def add(self, values: Floats) -> None:
        with np.errstate(invalid="ignore"):
            scaled = values.clip(0, 1)
            scaled *= self._tops.astype(values.dtype)
            whole = scaled.astype(np.int32)
        # Bounded as integers, so it holds whatever the floats were.
        np.minimum(np.maximum(whole, 0, out=whole), self._tops.astype(np.int32), out=whole)
        free = np.ones(len(whole), np.bool_)
        for column in self._exclusive:
            whole[:, column] *= free
            free &= whole[:, column] == 0
        self._sums += whole.sum(axis=0)

    def release(self) -> Noisy:
        noisy = self._noise.add(self._sums)
        self._sums[:] = 0
        return Noisy(noisy / self._tops, self.std)


class Votes(Secret):
    """Finds names that many records hold. A record votes for at most `most` of them."""

    def __init__(self, plan: Plan, share: Share, entropy: Entropy, most: int) -> None:
        self._most = most
        self._noise = Noise(share, entropy, l2=ONE * math.sqrt(2 * most))
        # A vote has the same fraction of δ′ as of ρ, so a record's votes never pass δ′ together.
        fraction = share.amount / plan.per_record
        tail = fraction * plan.names_delta / (plan.passes * plan.cap * most)
        # The discrete tail is at most the continuous one, moved by one grid unit.
        margin = math.ceil(self._noise.scale * -NormalDist().inv_cdf(tail)) + 2
        self._threshold = plan.cap * ONE + margin
        self._counts = NameCounts()

    @property
    def threshold(self) -> float:
        return self._threshold / ONE

    def add(self, ballots: Iterable[Iterable[str]]) -> None:
        for names in ballots:
            self._counts.add(sorted(set(names))[: self._most])

    def release(self) -> dict[str, float]:
        """The names that pass, sorted, with their noisy counts."""
        counts, self._counts, passed = iter(self._counts), NameCounts(), {}
        while True:
            part = list(islice(counts, NAMES_AT_ONCE))
            noisy = self._noise.add(np.array([count * ONE for _, count in part], np.int64))
            for i in np.flatnonzero(noisy > self._threshold):
                passed[part[i][0]] = float(noisy[i] / ONE)
            if len(part) < NAMES_AT_ONCE:
                return passed
