"""Answers the learner's queries about how well one model fits the records."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from streamdp.privacy.entropy import Secret
from streamdp.privacy.matrix import Array, Entries, Floats, Integers, Matrix
from streamdp.privacy.mechanisms import Noisy, Tally
from streamdp.schema import codes
from streamdp.schema.basis import Basis
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.quality import COLUMNS, LARGEST_LOSS, OUTCOMES, column_weights
from streamdp.schema.queries import Influence, pair_places
from streamdp.schema.scores import score_bins, scores_shape
from streamdp.scoring.encoder import Encoder
from streamdp.scoring.logistic import logits_of, probabilities
from streamdp.sensitive.errors import unit_errors
from streamdp.sensitive.slab import Slab
from streamdp.sensitive.slots import Slots

LARGEST_FACTOR = 2.0  # of a pair, in standard deviations


class HeldScores(Secret):
    def __init__(self, slots: Slots, encoding: Encoding, logits: Array, lengths: Array) -> None:
        self._slots, self._encoding, self._rows = slots, encoding, len(logits)
        self._logits, self._lengths = logits, lengths

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls, slots: Slots, encoding: Encoding, weights: Array, influence: Influence | None
    ) -> "HeldScores":
        found = np.empty((len(weights), slots.size))
        # What the clip is compared with: a plain step on raw features leaves rows as they are.
        lengths = np.ones(slots.size)
        is_raw = slots.context.spec.plain and encoding.is_raw
        start = 0
        for slab, terms in slots.encoded(encoding, Encoder(encoding)):
            at, logits = slice(start, start + slab.size), logits_of(terms, weights, rough=True).T
            if influence is not None:
                rows, columns, values = terms.sparse
                own = np.bincount(rows, influence.buckets.take(columns) * values**2, slab.size)
                errors = unit_errors(logits, slab.labels, slab.weights.clip(0, 1))[0]
                logits = logits - errors * (own + influence.dense)
            if is_raw:
                lengths[at] = np.sqrt(terms.squares()) * probabilities(logits.T).max(axis=1)
            found[:, at], start = logits, at.stop
        return cls(slots, encoding, found, lengths)

    def part(self, start: int, stop: int) -> "HeldScores":
        slots = Slots(self._slots.holder, self._slots.runs_between(start, stop))
        at = slice(start, stop)
        return HeldScores(slots, self._encoding, self._logits[:, at], self._lengths[at])

    def misfit(self, share: float) -> Noisy:
        factors = (
            (_errors(slab, logits).T, Matrix.of(np.ones((slab.size, 1))))
            for slab, logits in self._slices()
        )
        return self._slots.add_up(factors, (self._rows, 1), 1.0, share)

    def overconfidence(self, share: float, centre: Array) -> Noisy:
        def factors() -> Iterator[tuple[Floats, Matrix]]:
            for slab, logits in self._slices():
                away = logits - centre[:, None]
                away /= np.maximum(np.linalg.norm(away, axis=0), 0.5)
                against = -np.einsum("ki,ki->i", _errors(slab, logits), away)
                yield against[:, None], Matrix.of(np.ones((slab.size, 1)))

        return self._slots.add_up(factors(), (1, 1), 1.0, share)

    def code_errors(self, fields: Sequence[Field], share: float) -> Noisy:
        width = len(fields) * codes.FRACTION_BIN

        def factors() -> Iterator[tuple[Floats, Matrix]]:
            for slab, logits in self._slices(fields):
                bins = codes.remainder_bins(slab.cells).T
                rows, owners = np.nonzero(bins < codes.FRACTION_BIN)
                columns = owners * codes.FRACTION_BIN + bins[rows, owners]
                entries = Entries(rows, columns, np.ones(len(rows)))
                no_dense = np.empty((slab.size, 0))
                yield _errors(slab, logits).T, Matrix(width, np.arange(0), no_dense, entries)

        return self._slots.add_up(factors(), (self._rows, width), math.sqrt(len(fields)), share)

    def pair_errors(self, basis: Basis, columns: Integers, share: float) -> Noisy:
        encoding, (first, second) = self._encoding, pair_places(len(columns))
        deviations = np.sqrt(basis.variances[columns, None], dtype=np.float32)
        encoder = Encoder(encoding, columns, sparse=False)

        def factors() -> Iterator[tuple[Floats, Matrix]]:
            start = 0
            for slab, terms in self._slots.encoded(encoding, encoder):
                mapped = basis.dense_columns(terms.dense.T, terms.columns)
                chosen = mapped[terms.columns.searchsorted(columns)] / deviations
                chosen.clip(-LARGEST_FACTOR, LARGEST_FACTOR, out=chosen)
                products = Matrix.of((chosen[first] * chosen[second]).T)
                errors = _errors(slab, self._logits[:, start : start + slab.size])
                yield (errors / (np.sqrt(products.squares()) + 1e-9)).T, products
                start += slab.size

        return self._slots.add_up(factors(), (self._rows, len(first)), 1.0, share)

    def scores(self, shift: Array | None = None, cut: float | None = None) -> Noisy:
        shape = scores_shape(len(self._slots.context.spec.classes), cut)

        def bins(slab: Slab, logits: Array) -> Integers:
            within = score_bins(probabilities(logits.T), slab.labels, cut)
            return (slab.labels * shape[1] + within)[None]

        chosen = ((slab, bins(slab, logits)) for slab, logits in self._slices(shift=shift))
        counts = self._slots.count(chosen, (1, math.prod(shape)), 1, "scores")
        return Noisy(counts.values.reshape(shape), counts.std)

    @np.errstate(all="ignore")
    def tally(self, shift: Array | None = None) -> Noisy:
        context, numbers = self._slots.context, self._encoding.of(NumberField)
        outcomes = map(list(COLUMNS).index, OUTCOMES)
        weights = column_weights(len(numbers))
        tally = Tally(
            self._slots.charge(1, "quality"), context.entropy, weights, exclusive=outcomes
        )
        read = [self._encoding.read_fields[self._encoding.cell_of(field)] for field in numbers]
        start = 0
        for slab, logits in self._slices(read, shift):
            chances, labels = probabilities(logits.T), slab.labels
            right = chances.argmax(axis=1) == labels
            chance = np.maximum(chances[np.arange(slab.size), labels], math.exp(-LARGEST_LOSS))
            length = np.linalg.norm(_errors(slab, logits), axis=0)
            length *= self._lengths[start : start + slab.size]
            clipped = length > context.spec.clip * (1 - 1e-5)
            loss = -np.log(chance) / LARGEST_LOSS
            columns = [right, ~right, loss, clipped, slab.unknown > 0, slab.rejected]
            values = np.vstack([*columns, _deviations(numbers, slab.cells)], dtype=np.float32)
            values[:, slab.weights <= 0] = 0
            values[len(COLUMNS) - 1] = slab.rejected
            tally.add(values.T)
            start += slab.size
        return tally.release()

    def _slices(
        self, fields: Sequence[Field] = (), shift: Array | None = None
    ) -> Iterator[tuple[Slab, Array]]:
        start = 0
        for slab in self._slots.slabs(fields):
            logits = self._logits[:, start : start + slab.size]
            yield slab, logits if shift is None else logits + shift[:, None]
            start += slab.size


def _errors(slab: Slab, logits: Array) -> Array:
    return unit_errors(logits, slab.labels, slab.weights)[0]


def _deviations(numbers: Sequence[NumberField], cells: Array) -> Floats:
    """Twice each trend's size: about 0.55 usually, and 1 or more far from the centre."""
    terms = np.empty((1, *cells.shape), np.float32)  # no room for the curves
    if numbers:
        NumberField.formula(numbers)(cells.T, terms)
    deviations: Floats = 2 * np.abs(terms[0])
    return deviations
