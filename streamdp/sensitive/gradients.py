"""Each record's gradient of the log loss, as the two factors that the clipped sum takes."""

import numpy as np
from numpy.typing import NDArray

from streamdp.privacy.matrix import Array, Integers, Matrix
from streamdp.schema.encoding import Encoding
from streamdp.schema.messages import Preconditioner, Training
from streamdp.scoring.encoder import Encoder
from streamdp.scoring.logistic import predict

# With a preconditioner and many classes, an error of this length is a full-sized gradient.
SOFTMAX_ERROR = 0.7


def training_encoder(encoding: Encoding, training: Training) -> Encoder:
    """Centring a common category gives every record a value for its term, so that one is dense."""
    if training.preconditioner is None:
        return Encoder(encoding)
    return Encoder(encoding, centred=np.flatnonzero(training.preconditioner.mean))


def gradient_factors(
    terms: Matrix, labels: Integers, usable: NDArray[np.bool_], training: Training
) -> tuple[Array, Matrix]:
    """A record's gradient is its row of the first result, times its row of the second."""
    chances = predict(terms, training.weights, rough=True)
    binary = len(training.weights) == 1
    classes = np.arange(1, 2) if binary else np.arange(len(training.weights))
    errors = np.where(usable, chances.T[classes] - (labels == classes[:, None]), 0.0).T
    if training.preconditioner is None:
        return errors, terms

    # Every record is weighted so that its worst gradient just fills the clip. For two classes
    # the weight does not depend on the label, so the probabilities stay unbiased.
    rows = _preconditioned(terms.merged(), training.preconditioner)
    worst = np.maximum(chances[:, 0], chances[:, 1]) if binary else SOFTMAX_ERROR
    return errors / (worst * np.sqrt(rows.squares()) + 1e-12)[:, None], rows


def _preconditioned(terms: Matrix, by: Preconditioner) -> Matrix:
    width, columns, dense, sparse = terms
    dense = dense - by.mean[columns].astype(dense.dtype)
    dense *= by.gain[columns].astype(dense.dtype)
    values = sparse.values * by.gain[sparse.columns]
    return Matrix(width, columns, dense, sparse._replace(values=values))
