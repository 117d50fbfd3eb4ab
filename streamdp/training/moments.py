"""How much the terms vary, alone and together, as far as the surveys tell."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import DenseField, SparseField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.messages import Preconditioner, Whitening

WHITENING_POWER = 0.4  # 0.5 would whiten fully, and give noise as much room as signal
LEAST_EIGENVALUE = 0.01  # of their mean
# A model that has gained more numbers than this does without their correlations.
MOST_WHITENED = 256
# In standard deviations of noise: shares that a survey may miss, and one that it has plainly seen.
FAINT, SEEN = np.array([0.5, 1, 2, 4]), 3.5


class Moments(Struct, frozen=True):
    curves: dict[str, Array] = {}  # for each surveyed number, the covariance of its terms
    names: tuple[str, ...] = ()  # of the numbers in `trends`
    trends: Array | None = None  # the covariance of their trends after the gains, up to a factor
    percentiles: dict[str, Array] = {}  # of each surveyed number; only to explain the model

    def with_correlations(self, encoding: Encoding, total: Noisy) -> "Moments":
        """`total` sums the outer products of whitened trends, so each survey refines the last."""
        values, vectors = np.linalg.eigh((total.values + total.values.T) / 2)
        count, mean = len(values), values.mean()
        noise = total.std**2 * (count + 1) / 2  # what it adds to the variance of the eigenvalues
        if mean * count**0.5 < 3 * total.std:  # even the trace is lost in the noise
            return self
        kept = max(0.0, 1 - noise / values.var())
        values = np.maximum(mean + kept * (values - mean), min(mean, noise**0.5))
        undone = np.linalg.solve(_whitening(self._covariance(encoding)), vectors)
        covariance = undone * values @ undone.T
        names = tuple(field.name for field in encoding.of(NumberField))
        return replace(self, names=names, trends=covariance / covariance.diagonal().mean())

    def whitening(self, encoding: Encoding) -> Whitening | None:
        if not self._correlates(encoding):
            return None
        return Whitening(tuple(encoding.trends.tolist()), _whitening(self._covariance(encoding)))

    def plain_variances(self, encoding: Encoding, shares: Array) -> Array:
        """Of each term. `shares` is how often each sparse term is 1."""
        variances = np.ones(encoding.size)
        for kind, *_, terms in encoding.sections(DenseField):
            variances[terms] = kind.variance
        for field in encoding.of(NumberField):
            if field.name in self.curves:
                variances[encoding.terms_of(field)] = self.curves[field.name].diagonal()
        for *_, terms in encoding.sections(SparseField):
            size = encoding.item_sizes[terms]
            variances[terms] = shares[terms] * (size - np.minimum(shares[terms], 0.95 * size))
        variances[encoding.pair_terms] = variances[encoding.factors].prod(axis=1)
        return variances

    def variances(self, encoding: Encoding, by: Preconditioner, shares: Array) -> Array:
        """Of each preconditioned term."""
        variances = self.plain_variances(encoding, shares) * by.gain**2
        if self._correlates(encoding):
            covariance = self._covariance(encoding)
            whitening = _whitening(covariance)
            whitened = np.einsum("ij,jk,ik->i", whitening, covariance, whitening)
            variances[encoding.trends] = whitened * variances[encoding.trends].mean()
        return variances

    def likeness(self, encoding: Encoding) -> Array:
        """For each term, how many fields say the same as its own does, that one included."""
        likeness = np.ones(encoding.size)
        if self._correlates(encoding):
            covariance = self._covariance(encoding)
            squares = covariance**2 / np.outer(covariance.diagonal(), covariance.diagonal())
            for field, count in zip(encoding.of(NumberField), squares.sum(axis=1), strict=True):
                likeness[encoding.terms_of(field)] = count
        return likeness

    def _correlates(self, encoding: Encoding) -> bool:
        return self.trends is not None and 1 < len(encoding.trends) <= MOST_WHITENED

    def _covariance(self, encoding: Encoding) -> Array:
        """Of the present numbers' trends. One that was not surveyed is like no other."""
        before = {name: index for index, name in enumerate(self.names)}
        sources = np.array([before.get(field.name, -1) for field in encoding.of(NumberField)])
        covariance, known = np.eye(len(sources)), np.flatnonzero(sources >= 0)
        if self.trends is not None and len(known):
            part = self.trends[np.ix_(sources[known], sources[known])]
            covariance[np.ix_(known, known)] = part / part.diagonal().mean()
        return covariance


class Occupancy(NamedTuple):
    """For each term. Most of a category's buckets hold no value at all."""

    chance: Array  # that records have it
    share: Array  # of the records that have it, if any do
    seen: Array  # 1 if the term is dense, or a survey has plainly seen it; otherwise 0


def occupancy(encoding: Encoding, seen: Array, std: Array) -> Occupancy:
    """From noisy shares. What a field's plain values leave over must be in some other buckets."""
    chance, share = np.ones(encoding.size), np.clip(seen, np.minimum(std, 0.2), 1)
    sigmas, plain = np.minimum(seen / std, 3 * SEEN), np.ones(encoding.size)
    ratio = np.exp(np.outer(FAINT, sigmas) - FAINT[:, None] ** 2 / 2).mean(axis=0)
    for terms in encoding.value_sets:
        plain[terms] = sure = sigmas[terms] > SEEN
        left = max(
            1 / encoding.item_sizes[terms[0]] - share[terms][sure].sum(), 2 * std[terms].mean()
        )
        prior = min(0.99, left / (share[terms][~sure].sum() + 1e-12))
        chance[terms] = prior * ratio[terms] / (prior * ratio[terms] + 1 - prior)
    return Occupancy(chance, share, plain)


def _whitening(covariance: Array) -> Array:
    """Symmetric, so each trend stays as near to itself as it can. It keeps their total variance."""
    values, vectors = np.linalg.eigh(covariance)
    values = np.maximum(values, 0)
    scales = (values + LEAST_EIGENVALUE) ** -WHITENING_POWER
    scales *= np.sqrt(values.sum() / (values @ scales**2))
    whitening: Array = vectors * scales @ vectors.T
    return whitening
