"""From a budget to noise scales. The same object states the claim."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamdp.errors import SettingsError
from streamdp.privacy.matrix import Array

# The part of δ that pays for thresholding field names.
NAMES_DELTA_SHARE = 0.1
# Every scale is raised by this factor, which is far more than float rounding can take away.
ROUNDING_MARGIN = 1 + 1e-9
# Larger noise would wrap around in 64 bits: still private, but useless.
LARGEST_SCALE = 2**57
LARGEST_MULTIPLIER = 10_000
TOO_SMALL = "each record's budget is too small to learn from: raise epsilon"
MOST_PERIODS = 2**53


@lru_cache(maxsize=64)
def largest_rho(epsilon: float, delta: float) -> float:
    """A ρ for which ρ-zCDP implies (ε, δ)-DP. Every order α gives one, so take the best."""
    orders, slack = _conversions(delta)
    return float(np.max((epsilon - slack) / orders))


@lru_cache(maxsize=64)
def least_epsilon(rho: float, delta: float) -> float:
    """The other way round."""
    orders, slack = _conversions(delta)
    return float(np.min(orders * rho + slack)) * ROUNDING_MARGIN


def _conversions(delta: float) -> tuple[Array, Array]:
    """Orders α, and for each the amount by which ε must pass αρ."""
    excess = np.logspace(-6, 9, 30_001)  # α − 1
    log_alpha = np.log1p(excess)
    slack = (-math.log(delta) - log_alpha) / excess - np.log1p(1 / excess)
    return 1 + excess, slack


class Loss(NamedTuple):
    epsilon: float
    delta: float


@dataclass(frozen=True)
class Share:
    """What one statistic may spend on one record in one pass: ρ, or ε if `pure`."""

    amount: float
    pure: bool

    def scale(self, sensitivity: float) -> int:
        """σ of a Gaussian or, if `pure`, the b of a density ∝ exp(−‖z‖/b)."""
        divisor = self.amount if self.pure else math.sqrt(2 * self.amount)
        if sensitivity >= LARGEST_SCALE * divisor:
            raise SettingsError(TOO_SMALL)
        return max(1, math.ceil(sensitivity / divisor * ROUNDING_MARGIN))


@dataclass(frozen=True)
class Plan:
    epsilon: float
    delta: float
    max_per_person: int | None = None
    passes: int = 1
    finds_names: bool = False
    topic_epsilon: Mapping[str, float] = field(default_factory=dict)
    period_seconds: float | None = None  # with it, ε and δ are for one period
    lifetime_limit: float | None = None  # on the ε of all periods together
    event_window: int | None = None  # for how many slots an event's id is remembered
    # The model's plans before this one, oldest first, each with the periods begun by its end.
    earlier: tuple[tuple["Plan", int], ...] = ()

    def __post_init__(self) -> None:
        if not (0 < self.epsilon < math.inf and 0 <= self.delta < 1):
            raise SettingsError("epsilon must be above 0, and delta at least 0 and below 1")
        if self.noise_multiplier > LARGEST_MULTIPLIER:
            raise SettingsError(TOO_SMALL)
        if self.passes > 1 and self.max_per_person is not None:
            raise SettingsError("passes cannot be combined with a person field")
        if self.passes > 1 and self.event_window is not None:
            raise SettingsError("passes cannot be combined with event_id: each would be a repeat")
        if not self.allows(1):
            raise SettingsError("lifetime_epsilon must be at least epsilon, which one period costs")
        if not all(0 < epsilon <= self.epsilon for epsilon in self.topic_epsilon.values()):
            raise SettingsError("no topic's epsilon may be above epsilon, which is the one stated")
        plans = [*(plan for plan, _ in self.earlier), self]
        if any(later.looser_than(plan) for plan, later in pairwise(plans)):
            raise SettingsError("a model's budget can only have become stricter")

    @property
    def stated(self) -> "Plan":
        """The one whose ε and δ hold for all the records ever used: the first, and loosest."""
        return self.earlier[0][0] if self.earlier else self

    def looser_than(self, earlier: "Plan") -> list[str]:
        """The settings for which this plan may not follow that one. Pure noise costs a large ρ."""
        topics = earlier.topic_epsilon.items()
        faults = {
            "epsilon": self.epsilon > earlier.epsilon,
            "delta": self.delta > earlier.delta or self.pure != earlier.pure,
            "topic_epsilon": any(self.topic_epsilon.get(t, math.inf) > was for t, was in topics),
        }
        return [setting for setting, is_faulty in faults.items() if is_faulty]

    @property
    def pure(self) -> bool:
        return self.delta == 0

    @property
    def cap(self) -> int:
        """How many records may differ between neighbouring streams."""
        return self.max_per_person or 1

    @property
    def counts_keys(self) -> bool:
        """Whether a slot counts only if its person's key or its event's id admits it."""
        return self.max_per_person is not None or self.event_window is not None

    @property
    def covers_repeats(self) -> bool:
        """Whether a record may come again for free, as one more under its person's only cap."""
        return self.max_per_person is not None and self.period_seconds is None

    @property
    def names_delta(self) -> float:
        return self.delta * NAMES_DELTA_SHARE if self.finds_names else 0.0

    @property
    def rho(self) -> float | None:
        return None if self.pure else largest_rho(self.epsilon, self.delta - self.names_delta)

    @cached_property
    def per_record(self) -> float:
        if self.rho is None:
            return self.epsilon / self.passes / self.cap
        return max(0.0, self.rho) / self.passes / self.cap**2

    @cached_property
    def noise_multiplier(self) -> float:
        """Noise scale over sensitivity, for a statistic that has a record's whole budget."""
        unit = 2**20
        return Share(self.per_record, self.pure).scale(unit) / unit

    def lifetime(self, periods: int) -> Loss:
        """Of one person who has records in so many periods. ρ and δ′ add up, as does a pure ε."""
        first = self.stated
        if periods <= 1:
            return Loss(first.epsilon, first.delta)
        plans = [*(plan for plan, _ in self.earlier), self]
        ends = [0, *(min(begun, periods) for _, begun in self.earlier), periods]
        # A period in which the plan changed is charged as if it had not.
        charged = [(plan, b - a) for plan, (a, b) in zip(plans, pairwise(ends), strict=True)]
        if self.pure:
            return Loss(sum(n * plan.epsilon for plan, n in charged), 0.0)
        rho = sum(n * (plan.rho or 0) for plan, n in charged)
        delta = first.delta - first.names_delta
        names_delta = sum(n * plan.names_delta for plan, n in charged)
        return Loss(least_epsilon(rho, delta), min(1.0, delta + names_delta))

    def epsilon_for(self, part: float) -> float:
        """At the same δ, of streams between which only this part of the budget is spent."""
        if self.rho is None:
            return self.epsilon * part
        return min(self.epsilon, least_epsilon(self.rho * part, self.delta - self.names_delta))

    def allows(self, periods: int) -> bool:
        """Three periods of 0.1 are within a limit of 0.3, however floats round them."""
        limit = self.lifetime_limit
        return limit is None or self.lifetime(periods).epsilon <= limit + 2 * math.ulp(limit)

    @cached_property
    def most_periods(self) -> int | None:
        if self.lifetime_limit is None:
            return None
        return bisect_left(range(1, MOST_PERIODS), True, key=lambda n: not self.allows(n))

    def for_topic(self, topic: str | None) -> "Plan":
        if topic is None or topic not in self.topic_epsilon:
            return self
        return replace(self, epsilon=self.topic_epsilon[topic], topic_epsilon={}, earlier=())

    def divide(self, fractions: Mapping[str, float]) -> dict[str, Share]:
        """Shares for all the statistics that one record enters. A zero fraction gets none."""
        if min(fractions.values()) < 0 or not sum(fractions.values()) <= 1 + 1e-12:
            raise ValueError("the fractions of a record's budget must add up to at most 1")
        return {
            name: Share(self.per_record * fraction, self.pure)
            for name, fraction in fractions.items()
            if fraction > 0
        }
