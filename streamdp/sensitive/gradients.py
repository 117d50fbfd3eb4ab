"""The gradient of a plain step, as the two factors that the clipped sum takes, and its noise."""

import numpy as np

from streamdp.privacy.entropy import Entropy, Secret
from streamdp.privacy.matrix import Array, Integers, Matrix
from streamdp.privacy.mechanisms import ClippedSum
from streamdp.privacy.plan import Share
from streamdp.schema.encoding import Encoding
from streamdp.schema.messages import Preconditioner
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.encoder import Encoder
from streamdp.scoring.logistic import logits_of, probabilities

# With a preconditioner and many classes, an error of this length is a full-sized gradient.
SOFTMAX_ERROR = 0.7


class StepNoise(Secret):
    """One segment of correlated noise. It goes on from batch to batch, and as the terms change."""

    def __init__(self, spec: ModelSpec, entropy: Entropy) -> None:
        self._spec, self._entropy = spec, entropy
        self._total: ClippedSum | None = None
        self._last: tuple[Share, Encoding] | None = None
        self._encoder: tuple[Encoding, Preconditioner | None, Encoder] | None = None

    def next_sum(self, share: Share, encoding: Encoding) -> ClippedSum:
        if self._total is None or self._last is None:
            shape = self._spec.rows, encoding.size
            self._total = ClippedSum(share, self._entropy, shape, self._spec.bands)
        elif share != self._last[0] or encoding is not self._last[1]:
            self._total.go_on(share, encoding.sources_in(self._last[1]))
        self._last = share, encoding
        return self._total

    def encoder(self, encoding: Encoding, by: Preconditioner | None) -> Encoder:
        if not (self._encoder and self._encoder[0] is encoding and self._encoder[1] is by):
            self._encoder = encoding, by, training_encoder(encoding, by)
        return self._encoder[2]


def training_encoder(encoding: Encoding, by: Preconditioner | None) -> Encoder:
    """Centring a common category gives every record a value for its term, so that one is dense."""
    return Encoder(encoding) if by is None else Encoder(encoding, np.flatnonzero(by.mean))


def gradients_of(
    terms: Matrix, labels: Integers, weights: Array, iterate: Array, by: Preconditioner | None
) -> tuple[Array, Matrix]:
    """`weights` are the records' own, and 0 for a record that is not usable."""
    chances = probabilities(logits_of(terms, iterate, rough=True))
    if by is not None:
        # Every record is weighted so that its worst gradient just fills the clip. That does not
        # depend on the label, so it leaves the probabilities unbiased.
        terms = _centred(terms.merged(), by)
        worst = chances.max(axis=1) if chances.shape[1] == 2 else SOFTMAX_ERROR
        weights = weights / (worst * np.sqrt(terms.squares()) + 1e-12)
    classes = np.arange(1, 2) if chances.shape[1] == 2 else np.arange(chances.shape[1])
    errors = (chances.T[classes] - (labels == classes[:, None])) * weights
    return np.where(weights > 0, errors, 0.0).T, terms


def _centred(terms: Matrix, by: Preconditioner) -> Matrix:
    width, columns, dense, sparse = terms
    dense = dense - by.mean[columns].astype(dense.dtype)
    dense *= by.gain[columns].astype(dense.dtype)
    values = sparse.values * by.gain[sparse.columns]
    return Matrix(width, columns, dense, sparse._replace(values=values))
