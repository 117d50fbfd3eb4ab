"""Made-up scores with their labels."""

import numpy as np
from scipy.special import expit, softmax

from streamdp.evaluation.outcomes import Outcomes


def two_classes(count, level=-1.0, spread=2.0, boldness=1.0, seed=0):
    """The model's log-odds vary `boldness` times as much as the true ones."""
    rng = np.random.default_rng(seed)
    lean = spread * rng.standard_normal(count)
    said = expit(level + boldness * lean)
    return np.column_stack([1 - said, said]), (rng.random(count) < expit(level + lean)).astype(int)


def many_classes(count, classes=5, seed=0):
    rng = np.random.default_rng(seed)
    logits = 2 * rng.standard_normal((count, classes))
    return softmax(logits, axis=1), (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def outcomes_of(chances, labels, threshold=None):
    outcomes = Outcomes(chances.shape[1], threshold)
    outcomes.add(chances, labels)
    return outcomes


def resamples(chances, labels, count, runs):
    rng = np.random.default_rng(1)
    for drawn in rng.integers(0, len(labels), (runs, count)):
        yield outcomes_of(chances[drawn], labels[drawn])


def coverage(figures, truth, name):
    """The share of the intervals that hold the true value."""
    low, high = np.transpose([getattr(each, name).interval for each in figures])
    true = getattr(truth, name).value
    return np.mean((low <= true) & (true <= high))
