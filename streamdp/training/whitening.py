"""Builds the basis in which steps are taken: columns of one size, and uncorrelated if possible."""

import math

import numpy as np
from msgspec.structs import replace

from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.basis import Basis, Mixing
from streamdp.schema.fields.base import DenseField, SparseField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.raw import RawField
from streamdp.schema.fields.words import TextField
from streamdp.schema.fit import Fit
from streamdp.schema.queries import USUAL_NORMS, Records
from streamdp.training.carry import typical_terms
from streamdp.training.discovery.survey import usable_share
from streamdp.training.knobs import K
from streamdp.training.shares import share_for

# The size of each of a number's columns. Curves matter less often than the trend does.
CURVE_SIZES = np.array([1.0, 0.5, 0.4, 0.33, 0.3])
LEAST_VARIANCES = np.array(
    [0.01, 0.03, 0.03, 0.03, 0.03]
)  # a term that varies less is not blown up
MOST_WHITENED, ROUNDS = 64, 3
LEAST_EIGENVALUE = 0.002


def first_basis(fit: Fit) -> Basis:
    """From percentiles and means alone. Each number's curves are made orthogonal to its trend."""
    encoding = fit.encoding
    gains, variances = np.zeros(encoding.size), np.zeros(encoding.size)
    for kind, fields, _, terms in encoding.sections(DenseField):
        if not issubclass(kind, NumberField):
            gains[terms] = np.repeat(list(kind.gains.values()), len(fields)) * K.get("dg", 1.5)
            variances[terms] = kind.variance * gains[terms] ** 2
    for field in encoding.of(RawField):
        low, high = fit.percentiles.get(field.name, np.array([-1.0, 1.0]))[[0, -1]]
        at = encoding.terms_of(field)
        gains[at], variances[at] = 4 / (high - low or 4), 1.0

    for field in encoding.of(SparseField):
        at = encoding.terms_of(field)
        if not field.is_muted:
            shares = fit.means[at]
            gains[at] = np.where(shares > 0, K.get("cg", 1.5), K.get("ug", 1.0))
            if K.get("rg") and not field.many:
                seen = shares > 0
                rare = shares[seen].min() / 2 if seen.any() else 0.01
                gains[at] = K.get("cg", 1.5) * ((np.where(seen, shares, rare) + 0.01) / 0.2) ** -K["rg"] * np.where(seen, 1, K.get("ug", 1) / 2)
            if isinstance(field, TextField):
                gains[at] *= K.get("tg", 4)
            size = field.usual_items**-0.5
            unseen = max(0.0, 1 - shares.sum() * size) * (field.name not in fit.notes.doubts)
            squares = np.where(shares > 0, shares * size - shares**2, unseen / len(at))
            variances[at] = squares.clip(0) * gains[at] ** 2

    numbers = [f for f in encoding.of(NumberField) if f.bounded or f.name in fit.percentiles]
    mixings = []
    if numbers:
        places = np.array([encoding.terms_of(field) for field in numbers])
        covariances = np.array([np.cov(_typical(fit, field)) for field in numbers])
        matrices = np.linalg.inv(np.linalg.cholesky(covariances + np.diag(LEAST_VARIANCES)))
        left = np.einsum("gij,gjk,gik->gi", matrices, covariances, matrices)
        sizes = CURVE_SIZES * np.append(1, [K.get("cs", 1)] * 4)
        gains[places] = sizes * ((left > 0.2) | (np.arange(5) == 0))
        variances[places] = left * gains[places] ** 2
        mixings.append(Mixing(places, matrices))
    if encoding.intercept:
        gains[-1] = variances[-1] = 1
    return Basis(fit.means, tuple(mixings), gains, variances)


def _typical(fit: Fit, field: NumberField) -> Array:
    even = field.centre + field.scale * np.linspace(-1, 1, 15)
    return typical_terms(field, fit.percentiles.get(field.name, even))


def whitened(fit: Fit, records: Records | None) -> tuple[Fit, Basis]:
    """Trends are decorrelated too. Each round measures what the one before has left over.

    That shows differences between fields that are nearly alike, which one round's noise would
    hide (Biswas, Dong, Kamath and Ullman, 2020).
    """
    basis, encoding = first_basis(fit), fit.encoding
    fields = [f for f in encoding.of(NumberField) if basis.gains[encoding.terms_of(f)[0]]]
    fields += encoding.of(RawField)
    if not 1 < (count := len(fields)) <= MOST_WHITENED:
        return fit, basis
    names = tuple(field.name for field in fields)
    trends = np.array([encoding.terms_of(field)[0] for field in fields])
    covariance, notes = np.eye(count), fit.notes
    if notes.correlations is not None:
        kept = [i for i, name in enumerate(names) if name in notes.correlated]
        before = [notes.correlated.index(names[i]) for i in kept]
        covariance[np.ix_(kept, kept)] = notes.correlations[np.ix_(before, before)]
    if records is None:
        return fit, _mixed(basis, trends, covariance)
    slots = max(usable_share(fit) * records.size, 1.0)
    for _ in range(K.get("wr", ROUNDS)):
        share = share_for(records, 2 * USUAL_NORMS**2 * (count + 2), 0.01, K.get("ws", 0.025))
        noisy = records.products(encoding, _mixed(basis, trends, covariance), trends, share)
        gaps = (noisy.values + noisy.values.T) / (2 * slots) - np.eye(count)
        std = math.hypot(noisy.std / slots / math.sqrt(2), slots**-0.5)
        gaps *= np.abs(gaps) > K.get("wt", 2) * std * (1 + np.eye(count))
        # An eigenvalue is never taken for smaller than the noise lets one see.
        floor = min(1.0, K.get("wf", 1.5) * std * math.sqrt(count))
        values, vectors = np.linalg.eigh(np.eye(count) + gaps)
        root = _power(covariance, 0.5)
        covariance = root @ (vectors * np.maximum(values, floor)) @ vectors.T @ root
        if values[0] > 1.5 * floor or floor > 0.5:
            break
    notes = replace(notes, correlated=names, correlations=covariance.round(6))
    return replace(fit, notes=notes), _mixed(basis, trends, covariance)


def _mixed(basis: Basis, trends: Integers, covariance: Array) -> Basis:
    matrix = _power(covariance, -0.5) * basis.gains[trends]
    gains, variances = basis.gains.copy(), basis.variances.copy()
    gains[trends] = variances[trends] = 1
    return Basis(
        basis.means, (*basis.mixings, Mixing(trends[None], matrix[None])), gains, variances
    )


def _power(covariance: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(covariance)
    power: Array = (
        vectors * np.maximum(values, K.get("le", LEAST_EIGENVALUE)) ** exponent @ vectors.T
    )
    return power
