"""The histogram of scores by label, from which a model's AUC and thresholds are published."""

import numpy as np

from streamdp.privacy.matrix import Array, Integers

SCORES_PART = 0.55  # of `quality_share`
# Round probabilities, about evenly spaced in log-odds, so that a rare class spreads out too.
_LOW = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4)
THRESHOLDS = np.array([*_LOW, 0.5, *(round(1 - low, 4) for low in reversed(_LOW))])


def scores_shape(classes: int, cut: float | None = None) -> tuple[int, int]:
    """Return labels × score bins. With more than two classes, a score is only wrong or right.

    Every bin adds its noise, so few records are divided at one `cut`, and not at all THRESHOLDS.
    """
    return classes, len(THRESHOLDS) + 1 if classes == 2 and cut is None else 2


def score_bins(chances: Array, labels: Integers, cut: float | None = None) -> Integers:
    if chances.shape[1] == 2:
        cuts = THRESHOLDS if cut is None else np.array([cut])
        return cuts.searchsorted(chances[:, 1], side="right")
    right: Integers = (chances.argmax(axis=1) == labels).astype(np.int64)
    return right
