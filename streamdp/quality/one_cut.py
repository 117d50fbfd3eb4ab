"""The measures that follow from noisy counts of each label below and above one threshold.

A count may be no larger than its noise, where a ratio of counts means nothing. So each measure is
the mean and deviation of a posterior, before which every AUC is about as likely as any other.
"""

import math
from statistics import NormalDist

import numpy as np

from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.quality import Estimate, OperatingPoint, Quality

PROBIT_SPREAD = 2.0  # of the prior on the probit of each label's flagged share
# One point does not fix an ROC curve. It is taken for that of two normal distributions, give or
# take this part of the area between that curve and the straight lines through the point.
SHAPE_DOUBT = 1 / 3
LEAST_PART = 3.0  # standard deviations of their count, for records to be divided by
TOO_VAGUE = 0.2  # the standard deviation of a rate that is not worth publishing

_PROBITS = np.linspace(-5, 5, 4001)
_SHARES = np.array([NormalDist().cdf(each) for each in _PROBITS.tolist()])
_LEVELS = (np.arange(64) + 0.5) / 64


def measures_at(cut: float, counts: Noisy, slots: int) -> Quality:
    """`counts` are labels × (below the cut, from it up)."""
    low, high = (_probits(each, counts.std) for each in counts.values)
    low, high = np.meshgrid(low, high)
    separation = (high - low) / math.sqrt(2)
    # Each label's draws had a prior of their own, which this replaces with the one on the AUC.
    weights = np.exp(-(separation**2) / 2 * (1 - PROBIT_SPREAD**-2))

    def estimate(values: Array) -> Estimate:
        mean = float(np.average(values, weights=weights))
        return Estimate(mean, math.sqrt(np.average((values - mean) ** 2, weights=weights)))

    alarms, recall, auc = (estimate(_share(each)) for each in (low, high, separation))
    doubt = SHAPE_DOUBT * (auc.value - (1 + recall.value - alarms.value) / 2)
    point = OperatingPoint(cut, recall, alarms, _part_of(counts.values[:, 1], counts.std))
    positives = _part_of(counts.values.sum(axis=1), counts.std * math.sqrt(2))
    return Quality(
        0,
        {},
        {},
        slots,
        auc=Estimate(auc.value, math.hypot(auc.std, doubt)),
        positive_ratio=positives,
        thresholds=(point,) if positives and max(recall.std, alarms.std) < TOO_VAGUE else (),
    )


def _share(probits: Array) -> Array:
    return np.asarray(np.interp(probits, _PROBITS, _SHARES))


def _probits(counts: Array, noise: float) -> Array:
    """Quantiles of the probit of one label's flagged share, whatever its number of records."""
    below, above = counts
    length = np.hypot(1 - _SHARES, _SHARES)
    along = (below * (1 - _SHARES) + above * _SHARES) / length
    across = (above * (1 - _SHARES) - below * _SHARES) / length
    # Which records happened to come adds to the noise.
    variance = noise**2 + max(below + above, 1) * _SHARES * (1 - _SHARES) / length**2
    logs = -(across**2) / variance / 2 - (_PROBITS / PROBIT_SPREAD) ** 2 / 2
    logs += np.log(_share(along / noise) / length / np.sqrt(variance))
    density = np.exp(logs - logs.max())
    reached = (density.cumsum() - density / 2) / density.sum()
    return np.asarray(np.interp(_LEVELS, reached, _PROBITS))


def _part_of(counts: Array, noise: float) -> Estimate | None:
    """The second count's share of both. None if they are too few to tell."""
    if (total := float(counts.sum())) < LEAST_PART * math.sqrt(2) * noise:
        return None
    share = min(1.0, max(0.0, float(counts[1]) / total))
    variance = (noise * math.hypot(share, 1 - share)) ** 2 + total * share * (1 - share)
    return Estimate(share, math.sqrt(variance) / total)
