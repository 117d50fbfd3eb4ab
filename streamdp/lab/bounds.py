"""Lower bounds on ε, from the accuracy of an attacker's guesses.

It shares no arithmetic with the privacy plan, so an error there cannot excuse itself here.
"""

import math

from scipy import optimize, special

LARGEST_EPSILON = 200.0


def least_accuracy(right: int, guesses: int, risk: float) -> float:
    """Return the Clopper–Pearson lower bound on the accuracy, at confidence 1 − `risk`."""
    return float(special.betaincinv(right, guesses - right + 1, risk)) if right else 0.0


def least_epsilon(accuracy: float, delta: float) -> float:
    """Return the least ε that allows this accuracy, for pure or, if δ > 0, Gaussian noise."""
    if accuracy <= 0.5:
        return 0.0
    if accuracy == 1:
        return math.inf
    if delta == 0:
        return math.log(accuracy / (1 - accuracy))
    separation = 2 * special.ndtri(accuracy)

    def excess(epsilon: float) -> float:
        return gaussian_delta(epsilon, separation) - delta

    if excess(0) <= 0:
        return 0.0
    if excess(LARGEST_EPSILON) >= 0:
        return LARGEST_EPSILON
    return float(optimize.brentq(excess, 0, LARGEST_EPSILON))


def best_accuracy(epsilon: float, delta: float) -> float:
    """The accuracy that the best guesser can reach against noise that is (ε, δ)-DP."""
    return float(optimize.bisect(lambda accuracy: least_epsilon(accuracy, delta) - epsilon, 0.5, 1))


def gaussian_delta(epsilon: float, separation: float) -> float:
    """The exact δ at ε of two Gaussians whose means are `separation` standard deviations apart."""
    middle, half = epsilon / separation, separation / 2
    return float(special.ndtr(half - middle) - math.exp(epsilon) * special.ndtr(-half - middle))
