"""Smooths a noisy histogram of scores by two labels. It is all post-processing.

Most bins are empty, and their noise would swamp a rare class, so only those that plainly hold
records are kept. Each has a total, and log-odds of being positive that are taken to be like its
neighbours'. That prior does not favour a good model: scores may as well point the wrong way.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.scores import THRESHOLDS

_EDGES = np.log(THRESHOLDS / (1 - THRESHOLDS))
LOG_ODDS = np.array([_EDGES[0] - 1, *(_EDGES[:-1] + _EDGES[1:]) / 2, _EDGES[-1] + 1])  # of the bins

# The standard deviations of noise that a count must pass: anywhere, and beside a bin that is kept.
ALONE, BESIDE = 4.0, 2.3
# The log-odds are a line in the score's own, with bends that reach so far along it.
LEVEL_SPREAD, SLOPE_SPREAD, BEND_SPREAD, BEND_REACH = 10.0, 1.5, 0.5, 6.0
FAINT_SPREAD = 1.0  # of the log of a faint bin's total, around that of the noise
MOST_ITERATIONS, SETTLED = 50, 1e-3
NUDGE = 1e-3


def with_least_noise(noisy: Noisy) -> Noisy:
    """A count that is 0 by luck must not be trusted to within less than one record."""
    return Noisy(noisy.values, max(noisy.std, 1.0))


def occupied_bins(noisy: Noisy) -> NDArray[np.bool_]:
    seen = noisy.values / noisy.std
    evidence = np.maximum(seen.max(axis=0), seen.sum(axis=0) / math.sqrt(len(seen)))
    # Several faint bins in a row are as plain as one strong bin.
    together = np.convolve(seen.sum(axis=0), [1, 1, 1], "same") / math.sqrt(3 * len(seen))
    kept: NDArray[np.bool_] = (evidence > ALONE) | ((together > ALONE) & (evidence > BESIDE))
    for _ in kept:
        kept |= _widened(kept) & (evidence > BESIDE)
    return kept


def _widened(bins: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.convolve(bins, [1, 1, 1], "same") > 0


def smoothed(noisy: Noisy, occupied: NDArray[np.bool_]) -> Array:
    """Variants × labels × bins. The first variant is the best estimate of the counts.

    Each other one is moved by NUDGE standard deviations of an independent source of error.
    """
    kept = _widened(occupied)  # the tails are faint, and hold the surest scores
    seen = noisy.values[:, kept] / noisy.std
    # Which records happen to fall in a window adds to a count's variance.
    trust = 1 / np.sqrt(1 + seen.clip(0) / noisy.std)
    prior = _prior_precision(LOG_ODDS[kept], occupied[kept])

    def misfit(point: Array) -> float:
        errors = (_counts(point) - seen) * trust
        return float((errors**2).sum() + point.ravel() @ prior @ point.ravel())

    first = np.log(seen.clip(0.5))
    point = np.array([np.logaddexp(*first), first[1] - first[0]])
    for _ in range(MOST_ITERATIONS):  # Gauss-Newton, to the posterior's mode
        slopes = _jacobian(point) * trust.reshape(-1, 1)
        curvature = slopes.T @ slopes + prior
        pull = slopes.T @ ((seen - _counts(point)) * trust).ravel() - prior @ point.ravel()
        step = np.linalg.solve(curvature, pull).reshape(point.shape)
        step /= max(1, np.abs(step).max() / 2)
        before = misfit(point)
        while (after := misfit(point + step)) > before + SETTLED:
            step /= 2
        point += step
        if abs(before - after) < SETTLED:
            break
    errors = np.linalg.inv(np.linalg.cholesky(curvature)).reshape(-1, *point.shape)
    variants = np.zeros((1 + len(errors), *noisy.values.shape))
    variants[..., kept] = noisy.std * _counts(np.array([point, *point + NUDGE * errors]))
    return variants


def _prior_precision(scores: Array, occupied: NDArray[np.bool_]) -> Array:
    """Of each bin's log total, and then of its log-odds."""
    line = LEVEL_SPREAD**2 + SLOPE_SPREAD**2 * np.outer(scores, scores)
    bends = BEND_SPREAD**2 * np.exp(-np.abs(np.subtract.outer(scores, scores)) / BEND_REACH)
    precision = np.diag(np.tile(np.where(occupied, LEVEL_SPREAD, FAINT_SPREAD) ** -2, 2))
    precision[len(scores) :, len(scores) :] = np.linalg.inv(line + bends)
    return precision


def _counts(points: Array) -> Array:
    totals, odds = points[..., :1, :], points[..., 1:, :]
    counts: Array = np.exp(totals - np.logaddexp(0, odds * [[1], [-1]]))
    return counts


def _jacobian(point: Array) -> Array:
    negative, positive = _counts(point)
    shift = negative * positive / (negative + positive)
    return np.block([[np.diag(negative), np.diag(-shift)], [np.diag(positive), np.diag(shift)]])
