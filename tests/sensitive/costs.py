"""What two runs on one tape cost, against what the budget allows them."""

from collections import Counter

import numpy as np
from scipy import stats

from streamdp.privacy.plan import NAMES_DELTA_SHARE, largest_rho
from streamdp.schema.budget import stage_fractions

LONE_NAMES = "lone names"


class Overspend(AssertionError):
    pass


class Bill:
    """`slots` are those of the changed records that count, in every pass and period.

    A cost belongs to the stage that its record was in, even if it is paid in a later one.
    The shares come from the settings and the fractions, never from what scaled the noise.
    """

    def __init__(self, tape, spec, slots, periods=1):
        self._spec, self._all_batches = spec, tape.batches
        self.batches = [next(b for b in tape.batches if slot in b.slots) for slot in slots]
        (topic,) = {batch.topic for batch in self.batches}
        self.budget, names_delta = (periods * each for each in _budget(spec.settings, topic))

        self.shares = Counter()
        for batch in self.batches:
            for statistic, fraction in self._fractions(batch).items():
                self.shares[statistic] += self.budget * fraction / len(slots)
        self.costs = Counter()
        lone = np.zeros(2)
        for one, other in zip(*tape.runs, strict=True):
            assert _query(one) == _query(other), "a record changed which sums are noised, or how"
            self.costs[one.statistic] += _cost(one, other)
            lone += _lone_chance(one, other), _lone_chance(other, one)
        self.total = self.costs.total()
        self.costs[LONE_NAMES], self.shares[LONE_NAMES] = lone.max(), names_delta

    @property
    def spent(self):
        """The part of its share that each statistic spent, and of the budget that all did."""
        parts = {name: self.costs[name] / share for name, share in self.shares.items() if share}
        return parts | {"total": self.total / self.budget}

    def check(self):
        for batch in self._all_batches:
            fractions = self._fractions(batch).values()
            if min(fractions) < 0 or sum(fractions) > 1 + 1e-12:
                raise Overspend(f"fractions of stage {batch.stage.number}: {list(fractions)}")
        for name, cost in self.costs.items():
            if not cost <= self.shares[name]:
                raise Overspend(f"{name} cost {cost:.6g}, with a share of {self.shares[name]:.6g}")
        if not self.total <= self.budget:
            raise Overspend(f"total cost {self.total:.6g}, with a budget of {self.budget:.6g}")

    def _fractions(self, batch):
        return stage_fractions(self._spec, batch.stage, batch.encoding)


def _budget(settings, topic):
    """ρ, or ε if δ = 0; and δ′."""
    privacy = settings.privacy
    epsilon = privacy.topic_epsilon.get(topic, privacy.epsilon)
    if privacy.delta == 0:
        return epsilon, 0.0
    names_delta = privacy.delta * NAMES_DELTA_SHARE if settings.features is None else 0.0
    return largest_rho(epsilon, privacy.delta - names_delta), names_delta


def _query(release):
    size = None if release.threshold else release.exact.shape
    return release.statistic, release.shape, release.scale, release.threshold, size


def _counts(vote):
    return dict(zip(vote.names, vote.exact.tolist(), strict=True))


def _cost(one, other):
    """ρ for Gaussian noise, or else ε. In a vote, it is for the names that both streams hold."""
    if one.threshold:
        theirs = _counts(other)
        gap = np.array([n - theirs[name] for name, n in _counts(one).items() if name in theirs])
    else:
        gap = (one.exact - other.exact).ravel()
    gap = gap / one.scale
    if one.shape == "laplace":
        return np.abs(gap).sum()
    return gap @ gap / 2 if one.shape == "gaussian" else np.sqrt(gap @ gap)


def _lone_chance(vote, other):
    """Of publishing a name that the other stream does not hold."""
    if not (lone := set(vote.names) - set(other.names)):
        return 0.0
    counts = _counts(vote)
    # On so fine a grid, the discrete tail is the continuous one from half a unit on.
    return stats.norm.sf([(vote.threshold + 0.5 - counts[n]) / vote.scale for n in lone]).sum()
