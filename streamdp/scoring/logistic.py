"""Terms → probabilities: logistic for two classes (one row of weights), and softmax for more."""

import numpy as np

from streamdp.privacy.matrix import Array, Floats, Matrix, add_up

_SIGNS = np.array([[-0.5], [0.5]])


def predict(terms: Matrix, weights: Array) -> Array:
    """Records × classes."""
    return probabilities(logits_of(terms, weights))


def logits_of(terms: Matrix, weights: Array, *, rough: bool = False) -> Floats:
    """With `rough`, BLAS may round a row differently by its position."""
    logits: Floats
    dense_weights = weights.take(terms.columns, axis=1).astype(terms.dense.dtype)
    if rough:
        logits = terms.dense @ dense_weights.T
    else:
        logits = np.einsum("ij,kj->ik", np.ascontiguousarray(terms.dense), dense_weights)
    slots, columns, values = terms.sparse
    if len(slots):
        logits += add_up(slots, (weights.take(columns, axis=1) * values).T, len(logits))
    return logits


def probabilities(logits: Floats) -> Array:
    if logits.shape[1] == 1:
        # Class by class in memory, because NumPy is slow along rows of two.
        chances: Array = 0.5 + np.tanh(logits.T * 0.5) * _SIGNS
        return chances.T
    odds: Array = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    odds /= odds.sum(axis=1, keepdims=True)
    return odds
