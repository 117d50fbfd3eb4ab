"""Each field's exact share of a logit, against the typical record.

The logit is a sum over fields and pairs, so these are its Shapley values: a field has its own
terms, and each factor of a pair has its own move, times the other's mean of before and after.
"""

import numpy as np

from streamdp.privacy.matrix import Array, Floats, Integers, Matrix
from streamdp.schema.fields.hashed import HashedField
from streamdp.scoring.typical import Flags, Typical


class Effects:
    def __init__(self, typical: Typical, weights: Array, dense_terms: Integers) -> None:
        encoding = typical.encoding
        self._typical, self._weights = typical, weights
        self.baselines, self._levels = typical.baseline(weights), typical.levels(weights).T
        # Each dense term and each half of a pair is one column, which belongs to one name.
        self._factors = dense_terms.searchsorted(encoding.factors).ravel()
        self._usual = typical.means[encoding.factors].ravel()
        self._centres = typical.centres.ravel()
        self._partners = np.arange(len(self._factors)) ^ 1
        self._dense = weights[:, dense_terms], typical.owners[dense_terms]
        self._halves = (
            weights[:, encoding.pair_terms].repeat(2, axis=1),
            typical.factor_owners.ravel(),
        )

    def of(self, cells: Array, terms: Matrix, lost: Flags, rows: Integers) -> Array:
        """Records × names, by each record's row of the weights. `terms` have been filled."""
        typical, weights, encoding = self._typical, self._weights, self._typical.encoding
        count, width = len(cells), len(typical.places) + 1  # the last gathers what has no name
        starts = np.arange(0, count * width, width)[:, None]

        def by_name(places: Integers, values: Floats) -> Array:
            sums = np.bincount(places.ravel(), values.ravel(), count * width)
            return sums.reshape(count, width)[:, :-1]  # type: ignore[return-value]

        def of_columns(values: Floats, own: Array, names: Integers) -> Array:
            return by_name(starts + names, values * (own[rows] if len(own) > 1 else own))

        effects: Array = of_columns(terms.dense, *self._dense) - self._levels[rows]
        slots, columns, values = terms.sparse
        if len(slots):
            parts = values * weights[rows[slots], columns]
            effects += by_name(slots * width + typical.owners[columns], parts)
        for field in typical.sharing:
            held = np.flatnonzero(~np.isnan(own := cells[:, encoding.cell_of(field)]))
            buckets = HashedField.formula([field])(np.zeros(1, np.int64), own[held])
            place, first = typical.places[field.name], encoding.terms_of(field)[0]
            effects[held, place] += weights[rows[held], first + buckets]
        effects[lost] = 0
        if encoding.pairs:
            now = terms.dense[:, self._factors]
            midway = (now + self._usual) / 2 - self._centres
            effects += of_columns((now - self._usual) * midway[:, self._partners], *self._halves)
        return effects
