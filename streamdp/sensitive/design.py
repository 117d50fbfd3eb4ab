"""A batch's rows in the coordinates of its steps, encoded once for all of them."""

from typing import NamedTuple

import numpy as np

from streamdp.privacy.clipping import bounded_sum
from streamdp.privacy.entropy import Secret
from streamdp.privacy.fixed_rows import FixedRows
from streamdp.privacy.matrix import Array, Entries, Floats, Integers, as_slice
from streamdp.privacy.mechanisms import Noisy, noisy_sum
from streamdp.schema.basis import Basis
from streamdp.schema.encoding import Encoding
from streamdp.scoring.encoder import Encoder
from streamdp.scoring.logistic import logits_of
from streamdp.sensitive.errors import unit_errors
from streamdp.sensitive.slots import Slots

LARGEST_CURVATURE = 0.5


class _Slice(NamedTuple):
    rows: FixedRows
    logits: Floats  # of the first model
    labels: Integers
    weights: Array


class HeldDesign(Secret):
    def __init__(self, slots: Slots, encoding: Encoding, weights: Array, basis: Basis) -> None:
        self._slots, self._slices = slots, list[_Slice]()
        encoder = Encoder(encoding)
        used = basis.gains != 0
        is_dense = np.isin(np.arange(encoding.size), encoder.dense_terms)
        buckets = np.flatnonzero(used & ~is_dense)
        self._terms = np.concatenate([np.flatnonzero(used & is_dense), buckets])
        places = np.full(encoding.size, -1)
        places[buckets] = np.arange(len(buckets))
        centre = (basis.means * basis.gains)[buckets]
        used_dense = as_slice(np.flatnonzero(used[encoder.dense_terms]).tolist())
        for slab, terms in slots.encoded(encoding, encoder):
            dense = basis.dense_columns(terms.dense.T, terms.columns)[used_dense]
            rows, columns, values = terms.sparse
            sparse = Entries(rows, places.take(columns), values * basis.gains.take(columns))
            logits = logits_of(terms, weights, rough=True).T
            fixed = FixedRows(dense, sparse, centre)
            self._slices.append(_Slice(fixed, logits, slab.labels, slab.weights))

    @np.errstate(all="ignore")
    def gradient(self, move: Array, kept: float, share: float, last: float) -> tuple[Noisy, Noisy]:
        context = self._slots.context
        shares, clip = (self._slots.charge(share), self._slots.charge(last)), context.spec.clip
        own = move[:, self._terms]
        total, curvature = np.zeros(own.shape, np.int64), np.zeros(1, np.int64)
        for fixed, logits, labels, weights in self._slices:
            context.pulse()
            rows = fixed.unpacked()
            errors, curvatures = unit_errors(kept * logits + rows.dot(own), labels, weights)
            total += rows.clipped_sum(errors / clip)
            curvature += bounded_sum(curvatures / LARGEST_CURVATURE)
        noisy = noisy_sum(total, shares[0], context.entropy, clip)
        values = np.zeros(move.shape)
        values[:, self._terms] = noisy.values
        return (
            Noisy(values, noisy.std),
            noisy_sum(curvature, shares[1], context.entropy, LARGEST_CURVATURE),
        )
