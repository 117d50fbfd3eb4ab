"""A field's quantiles, from noisy histograms whose bins narrow in on its values."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streamdp.privacy.matrix import Array

# From 2e-8 to 7e18. The factor keeps round numbers off the edges. The middle bin means zero.
_POWERS = 1.5 * 4.0 ** np.arange(-13, 32)
FIRST_EDGES = np.concatenate([-_POWERS[::-1], _POWERS])
# How many standard deviations of noise a bin must pass: anywhere, and where mass is expected.
NEW_BIN, NEAR_BIN = 4.4, 2.7
# If the mass that is yet to be found passes the first, the best two bins need only the second.
UNFOUND, LIKELIEST_BINS = 2, 3.2
REFUTED = 2  # a bin, or a run of bins, loses mass if a survey sees so many σ less
LEAST_MASS = 1e-3
PIECES = 16  # that a bin with all of the mass is cut into
NARROWEST = 1e-11  # of a bin, relative to its edges
_LEVELS = (np.arange(256) + 0.5) / 256


class Sketch(Struct, frozen=True):
    """An estimate of how one field's numbers are spread."""

    edges: Array
    mass: Array  # as a share of all slots
    surveys: int = 0
    # For bins that have no mass yet: what all surveys together saw there, and 1 / its variance.
    hints: Array | None = None
    precision: float = 0.0

    @classmethod
    def blank(cls) -> "Sketch":
        return cls(FIRST_EDGES, np.zeros(len(FIRST_EDGES) - 1))

    def refined(self, seen: Array, others: float, std: float, *, diluted: bool = False) -> "Sketch":
        """`seen` is the noisy share in each bin, and `others` the share that is not a number.

        If it is `diluted` by slots that were rejected or over a cap, missing mass tells nothing.
        """
        edges = self.edges
        zero = (edges[:-1] < 0) & (edges[1:] > 0)
        sure = seen > NEW_BIN * std + LEAST_MASS
        expected = (self.mass > 0) | zero | _beside(sure & ~zero)
        sure |= expected & (seen > NEAR_BIN * std + LEAST_MASS)
        precision = self.precision + std**-2
        earlier = 0 if self.hints is None else self.hints * self.precision
        hints = np.where(sure | (self.mass > 0), 0, (earlier + seen / std**2) / precision)
        # An unsure bin keeps what it had, as far as this survey allows.
        had = _without_refuted_runs(np.where(sure, 0, self.mass), seen, std)
        rest = np.clip(seen + REFUTED * std, 0, had)
        room = max(0.0, 1 - others - seen[sure].sum())
        mass = np.where(sure, seen, rest * min(1.0, room / (rest.sum() + 1e-12)))
        if not mass.any():
            return Sketch(edges, self.mass, self.surveys + 1, hints, precision)
        unfound = not diluted and 1 - others - mass.sum() > UNFOUND * std
        mass += hints * _faint_bins(hints, precision**-0.5, unfound=unfound)

        whole = zero | (np.diff(edges) < NARROWEST * np.abs(edges[1:]))
        pieces = np.where(whole, 1, np.ceil(PIECES * mass / mass.sum()).clip(1)).astype(int)
        cuts = np.append(0, np.cumsum(np.repeat(1 / pieces, pieces)))
        finer = np.interp(cuts, np.arange(len(edges)), edges)
        mass, hints = np.repeat([mass / pieces, hints * (mass == 0)], pieces, axis=1)
        return Sketch(finer, mass, self.surveys + 1, hints, precision)

    def quantiles(self) -> Array:
        shares = np.append(0, np.cumsum(self.mass)) / self.mass.sum()
        values = np.interp(_LEVELS, shares, self.edges)
        return np.where(np.abs(values) <= _POWERS[0], 0.0, values)


def _beside(bins: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.convolve(bins, [1, 1, 1], "same") > 0


def _without_refuted_runs(mass: Array, seen: Array, std: float) -> Array:
    """Once mass that noise made up is cut into pieces, only their total can show it to be false."""
    held = mass > 0
    runs = np.cumsum(held & ~np.append(False, held[:-1])) * held
    claimed, shown, bins = (np.bincount(runs, each * held)[runs] for each in (mass, seen, 1.0))
    refuted = held & (shown + REFUTED * std * np.sqrt(bins) < claimed)
    kept: Array = np.divide(shown.clip(0), claimed, out=np.ones(len(mass)), where=refuted)
    return mass * kept


def _faint_bins(hints: Array, std: float, *, unfound: bool) -> NDArray[np.bool_]:
    """Such as the few amounts of a field that is mostly 0, which no one survey shows."""
    found = hints > NEW_BIN * std + LEAST_MASS
    by_two = np.maximum((hints[:-1] + hints[1:]) / 2**0.5, np.maximum(hints[:-1], hints[1:]))
    best = by_two.argmax()
    if unfound and by_two[best] > LIKELIEST_BINS * std + LEAST_MASS:
        found[best : best + 2] |= hints[best : best + 2] > std
    return found
