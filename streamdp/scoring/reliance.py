"""Which fields a model relies on, by how far each usually moves its log-odds."""

from typing import NamedTuple

import numpy as np

from streamdp.privacy.matrix import Array
from streamdp.schema.fields.base import DenseField, SparseField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fit import typical_terms
from streamdp.scoring.typical import Typical

RELIED = 0.05  # in log-odds, or as a part of the largest effect if that is below 1
LEADING = 1 / 3  # of the largest effect
RARE_VARIANCE = 0.002  # of a number's term, from the values beyond its outermost percentiles


class Reliance(NamedTuple):
    relied: list[str]  # the largest effect first
    leading: list[str]  # those that it relies on most

    @classmethod
    def of(cls, typical: Typical, weights: Array) -> "Reliance":
        sizes = effect_sizes(typical, weights)
        ranked, top = sorted(sizes, key=lambda name: -sizes[name]), max(sizes.values(), default=0)
        relied = [name for name in ranked if sizes[name] > RELIED * min(1, top)]
        return cls(relied, [name for name in relied if sizes[name] >= LEADING * top])


def effect_sizes(typical: Typical, weights: Array) -> dict[str, float]:
    """About the root mean square of each name's effect. `explain` has it exactly, but slowly."""
    encoding, means, percentiles = typical.encoding, typical.means, typical.spread.percentiles
    weights = weights - weights.mean(axis=0) if len(weights) > 1 else weights
    variances, squares = np.zeros(encoding.size), dict.fromkeys(encoding.names, 0.0)
    names: dict[int, set[str]] = {term: set() for term in encoding.factors.ravel().tolist()}
    for field in encoding.fields:
        terms, known = encoding.terms_of(field), percentiles.get(field.name)
        own, spread = weights[:, terms], np.zeros(1)
        if isinstance(field, SparseField):
            if field.is_muted or not len(terms):
                continue
            variances[terms] = _mean_squares(field, means[terms])
            spread = own**2 @ variances[terms] - (own @ means[terms]) ** 2 / variances[terms].sum()
        elif isinstance(field, NumberField) and known is not None:
            curves = typical_terms(field, known)
            variances[terms] = curves.var(axis=1)
            spread = (own @ curves).var(axis=1) + RARE_VARIANCE * (own**2).sum(axis=1)
        elif isinstance(field, DenseField):
            is_raw = field.unscaled and known is not None
            variances[terms] = np.asarray(known).var() + RARE_VARIANCE if is_raw else field.variance
            spread = own**2 @ variances[terms]
        squares[field.name] += max(0.0, float(spread.mean()))
        for term in names.keys() & terms.tolist() if names else ():
            names[term].add(field.name)
    products = variances[encoding.factors].prod(axis=1)
    paired = (weights[:, encoding.pair_terms] ** 2).mean(axis=0) * products
    for (one, other), square in zip(encoding.factors.tolist(), paired.tolist(), strict=True):
        for name in names[one] | names[other]:
            squares[name] += square
    return {name: square**0.5 for name, square in squares.items()}


def _mean_squares(field: SparseField, shares: Array) -> Array:
    """Of a sparse field's terms. The values that were too rare to see are spread over them all."""
    seen = shares.clip(0) / field.usual_items**0.5
    return np.asarray(seen + max(0.0, 1 - seen.sum()) / len(seen))
