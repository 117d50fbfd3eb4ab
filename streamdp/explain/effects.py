"""How one field or pair moves the logit, and whether that is more than its noise."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamdp.explain.axes import Axis
from streamdp.privacy.matrix import Array, Integers

BAND = 2.0  # standard deviations, either way
ALPHA = 0.001  # the chance, for each of two tests, that noise alone passes it
NOISE_MARGIN = 1.15  # the tests allow for this much more noise, since its estimate is approximate
# Five terms on a noisy centre and scale miss a smooth curve by about this part of its size.
SHAPE_ERROR = 0.07


class Strength(NamedTuple):
    """The mean squares of an effect and of its noise over records, in log-odds."""

    size: float  # of the effect
    noise: float  # that noise alone would give
    dof: float  # the degrees of freedom of that noise

    def times(self, share: float) -> "Strength":
        return Strength(share * self.size, share * self.noise, self.dof)


@dataclass(frozen=True, kw_only=True)
class Effect:
    """Log-odds at some points, against those of the average record that holds the field."""

    title: str = ""  # needed if its field has several effects
    note: str = ""
    labels: list[str]
    values: Array  # rows of the weights × points
    noise: Array  # the standard deviation at each point
    bias: Array  # like `values`: about how far they fall short of the truth in every run alike
    shares: Array  # of the records that each point stands for; 0 if that is unknown
    is_surveyed: bool = False  # if not, the shares are a guess
    level: Array  # for each row, what the average record gets, which `values` leave out
    level_variance: float = 0.0
    strength: Strength
    comparisons: int  # how many of its points have independent noise
    usual: Integers  # the points that records are taken to hold; of bars, those to show, in order
    deviations: Array | float = BAND  # standard deviations of noise in each cutoff

    @property
    def errors(self) -> Array:
        """The root mean square distance of `values` from the truth. 0 if the noise is unknown."""
        return np.asarray(np.hypot(self.noise, self.bias) * self.noise.any())

    @property
    def cutoffs(self) -> Array:
        """For each point, the distance from 0 beyond which its value is more than noise."""
        return self.deviations * self.noise

    def stands_out(self, among: int) -> bool:
        """Whether it exceeds its noise, overall or at a point. `among` effects share ALPHA."""
        size, noise, dof = self.strength
        rows, deviate = max(1, len(self.values) - 1), NormalDist().inv_cdf
        if not self.noise.any():
            return False
        peak = (np.abs(self.values) / np.maximum(self.noise, 1e-9))[:, self.usual].max(initial=0)
        if peak / NOISE_MARGIN > -deviate(ALPHA / (2 * among * self.comparisons * rows)):
            return True
        # Wilson and Hilferty: the cube root of a chi-square is nearly normal.
        variance = 2 / (9 * dof * rows)
        bar = 1 - variance - deviate(ALPHA / among) * math.sqrt(variance)
        return noise > 0 and size / NOISE_MARGIN**2 > noise * bar**3


@dataclass(frozen=True, kw_only=True)
class Curve(Effect):
    points: Array  # rising, in the field's own units
    axis: Axis


class Bars(Effect):
    """An effect whose points are separate values."""


@dataclass(frozen=True, kw_only=True)
class Grid(Effect):
    """A pair's effect. Its points are in row-major order."""

    names: tuple[str, str]
    row_labels: list[str]
    column_labels: list[str]


def strength_of(values: Array, noises: Array, shares: Array) -> Strength:
    """Measure an effect. Each row of `noises` is what one independent source adds at the points."""
    size = float((values**2).mean(axis=0) @ shares)
    covariance = noises * shares @ noises.T
    noise = float(np.trace(covariance))
    return Strength(size, noise, effective_dof(noise, float((covariance**2).sum())))


def effective_dof(trace: float, trace_of_square: float) -> float:
    """Return Satterthwaite's degrees of freedom for a sum of squares with this covariance."""
    return max(1.0, trace**2 / trace_of_square) if trace_of_square > 0 else 1.0
