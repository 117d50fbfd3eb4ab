"""From right and wrong guesses to the least ε that could explain them.

It shares no arithmetic with the privacy plan, so an error there cannot excuse itself here.
"""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

LARGEST_EPSILON = 200.0


def least_accuracy(right: int, guesses: int, risk: float) -> float:
    """Clopper–Pearson: the true accuracy is below this with probability at most `risk`."""
    if right == 0:
        return 0.0
    counts = np.arange(1, guesses + 1)
    log_choices = np.cumsum(np.log((guesses + 1 - counts) / counts))[right - 1 :]
    counts = counts[right - 1 :]

    def too_unlikely(accuracy: float) -> bool:
        log_chances = counts * math.log(accuracy) + (guesses - counts) * math.log1p(-accuracy)
        return bool(np.exp(log_choices + log_chances).sum() < risk)

    return _largest(too_unlikely, 1.0)


def least_epsilon(accuracy: float, delta: float) -> float:
    """Below this ε, no guesser is so accurate against pure noise or, if δ > 0, Gaussian noise."""
    if accuracy <= 0.5:
        return 0.0
    if accuracy == 1:
        return math.inf
    if delta == 0:
        return math.log(accuracy / (1 - accuracy))
    separation = 2 * NormalDist().inv_cdf(accuracy)
    return _largest(lambda epsilon: gaussian_delta(epsilon, separation) > delta, LARGEST_EPSILON)


def best_accuracy(epsilon: float, delta: float) -> float:
    return _largest(lambda accuracy: least_epsilon(accuracy, delta) < epsilon, 1.0)


def gaussian_delta(epsilon: float, separation: float) -> float:
    """The exact δ at ε of two Gaussians whose means are `separation` standard deviations apart."""
    middle, half = epsilon / separation, separation / 2
    return _tail(middle - half) - math.exp(epsilon) * _tail(middle + half)


def _tail(x: float) -> float:
    return math.erfc(x / math.sqrt(2)) / 2


def _largest(holds: Callable[[float], bool], high: float) -> float:
    """Bisects a condition that holds up to some point between 0 and `high`."""
    low = 0.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
