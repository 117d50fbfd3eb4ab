"""What two runs on one tape cost, against what the settings allow them."""

import math
from collections import Counter, defaultdict

import numpy as np
from scipy import stats

from streamdp.privacy.plan import NAMES_DELTA_SHARE, largest_rho
from streamdp.schema.budget import fractions

LONE_NAMES = "lone names"
OWN_PURPOSES = {"scores": "scores", "tally": "quality", "plain_gradient": "gradient"}


class Overspend(AssertionError):
    pass


class Bill:
    """`changed` are the slots of the records that differ and count, in every pass and period.

    What a query may cost follows from the settings and the share that the learner named, and never
    from what scaled its noise. Raises Overspend if anything costs more.
    """

    def __init__(self, tape, spec, changed, periods=1):
        self._privacy, self._parts = spec.settings.privacy, fractions(spec)
        (topic,) = {tape.topics[slot] for slot in changed}
        self._budget, self._names_delta = _budget(spec.settings, topic)
        self.budget = periods * self._budget
        self.costs, self.allowed = Counter(), Counter()
        for one, other in zip(*tape.runs, strict=True):
            self._charge(one, other, np.isin(changed, one.question.slots).sum())
        self.total = self.costs.total()
        self.costs[LONE_NAMES] = max(
            sum(map(_lone_chance, *runs)) for runs in (tape.runs, tape.runs[::-1])
        )
        for name, cost in self.costs.items():
            _require(name, cost, self.allowed[name])
        _require("the total", self.total, self.budget)
        self._check_every_slot(tape)
        _check_noise(tape)

    @property
    def entered(self):
        """The queries that sum over a changed slot."""
        return {name for name, allowed in self.allowed.items() if allowed} - {LONE_NAMES}

    @property
    def spent(self):
        """The part of what it may cost that each query does, and of the budget that all do."""
        parts = {name: self.costs[name] / most for name, most in self.allowed.items() if most}
        return parts | {"total": self.total / self.budget}

    def _purpose(self, question):
        usual = "discovery" if "discovery" in self._parts else "learning"
        return OWN_PURPOSES.get(question.name, usual)

    def _charge(self, one, other, entering):
        question, privacy = one.question, self._privacy
        fraction = question.share * self._parts[self._purpose(question)] / privacy.passes
        of_cap, cost = min(1, entering / (privacy.max_per_person or 1)), _cost(one, other)
        if question.name == "plain_gradient":  # its cost is spread over the steps of a band
            allowed = self._budget * fraction * of_cap
        else:
            allowed = self._budget * fraction * of_cap ** (2 if privacy.delta else 1)
            _require(question.name, cost, allowed)
        self.costs[question.name] += cost
        self.allowed[question.name] += allowed
        if one.threshold:
            self.allowed[LONE_NAMES] += self._names_delta * fraction * of_cap

    def _check_every_slot(self, tape):
        """Of unchanged slots too, since any of them might have held the worst record."""
        _require("the purposes", sum(self._parts.values()), 1 + 1e-12)
        asked = defaultdict(lambda: np.zeros(len(tape.topics)))
        for question in (release.question for release in tape.runs[0]):
            np.add.at(asked[self._purpose(question)], question.slots, question.share)
        for purpose, shares in asked.items():
            _require(f"a slot's {purpose}", shares.max(), 1 + 1e-10)


def _require(name, cost, allowed):
    if not cost <= allowed:
        raise Overspend(f"{name} cost {cost:.6g}, where {allowed:.6g} is paid for")


def _check_noise(tape):
    """Costs add up only if each sum's noise is fresh, and as large as its scale says."""
    releases = zip(tape.runs[0], tape.noisy, strict=True)
    draws = [(each, (noisy - each.exact).ravel() / each.scale) for each, noisy in releases]
    openings = Counter(tuple(noise[:3].round(4)) for _, noise in draws if len(noise) >= 3)
    if max(openings.values(), default=1) > 1:
        raise Overspend("noise was used twice")
    for shape, variance in ("gaussian", 1), ("laplace", 2):
        noise = np.concatenate([[], *(noise for each, noise in draws if each.shape == shape)])
        if len(noise) and np.mean(noise**2) < variance * (1 - 12 / math.sqrt(len(noise))):
            raise Overspend("noise is smaller than its scale")


def _budget(settings, topic):
    """ρ, or ε if δ = 0; and δ′."""
    privacy = settings.privacy
    epsilon = privacy.topic_epsilon.get(topic, privacy.epsilon)
    if privacy.delta == 0:
        return epsilon, 0.0
    names_delta = privacy.delta * NAMES_DELTA_SHARE if settings.features is None else 0.0
    return largest_rho(epsilon, privacy.delta - names_delta), names_delta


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
