"""A number's centre and scale, from noisy histograms whose bins narrow in on its values."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from streamdp.learning.encoder import Array, fill_number_terms
from streamdp.learning.encoding import TERMS_PER_NUMBER, NumberField
from streamdp.learning.shaping import NUMBER_GAINS

# A histogram opens with these two bins, and the bins for numbers follow.
TEXT_BIN, MISSING_BIN, FIRST_NUMBER_BIN = 0, 1, 2
# From 2e-8 to 1e14. The factor keeps round numbers off the edges. The middle bin means zero.
_POWERS = 1.5 * 4.0 ** np.arange(-13, 24)
FIRST_EDGES = np.concatenate([-_POWERS[::-1], _POWERS])
# How many standard deviations of noise a bin must pass: anywhere, and where mass is expected.
NEW_BIN, NEAR_BIN = 4.4, 2.7
LEAST_MASS = 1e-3
PIECES = 16  # that a bin with all of the mass is cut into
NARROWEST = 1e-11  # of a bin, relative to its edges
SPREAD_LEVEL = 0.75
POINT_MASS = 1e-3  # of the distance to the 5th or 95th percentile
_LEVELS = (np.arange(256) + 0.5) / 256


class Sketch(Struct, frozen=True):
    """What is believed about one field's numbers."""

    edges: Array
    mass: Array  # as a share of all slots
    surveys: int = 0

    @classmethod
    def blank(cls) -> "Sketch":
        return cls(FIRST_EDGES, np.zeros(len(FIRST_EDGES) - 1))

    def refined(self, seen: Array, others: float, std: float) -> "Sketch":
        """`seen` is the noisy share in each bin, and `others` the share that is not a number."""
        edges = self.edges
        zero = (edges[:-1] < 0) & (edges[1:] > 0)
        sure = seen > NEW_BIN * std + LEAST_MASS
        expected = (self.mass > 0) | zero | (np.convolve(sure, [1, 1, 1], "same") > 0)
        sure |= expected & (seen > NEAR_BIN * std + LEAST_MASS)
        # An unsure bin keeps what it had, as far as this survey allows.
        rest = np.where(sure, 0, np.clip(seen + 2 * std, 0, self.mass))
        room = max(0.0, 1 - others - seen[sure].sum())
        mass = np.where(sure, seen, rest * min(1.0, room / (rest.sum() + 1e-12)))
        if not mass.any():
            return Sketch(edges, self.mass, self.surveys + 1)

        whole = zero | (np.diff(edges) < NARROWEST * np.abs(edges[1:]))
        pieces = np.where(whole, 1, np.ceil(PIECES * mass / mass.sum()).clip(1)).astype(int)
        cuts = np.append(0, np.cumsum(np.repeat(1 / pieces, pieces)))
        finer = np.interp(cuts, np.arange(len(edges)), edges)
        return Sketch(finer, np.repeat(mass / pieces, pieces), self.surveys + 1)

    def quantiles(self) -> Array:
        shares = np.append(0, np.cumsum(self.mass)) / self.mass.sum()
        values = np.interp(_LEVELS, shares, self.edges)
        return np.where(np.abs(values) <= _POWERS[0], 0.0, values)


class Rescaling(NamedTuple):
    field: NumberField
    carry: Array  # old weights → new ones that give nearly the same function of the field
    old_means: Array
    new_means: Array
    variance: float  # of the new terms, after their gains


def rescale(field: NumberField, sketch: Sketch) -> Rescaling | None:
    if not sketch.mass.any():
        return None
    values = sketch.quantiles()
    centre = float(values[len(values) // 2])
    distances = np.abs(values - centre)
    # A field that mostly holds one value, such as 0 or −1, is scaled by its other values.
    apart = distances > POINT_MASS * distances[[len(values) // 20, -len(values) // 20]].max()
    distances = np.sort(distances[apart])
    if not len(distances):
        return None
    scale = float(distances[int(SPREAD_LEVEL * len(distances))])

    terms = np.empty((TERMS_PER_NUMBER, 2, len(values)))
    deviations = np.array([(values - field.centre) / field.scale, (values - centre) / scale])
    fill_number_terms(terms, deviations, ())
    old_means, new_means = terms.mean(axis=2).T
    old, new = terms[:, 0] - old_means[:, None], terms[:, 1] - new_means[:, None]
    ridge = np.diag(0.003 * len(values) / NUMBER_GAINS**2)
    return Rescaling(
        NumberField(field.name, centre, scale, declared=field.declared),
        np.linalg.solve(new @ new.T + ridge, new @ old.T),
        old_means,
        new_means,
        float(new.var(axis=1) @ NUMBER_GAINS**2),
    )
