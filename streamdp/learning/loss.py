"""Logistic loss for two classes (one row of weights), and softmax loss for more."""

import numpy as np
from numpy.typing import NDArray

from streamdp.learning.encoder import Array, Terms
from streamdp.learning.shaping import Shaping

# With shaping and many classes, an error of this length is a full-sized gradient.
SOFTMAX_ERROR = 0.7


def probabilities(logits: Terms) -> Array:
    """Records × rows of weights → records × classes."""
    if logits.shape[1] == 1:
        chances: Array = 0.5 + np.tanh(logits * 0.5, dtype=np.float64) * _SIGNS
        return chances
    odds: Array = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


_SIGNS = np.array([-0.5, 0.5])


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
    errors = chances - (labels[:, None] == np.arange(chances.shape[1]))
    binary = len(weights) == 1
    errors = np.where(usable[:, None], errors[:, 1:] if binary else errors, 0.0)
    if shaping is None:
        return errors, terms

    # Every record is weighted so that its worst gradient just fills the clip. For two classes
    # the weight does not depend on the label, so the probabilities stay unbiased.
    rows = shaping.shape(terms)
    worst = np.maximum(chances[:, 0], chances[:, 1]) if binary else SOFTMAX_ERROR
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows), dtype=np.float64)
    return errors / (worst * lengths + 1e-12)[:, None], rows
