"""Shrinks the published weights by what is known of their noise. It is all post-processing.

Each preconditioned weight is taken alone, as `response`·truth + noise. The response and the noise
follow from the steps that were taken. How large true weights tend to be is estimated from each
family of like terms, and a weight is then replaced by its posterior mean.

Terms that vary together can each look like noise while their sum does not. So only a part of
each weight, which the caller gives, is judged in this way. The rest is published as it is.
A bucket that no survey has plainly seen is judged whole, because new values fall in such buckets.
"""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdp.privacy.matrix import Array, Floats, Integers
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import DenseField
from streamdp.training.moments import Occupancy

# The priors that a family may have: this part of its terms matter, with weights of this size.
PARTS = np.array([1.0, 0.3, 0.05, 0.005])[:, None, None]
SIZES = np.geomspace(0.03, 30, 8)[:, None, None]
# Until the weights say otherwise, most terms matter, and by more than a little.
PLAUSIBILITY = PARTS[:, 0] * np.minimum(SIZES[:, 0, 0], 1.5)
NEGLIGIBLE = 0.05  # a smaller factor is made 0
NEW_VALUES = 0.1  # the part of a category's values that may be new when it is scored
# A bucket that no survey has seen may be empty. Nothing then holds its weight, so it is noisier.
UNSEEN_NOISE = 1.3
LARGEST_EVIDENCE = 50.0  # as a logarithm. Beyond it, the chances would underflow


class Uncertainty(Struct, frozen=True):
    """For each term, of the newest iterate and of the average."""

    response: Array  # 2 × terms: how far each has come toward the truth
    noise: Array  # 3 × terms: the iterate's variance, the average's, and their covariance
    passing: Array  # more variance of the average, which later batches will cancel
    kept: Array  # the part of each weight that is published

    @classmethod
    def blank(cls, terms: int) -> "Uncertainty":
        return cls(np.zeros((2, terms)), np.zeros((3, terms)), np.zeros(terms), np.ones(terms))

    @property
    def distance(self) -> Array:
        """The variance of the iterate less the average."""
        variance: Array = self.noise[0] + self.noise[1] - 2 * self.noise[2]
        return variance

    def after_step(
        self, undone: Array, added: Array, newest: float, passing: Array
    ) -> "Uncertainty":
        """The step has `undone` this part of each error, and `added` this variance."""
        left, old = 1 - undone, 1 - newest
        (moved, mean_moved), (variance, mean_variance, covariance) = self.response, self.noise
        moved = 1 - left * (1 - moved)
        variance = left**2 * variance + added
        covariance = old * left * covariance
        mean_variance = old**2 * mean_variance + 2 * newest * covariance + newest**2 * variance
        return Uncertainty(
            np.array([moved, old * mean_moved + newest * moved]),
            np.array([variance, mean_variance, covariance + newest * variance]),
            passing,
            self.kept,
        )

    def with_shrinkage(
        self, encoding: Encoding, weights: Array, occupancy: Occupancy, alone: Array
    ) -> "Uncertainty":
        """`weights` are the preconditioned average. `alone` is the part of each to judge."""
        squares, rows = (weights**2).mean(axis=0), len(weights)
        response, noise = self.response[1], self.noise[1] + self.passing + 1e-12
        noise *= np.where(occupancy.seen, 1, UNSEEN_NOISE)
        # A bucket's weight counts only when a record falls in it, which suggests that others did.
        held = occupancy.chance * occupancy.share
        met = np.ones(encoding.size)
        for values in encoding.value_sets:
            new = (1 - occupancy.chance[values]) * NEW_VALUES / len(values)
            met[values] = held[values] / (held[values] + new)

        kept = np.ones(encoding.size)
        for alike in _families(encoding):
            odds = [_Odds(_evidence(squares[f], response[f], noise[f], rows)) for f in alike]
            fits = [
                each.fit(occupancy.chance[f[:, 0]]) for each, f in zip(odds, alike, strict=True)
            ]
            others = np.sum(fits, axis=0) + 1 / PLAUSIBILITY.size
            for family, each, fit in zip(alike, odds, fits, strict=True):
                belief = fit * (others - fit)
                matters, either = each.chances(met[family[:, 0]])
                chances = np.einsum(
                    "ps,psu->su", (belief / belief.sum()).astype(np.float32), matters / either
                )
                gain = SIZES**2 * response[family]
                factors = np.minimum(1, gain / (gain * response[family] + noise[family]))
                kept[family] = np.einsum("su,suk->uk", chances, factors)
        kept += (1 - kept) * (1 - alone) * occupancy.seen
        return replace(self, kept=kept * (kept >= NEGLIGIBLE))


def _families(encoding: Encoding) -> Iterator[list[Integers]]:
    """Families of a sort, each as units × terms. A unit's terms matter together, or not at all."""
    for kind, fields, _, terms in encoding.sections(DenseField):
        by_field = np.arange(terms.start, terms.stop).reshape(-1, len(fields)).T
        yield [by_field[:, : kind.leading]]
        if by_field.shape[1] > kind.leading:
            yield [by_field[:, kind.leading :]]
    if encoding.value_sets:
        yield [values[:, None] for values in encoding.value_sets]
    if encoding.pairs:
        yield [np.arange(encoding.size)[encoding.pair_terms, None]]


def _evidence(squares: Array, response: Array, noise: Array, rows: int) -> Array:
    """Sizes × units: the log of how much likelier a unit's weights are if it matters."""
    spread = (SIZES * response) ** 2 + noise
    each = np.log(noise / spread) + squares * (1 / noise - 1 / spread)
    evidence: Array = rows / 2 * each.sum(axis=2)
    return evidence


class _Odds:
    """How likely each unit's weights are if it matters and if not, scaled so the larger is 1."""

    def __init__(self, evidence: Array) -> None:
        self._log_scale = np.maximum(evidence, 0)
        logs = np.array([evidence - self._log_scale, -self._log_scale], np.float32)
        self._if_so, self._if_not = np.exp(np.maximum(logs, -LARGEST_EVIDENCE))

    def chances(self, occupied: Array) -> tuple[Floats, Floats]:
        """Parts × sizes × units, on that scale: that a unit matters, and that it does or not."""
        matters = (PARTS * occupied).astype(np.float32) * self._if_so
        return matters, matters + (1 - PARTS * occupied).astype(np.float32) * self._if_not

    def fit(self, occupied: Array) -> Array:
        """Parts × sizes: the chance of each prior, given this family alone."""
        fit = np.log(self.chances(occupied)[1]).sum(axis=2, dtype=np.float64)
        fit += self._log_scale.sum(axis=1)
        chances: Array = np.exp(fit - fit.max()) * PLAUSIBILITY
        chances /= chances.sum()
        return chances
