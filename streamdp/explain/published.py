"""A model document's numbers as arrays, with a default for each that an older document lacks."""

from typing import NamedTuple

import numpy as np

from streamdp.errors import SettingsError
from streamdp.privacy.matrix import Array
from streamdp.schema.document import Document, Spread
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.numbers import NumberField

# With δ = 0, weights wander so far that the learner underestimates their noise.
PURE_NOISE = 1.5


class Published(NamedTuple):
    encoding: Encoding
    weights: Array  # with many classes, centred for each term, which changes no probability
    variances: Array  # of each term's weights; all 0 if the noise is unknown
    means: Array  # of the terms; 0 where no survey has measured one
    shares: Array  # likewise, for sparse terms, and down to rarer ones
    percentiles: dict[str, Array]

    @classmethod
    def of(cls, document: Document) -> "Published":
        document.check_spread()
        encoding, weights, spread = document.encoder, document.weights, document.spread or Spread()
        means, zeros = document.term_means, np.zeros(encoding.size)
        noise = zeros if spread.noise is None else spread.noise
        shares = means if spread.shares is None else spread.shares
        if any(field.scale <= 0 for field in encoding.of(NumberField)):
            raise SettingsError("this is not a streamdp model: a number's scale is not above 0")
        if len(weights) > 1:
            weights = weights - weights.mean(axis=0)
        if document.privacy.delta == 0:
            noise = PURE_NOISE * noise
        return cls(encoding, weights, noise**2, means, shares.clip(0, 1), spread.percentiles)
