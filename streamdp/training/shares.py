"""How much of the budget a question is given, and how far its answer is trusted."""

import math

from streamdp.privacy.matrix import Array
from streamdp.schema.queries import Records

LEAST_SHARE = 1e-3
HEAVY_TAILS = 1.7  # Laplace noise needs higher bars than Gaussian noise of the same σ
# Beside plain steps, discovery has a part of the budget to itself, and may use it up.
OWN_PART_FACTOR = 3


def share_for(records: Records, sensitivity: float, error: float, most: float) -> float:
    """The least share, up to `most`, at which the noise is `error` times the number of slots.

    So a large batch pays next to nothing for discovery, and a small one a bounded part.
    """
    needed = (records.noise * sensitivity / (error * records.size)) ** 2
    most = min(most * (OWN_PART_FACTOR if records.for_discovery else 1), records.left / 2)
    return most if records.pure else min(max(needed, LEAST_SHARE), most)


def share_for_counts(records: Records, histograms: int, error: float, most: float) -> float:
    return share_for(records, math.sqrt(2 * histograms), error, most)


def tails(records: Records) -> float:
    """The factor on a count's σ, before it is held against a bar that was set for a Gaussian."""
    return HEAVY_TAILS if records.pure else 1


def unexplained(gaps: Array, std: float) -> float:
    """The part of these gaps that is plainly more than their noise: James and Stein's factor."""
    by_noise = (gaps.size + 3 * math.sqrt(2 * gaps.size)) * std**2
    return max(0.0, 1 - by_noise / (float((gaps**2).sum()) + 1e-30))
