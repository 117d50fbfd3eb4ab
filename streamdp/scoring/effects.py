"""Each field's exact share of a logit, against the typical record.

The logit is a sum over fields and pairs, so these are its Shapley values: a field has its own
terms, and each factor of a pair has its own move, times the other's mean of before and after.
"""

import numpy as np

from streamdp.privacy.matrix import Array, Floats, Integers, Matrix
from streamdp.schema.fields.hashed import HashedField
from streamdp.scoring.typical import Flags, Typical


class Effects:
    def __init__(self, typical: Typical, weights: Array) -> None:
        self._typical, self._weights = typical, weights
        self.baselines = typical.baseline(weights)
        self._levels = typical.levels(weights).T

    def of(self, cells: Array, terms: Matrix, lost: Flags, rows: Integers) -> Array:
        """Records × names, by each record's row of the weights. `terms` have been filled."""
        typical, weights, encoding = self._typical, self._weights, self._typical.encoding
        count, width = len(cells), len(typical.places) + 1  # the last gathers what has no name
        starts = np.arange(count)[:, None] * width

        def by_name(places: Integers, values: Floats) -> Array:
            sums = np.bincount(places.ravel(), values.ravel(), count * width)
            return sums.astype(np.float64, copy=False).reshape(count, width)[:, :-1]

        def weights_of(columns: Integers | slice) -> Array:
            return weights[:, columns][rows] if len(weights) > 1 else weights[:, columns]

        slots, columns, values = terms.sparse
        dense = terms.dense * weights_of(terms.columns)
        sparse = values * weights[rows[slots], columns]
        effects: Array = by_name(starts + typical.owners[terms.columns], dense) - self._levels[rows]
        effects += by_name(slots * width + typical.owners[columns], sparse)
        for field in typical.sharing:
            held = np.flatnonzero(~np.isnan(own := cells[:, encoding.cell_of(field)]))
            buckets = HashedField.formula([field])(np.zeros(1, np.int64), own[held])
            place, first = typical.places[field.name], encoding.terms_of(field)[0]
            effects[held, place] += weights[rows[held], first + buckets]
        effects[lost] = 0
        if encoding.pairs:
            now = terms.dense[:, terms.columns.searchsorted(encoding.factors)]
            usual = typical.means[encoding.factors]
            moves = (now - usual) * ((now + usual) / 2 - typical.centres)[..., ::-1]
            halves = moves * weights_of(encoding.pair_terms)[..., None]
            effects += by_name(starts[..., None] + typical.factor_owners, halves)
        return effects
