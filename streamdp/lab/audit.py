"""Tries to refute the published (ε, δ) by guessing the labels of canaries. See docs/privacy.md."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import signal

from streamdp.lab.bounds import best_accuracy, least_accuracy, least_epsilon
from streamdp.lab.canaries import Design, Traces, collect, footprint
from streamdp.privacy.matrix import Array, Integers
from streamdp.privacy.plan import Loss

# The chance that one attack refutes a true claim. An audit makes at most ten attacks.
RISK = 1e-7
# One canary in this many is not guessed, and serves to look for noise that comes again.
REHEARSAL = 10
# Pure noise tells most where a score is as large as the canary, so guess only about there.
CONFIDENT = 0.9
FEWEST_BATCHES = 200  # of plain steps, so that they fill many bands


class Finding(NamedTuple):
    """The outcome of one experiment, and the empirical bounds on ε that follow from it."""

    name: str
    claim: Loss
    guesses: int
    right: int

    @property
    def estimate(self) -> float:
        return least_epsilon(self.right / self.guesses, self.claim.delta)

    @property
    def lower_bound(self) -> float:
        return least_epsilon(least_accuracy(self.right, self.guesses, RISK), self.claim.delta)

    @property
    def refuted(self) -> bool:
        return self.lower_bound > self.claim.epsilon

    @property
    def weak(self) -> bool:
        """Whether a leak of twice the claimed ε could pass, given a little bad luck."""
        leak, delta = 2 * self.claim.epsilon, self.claim.delta
        accuracy = best_accuracy(leak, delta)
        spread = math.sqrt(self.guesses * accuracy * (1 - accuracy))
        return not self._replace(right=int(self.guesses * accuracy - 2 * spread)).refuted


def designs(delta: float, effort: float = 1.0) -> list[Design]:
    # One axis, because pure noise is at its weakest in one dimension.
    chosen = [Design("pure noise", 6000, pure=True)]
    if delta == 0:
        chosen += [
            Design("person cap", 10_000, pure=True, cap=2, visits=3),
            Design("periods", 3000, pure=True, cap=1, visits=2, periods=True),
            Design("event ids", 6000, pure=True, visits=2, event_ids=True),
        ]
    else:
        chosen += [
            Design("many steps", 24, width=2000, many_steps=True),
            Design("independent Gaussian", 3000, width=32),
            Design("correlated Gaussian", 10_000, width=8, bands=32),
            Design("person cap", 4000, width=8, bands=4, cap=2, visits=3),
            Design("periods", 1500, width=8, bands=8, cap=1, visits=6, periods=True),
            Design("event ids", 2000, width=16, visits=3, event_ids=True),
        ]
    return [_scaled(design, effort) for design in chosen]


def _scaled(design: Design, effort: float) -> Design:
    fewest = 1 if design.many_steps else FEWEST_BATCHES
    return design._replace(batches=max(fewest, round(design.batches * effort)))


def examine(
    design: Design,
    epsilon: float,
    delta: float,
    seed: int | None = None,
    advance: Callable[[float], None] = lambda _: None,
) -> Finding:
    """Run one experiment, and return the result of its better attack.

    If a canary comes several times, one attack assumes that the rule on repeats is kept, and
    another that it is broken.
    """
    traces, weight = collect(design, epsilon, delta, seed, advance), design.cap or 1
    readings = [(traces.sums, footprint(design, design.visits))]
    if design.periods:
        readings.append((traces.steps, np.ones(design.visits)))
    elif design.visits > 1:
        readings.append((traces.sums, footprint(design, 1)))
    findings = [_attack(design, traces, seen, shape * weight) for seen, shape in readings]
    return max(findings, key=lambda finding: finding.right)


def _attack(design: Design, traces: Traces, seen: Array, shape: Array) -> Finding:
    """Guess each canary's label with a matched filter for the `shape` of its trace."""
    scores = seen @ shape / (shape @ shape)  # a canary's sign, plus noise
    scores, signs = _without_repeated_noise(scores, traces.signs)
    right = scores * signs > 0
    guesses = len(right)
    if design.pure:
        # The bound needs the number of guesses fixed beforehand. One not made counts as wrong.
        guesses //= 2
        right = right[np.abs(scores) >= CONFIDENT][:guesses]
    return Finding(design.name, traces.claim, guesses, int(right.sum()))


def _without_repeated_noise(scores: Array, signs: Integers) -> tuple[Array, Integers]:
    """Subtract the noise that repeats at the lag of strongest autocorrelation.

    An attacker who knows all earlier records also knows their noise, and so can do the same.
    """
    noise = scores - signs
    start = len(noise) // REHEARSAL
    known = noise[:start]
    products = signal.correlate(known, known)[start - 1 :][: start // 2 + 1]  # by lag
    lag = 1 + int(np.abs(products[1:]).argmax())
    earlier = known[:-lag]
    slope = products[lag] / (earlier @ earlier) if earlier.any() else 0.0
    return scores[start:] - slope * noise[start - lag : -lag], signs[start:]
