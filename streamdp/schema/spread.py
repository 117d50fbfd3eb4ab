"""What a model document tells of its weights' noise, and of the values that records hold."""

from msgspec import Struct

from streamdp.privacy.matrix import Array

PERCENTILES = (1, 3, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 97, 99)


class Spread(Struct, frozen=True, omit_defaults=True):
    """It explains a model, and no score depends on it. All of it follows from noisy values."""

    percentiles: dict[str, Array] = {}  # of each number or time that was surveyed
    # Only a learner that sets its own pace has the rest. Each has one number for each term.
    noise: Array | None = None  # the standard deviation of the term's weights, before shrinkage
    shares: Array | None = None  # the mean of a sparse term that was plainly seen; otherwise 0
