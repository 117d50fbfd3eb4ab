"""Each record's gradient of the log loss, as the two factors that the clipped sum takes."""

from typing import NamedTuple

import numpy as np

from streamdp.privacy.matrix import Array, Floats, Integers, Matrix
from streamdp.schema.encoding import Encoding
from streamdp.schema.messages import Preconditioner, Training, Whitening
from streamdp.scoring.encoder import Encoder
from streamdp.scoring.logistic import logits_of, probabilities

# With a preconditioner and many classes, an error of this length is a full-sized gradient.
SOFTMAX_ERROR = 0.7


def training_encoder(encoding: Encoding, training: Training) -> Encoder:
    """Centring a common category gives every record a value for its term, so that one is dense."""
    if training.preconditioner is None:
        return Encoder(encoding)
    return Encoder(encoding, centred=np.flatnonzero(training.preconditioner.mean))


class Gradients(NamedTuple):
    """Secret. A record's gradient is its row of `left`, times its row of `right`."""

    left: Array
    right: Matrix
    logits: Floats  # of the newest iterate
    # The places in the dense block that were whitened, and their columns before that.
    unwhitened: tuple[Integers, Floats] | None = None

    def centred(self) -> Matrix:
        """`right`, before it was whitened. Only a survey needs it."""
        if self.unwhitened is None:
            return self.right
        by_term, (places, before) = self.right.dense.T.copy(), self.unwhitened
        by_term[places] = before
        return self.right._replace(dense=by_term.T)


def gradients_of(terms: Matrix, labels: Integers, weights: Array, training: Training) -> Gradients:
    """`weights` are the records' own, and 0 for a record that is not usable."""
    logits = logits_of(terms, training.weights, rough=True)
    chances = probabilities(logits)
    if training.preconditioner is None:
        return Gradients(errors_of(chances, labels, weights), terms, logits)

    # Every record is weighted so that its worst gradient just fills the clip.
    rows = _centred(terms.merged(), training.preconditioner)
    unwhitened = _whiten(rows, training.preconditioner.whitening)
    scale = weights / (worst_errors(chances) * np.sqrt(rows.squares()) + 1e-12)
    return Gradients(errors_of(chances, labels, scale), rows, logits, unwhitened)


def errors_of(chances: Array, labels: Integers, weights: Array) -> Array:
    """Records × rows of the model: the probability less the label, times the record's weight."""
    classes = np.arange(1, 2) if chances.shape[1] == 2 else np.arange(chances.shape[1])
    errors = (chances.T[classes] - (labels == classes[:, None])) * weights
    return np.where(weights > 0, errors, 0.0).T


def worst_errors(chances: Array) -> Array | float:
    """It does not depend on the label, so dividing by it leaves the probabilities unbiased."""
    return np.maximum(chances[:, 0], chances[:, 1]) if chances.shape[1] == 2 else SOFTMAX_ERROR


def _whiten(rows: Matrix, whitening: Whitening | None) -> tuple[Integers, Floats] | None:
    """In place. It returns what it has replaced."""
    if whitening is None:
        return None
    by_term, places = rows.dense.T, rows.columns.searchsorted(whitening.places)
    before = by_term[places]
    by_term[places] = whitening.matrix.astype(by_term.dtype) @ before
    return places, before


def _centred(terms: Matrix, by: Preconditioner) -> Matrix:
    width, columns, dense, sparse = terms
    dense = dense - by.mean[columns].astype(dense.dtype)
    dense *= by.gain[columns].astype(dense.dtype)
    values = sparse.values * by.gain[sparse.columns]
    return Matrix(width, columns, dense, sparse._replace(values=values))
