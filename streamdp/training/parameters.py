"""The encoding, its preconditioner and the weights, which discovery must change together."""

import math
from collections.abc import Collection, Iterable, Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.document import PERCENTILES
from streamdp.schema.encoding import Encoding, Pair
from streamdp.schema.fields.base import DenseField, Field
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.messages import Preconditioner
from streamdp.training.moments import Moments, Occupancy, occupancy
from streamdp.training.optimiser import Iterates
from streamdp.training.pairs import PAIR_LENGTH
from streamdp.training.preconditioning import (
    first_preconditioner,
    plain_weights,
    preconditioned_weights,
    row_length,
)
from streamdp.training.shrinkage import Uncertainty

# A field whose terms vary little gets a larger gain, by this power of their variance.
EQUALISING_POWER = -0.3
LEAST_VARIANCE = 0.05
RIDGE = 0.003  # keeps weights small when they are carried to terms that are nearly alike
# The commoner the label, the less noise costs, and the smaller the part of a weight that is judged.
COMMON_CURVATURE, LEAST_JUDGED = 0.3, 0.3
UNSEEN = np.array([[0.0], [1.0]])  # a share that no survey has measured, and its noise


class Parameters(Struct, frozen=True, rename={"preconditioner": "shaping"}):
    encoding: Encoding
    preconditioner: Preconditioner | None
    iterates: Iterates
    # Only a learner that sets its own pace has the rest.
    moments: Moments = Moments()
    shares: Array | None = None  # 2 × terms: how often a sparse term was seen, and its noise
    uncertainty: Uncertainty | None = None

    @classmethod
    def blank(cls, encoding: Encoding, rows: int) -> "Parameters":
        return cls(encoding, first_preconditioner(encoding), Iterates.zeros(rows, encoding.size))

    @property
    def category_shares(self) -> Array:
        chance, share, _ = self.occupancy
        return chance * share

    @property
    def occupancy(self) -> Occupancy:
        seen = UNSEEN * np.ones(self.encoding.size) if self.shares is None else self.shares
        return occupancy(self.encoding, *seen)

    @property
    def plain_variances(self) -> Array:
        return self.moments.plain_variances(self.encoding, self.category_shares)

    def variances(self, shares: Array) -> Array:
        """Of each preconditioned term. `shares` is how often each sparse term is 1."""
        assert self.preconditioner is not None
        return self.moments.variances(self.encoding, self.preconditioner, shares)

    def with_shrinkage(self, upper_curvature: float) -> "Parameters":
        """With a new verdict on how much of each weight to publish."""
        if self.uncertainty is None or self.preconditioner is None:
            return self
        weights = preconditioned_weights(self.iterates.average, self.preconditioner)
        alone = max(LEAST_JUDGED, 1 - upper_curvature / COMMON_CURVATURE)
        parts = alone / self.moments.likeness(self.encoding)
        uncertainty = self.uncertainty.with_shrinkage(self.encoding, weights, self.occupancy, parts)
        return replace(self, uncertainty=uncertainty)

    def published(self) -> Array:
        by = self.preconditioner
        if self.uncertainty is None or by is None:
            return self.iterates.average
        weights = preconditioned_weights(self.iterates.average, by)
        return plain_weights(weights * self.uncertainty.kept, by)

    def whitened(self) -> "Parameters":
        """With the whitening that suits the present moments."""
        assert self.preconditioner is not None
        whitening = self.moments.whitening(self.encoding)
        return replace(self, preconditioner=replace(self.preconditioner, whitening=whitening))

    def unwhitened(self) -> "Parameters":
        return replace(self, moments=replace(self.moments, trends=None)).whitened()

    def with_pairs(self, kept: Iterable[Pair], found: Mapping[Pair, float]) -> "Parameters":
        """`found` gives the spread of each new pair's fields, which sets its gain."""
        wider = self.with_fields(self.encoding.fields, [*kept, *found])
        assert wider.preconditioner is not None
        gain, end = wider.preconditioner.gain.copy(), wider.encoding.pair_terms.stop
        spreads = np.array(list(found.values()))
        gain[end - len(found) : end] = PAIR_LENGTH / row_length(wider.encoding) / spreads
        return replace(wider, preconditioner=replace(wider.preconditioner, gain=gain))

    def with_fields(
        self, fields: Iterable[Field], pairs: Iterable[Pair] | None = None
    ) -> "Parameters":
        """Terms that stay keep their weights, their means and their gains. Whitening is dropped."""
        pairs = self.encoding.pairs if pairs is None else pairs
        encoding = Encoding(fields, self.encoding.intercept, pairs, self.encoding.reading)
        if (encoding.names, encoding.terms) == (self.encoding.names, self.encoding.terms):
            return (
                self
                if encoding.fields == self.encoding.fields
                else replace(self, encoding=encoding)
            )
        sources = encoding.sources_in(self.encoding)

        # A field that leaves the shared buckets takes a copy of their weights.
        copied = sources.copy()
        for field in encoding.of(CategoryField):
            terms, shared = encoding.terms_of(field), self.encoding.index.get("#0")
            if shared is not None and sources[terms[0]] < 0 and not field.any_case:
                copied[terms] = shared + np.arange(len(terms))

        def move(values: Array, fresh: Array, sources: Integers = sources) -> Array:
            return np.where(sources >= 0, values[..., sources], fresh) if values.size else fresh

        blank, old = Parameters.blank(encoding, len(self.iterates.current)), self.iterates
        before, after, zeros = self.preconditioner, blank.preconditioner, blank.iterates.current
        if before and after:
            gain = before.gain * (row_length(self.encoding) / row_length(encoding))
            if encoding.intercept:
                gain[-1] = after.gain[-1]
            after = Preconditioner(move(before.mean, after.mean), move(gain, after.gain))
        current, velocity, average = (
            move(w, zeros, copied) for w in (old.current, old.velocity, old.average)
        )
        iterates = Iterates(current, velocity, average, old.steps)
        shares = None if self.shares is None else move(self.shares, UNSEEN * np.ones(encoding.size))
        if uncertainty := self.uncertainty:
            parts = zip(
                astuple(uncertainty), astuple(Uncertainty.blank(encoding.size)), strict=True
            )
            uncertainty = Uncertainty(*(move(part, fresh, copied) for part, fresh in parts))
        return Parameters(encoding, after, iterates, self.moments, shares, uncertainty)

    def with_reading(self, reading: int) -> "Parameters":
        old = self.encoding
        return replace(self, encoding=Encoding(old.fields, old.intercept, old.pairs, reading))

    def with_means(self, means: Mapping[Field, float]) -> "Parameters":
        """Of new fields that have one term each."""
        if not (means and self.preconditioner and self.encoding.intercept):
            return self
        mean = self.preconditioner.mean.copy()
        mean[[self.encoding.terms_of(field)[0] for field in means]] = list(means.values())
        return replace(self, preconditioner=replace(self.preconditioner, mean=mean))

    def with_scales(
        self, surveyed: Mapping[str, tuple[Array, float]], in_new_units: Collection[str]
    ) -> "Parameters":
        """Fits dense fields to their quantiles, given the share of records that hold each.

        A field's weights are carried over, so that they give nearly the same function of it.
        Those of a field in a new unit stay as they are, since its terms mean again what they did.
        """
        encoding, old = self.encoding, self.iterates
        assert self.preconditioner is not None
        fields, length = list(encoding.fields), row_length(encoding)
        mean, gain = self.preconditioner.mean.copy(), self.preconditioner.gain.copy()
        places = {field: place for place, field in enumerate(fields)}
        curves, percentiles = dict(self.moments.curves), dict(self.moments.percentiles)
        weights = np.array([old.current, old.velocity, old.average])
        for kind, alike, _, terms in encoding.sections(DenseField):
            gains = np.array(list(kind.gains.values()))
            for index, field in enumerate(alike):
                if field.name not in surveyed:
                    continue
                quantiles, present = surveyed[field.name]
                if (fitted := field.fitted(quantiles)) is None:
                    continue
                old_terms, old_means = _centred_terms(field, quantiles)
                new_terms, new_means = _centred_terms(fitted, quantiles)
                ridge = np.diag(RIDGE * len(quantiles) / gains**2)
                carry = np.linalg.solve(new_terms @ new_terms.T + ridge, new_terms @ old_terms.T)
                if field.name in in_new_units:
                    carry = np.eye(len(gains))
                at = np.arange(terms.start + index, terms.stop, len(alike))
                moved = weights[..., at] @ carry.T
                if encoding.intercept:
                    weights[..., -1] += present * (weights[..., at] @ old_means - moved @ new_means)
                    mean[at] = present * new_means
                weights[..., at], fields[places[field]] = moved, fitted
                variance = new_terms.var(axis=1) @ gains**2
                gain[at] = gains / length * (variance + LEAST_VARIANCE) ** EQUALISING_POWER
                missing = (1 - present) * np.outer(new_means, new_means)
                curves[field.name] = present * (np.cov(new_terms, bias=True) + missing)
                percentiles[field.name] = _percentiles(quantiles)
        return replace(
            self,
            encoding=Encoding(fields, encoding.intercept, encoding.pairs, encoding.reading),
            preconditioner=Preconditioner(mean, gain),
            iterates=Iterates(weights[0], weights[1], weights[2], old.steps),
            moments=replace(self.moments, curves=curves, percentiles=percentiles),
        )


def _centred_terms(field: DenseField, cells: Array) -> tuple[Array, Array]:
    """Terms × cells, less each term's mean; and those means."""
    terms = np.empty((len(field.gains), 1, len(cells)))
    field.formula([field])(cells[:, None], terms)
    means = terms.mean(axis=2)
    return terms[:, 0] - means, means[:, 0]


def _percentiles(quantiles: Array) -> Array:
    """Rounded to a tenth of their usual distance or finer, to keep the model document short."""
    found = np.percentile(quantiles, PERCENTILES)
    steps = np.diff(np.unique(found))
    digits = 1 - math.floor(math.log10(np.median(steps))) if len(steps) else 12
    return np.array([round(value, digits) + 0.0 for value in found.tolist()])
