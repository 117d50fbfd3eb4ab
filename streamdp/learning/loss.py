"""Logistic loss for two classes (one row of weights), and softmax loss for more."""

import numpy as np
from numpy.typing import NDArray

from streamdp.learning.encoder import Array, Terms
from streamdp.learning.shaping import Shaping

# With shaping and many classes, an error of this length is a full-sized gradient.
SOFTMAX_ERROR = 0.7
_SIGNS = np.array([[-0.5], [0.5]])


def probabilities(logits: Terms) -> Array:
    """Records × rows of weights → records × classes."""
    if logits.shape[1] == 1:
        # Class by class in memory, because NumPy is slow along rows of two.
        chances: Array = 0.5 + np.tanh(logits.T * 0.5) * _SIGNS
        return chances.T
    odds: Array = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def predict(terms: Terms, weights: Array) -> Array:
    return probabilities(terms @ weights.T.astype(terms.dtype))


def gradient_factors(
    terms: Terms,
    labels: NDArray[np.int64],
    usable: NDArray[np.bool_],
    weights: Array,
    shaping: Shaping | None,
) -> tuple[Array, Terms]:
    """A record's gradient is its row of the first result, times its row of the second."""
    chances = predict(terms, weights)
    binary = len(weights) == 1
    classes = np.arange(1, 2) if binary else np.arange(len(weights))
    errors = np.where(usable, chances.T[classes] - (labels == classes[:, None]), 0.0).T
    if shaping is None:
        return errors, terms

    # Every record is weighted so that its worst gradient just fills the clip. For two classes
    # the weight does not depend on the label, so the probabilities stay unbiased.
    rows = shaping.shape(terms)
    worst = np.maximum(chances[:, 0], chances[:, 1]) if binary else SOFTMAX_ERROR
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows), dtype=np.float64)
    return errors / (worst * lengths + 1e-12)[:, None], rows
