"""A model document's numbers as arrays, with a default for each that an older document lacks."""

from typing import NamedTuple

import numpy as np

from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.document import Document, Spread
from streamdp.schema.encoding import Encoding
from streamdp.schema.fit import Notes
from streamdp.training.state import state_of
from streamdp.training.whitening import first_basis

# With δ = 0, weights wandered so far that release 1.1.0 underestimated their noise.
PURE_NOISE = 1.5
LEAST_RESPONSE = 0.2  # a weight that has come less far is mostly noise, and is not scaled up more


class Published(NamedTuple):
    encoding: Encoding
    weights: Array  # with many classes, centred for each term, which changes no probability
    variances: Array  # of each term's weights; all 0 if the noise is unknown
    lags: Array  # the way that each weight has yet to go, as a multiple of the way that it has come
    means: Array  # of the terms; 0 where no survey has measured one
    shares: Array  # likewise, for sparse terms, and down to rarer ones
    percentiles: dict[str, Array]
    columns: dict[int, Array]  # by a number's first term: the columns × terms that it is learned in
    notes: Notes

    @classmethod
    def of(cls, document: Document) -> "Published":
        encoding, weights, spread = document.encoder, document.weights, document.spread or Spread()
        if len(weights) > 1:
            weights = weights - weights.mean(axis=0)
        fit = state_of(document).fit
        noise = fit.noise * (PURE_NOISE if document.privacy.delta == 0 else 1)
        response = np.ones(encoding.size) if spread.response is None else spread.response
        shares = fit.means if spread.shares is None else spread.shares
        with np.errstate(all="ignore"):
            curves = first_basis(fit).mixings[:1]
        return cls(
            encoding,
            weights,
            noise**2,
            1 / response.clip(LEAST_RESPONSE, 1) - 1,
            fit.means,
            shares.clip(0, 1),
            spread.percentiles,
            {at[0]: matrix for each in curves for at, matrix in zip(*each, strict=True)},
            fit.notes,
        )

    def squares_of(self, terms: Integers) -> Integers:
        """The pairs whose factors are both among these terms."""
        return np.flatnonzero(np.isin(self.encoding.factors, terms).all(axis=1))

    def correlation(self, one: str, other: str) -> float:
        """Of two numbers' trends. 0 if it was not measured."""
        names, moments = self.notes.correlated, self.notes.correlations
        if moments is None or moments.shape != (len(names),) * 2 or not {one, other} <= {*names}:
            return 0.0
        a, b = names.index(one), names.index(other)
        return float(moments[a, b] / np.sqrt(max(moments[a, a] * moments[b, b], 1e-12)))
