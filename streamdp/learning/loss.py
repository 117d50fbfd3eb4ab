"""Logistic loss for two classes (one row of weights), and softmax loss for more."""

import numpy as np
from numpy.typing import NDArray

from streamdp.learning.encoder import Array


def probabilities(logits: Array) -> Array:
    """Records × rows of weights → records × classes."""
    if logits.shape[1] == 1:
        positive = 0.5 + 0.5 * np.tanh(logits / 2)
        return np.concatenate([1 - positive, positive], axis=1)
    odds: Array = np.exp(logits - logits.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def residuals(chances: Array, labels: NDArray[np.int64]) -> Array:
    """The loss's gradient with respect to the logits."""
    errors: Array = chances - (labels[:, None] == np.arange(chances.shape[1]))
    return errors[:, 1:] if chances.shape[1] == 2 else errors
