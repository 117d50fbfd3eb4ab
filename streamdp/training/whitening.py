"""Builds the basis in which steps are taken: columns of one size, and uncorrelated if possible."""

import math
from statistics import NormalDist

import numpy as np
from msgspec.structs import replace

from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.basis import Basis, Mixing
from streamdp.schema.fields.base import DenseField, SparseField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.raw import RawField
from streamdp.schema.fields.words import TextField
from streamdp.schema.fit import PERCENTILE_LEVELS, Fit, typical_terms
from streamdp.schema.queries import USUAL_NORMS, Records
from streamdp.training.discovery.percentiles import GUESSED
from streamdp.training.shares import share_for

# A column's size says how much it is expected to matter: a number's curves less than its trend.
CURVE_SIZES = np.array([1.0, 0.5, 0.4, 0.33, 0.3])
DENSE_GAIN, BUCKET_GAIN, WORD_GAIN = 1.5, 1.7, 6.0
LEAST_VARIANCES = np.array([0.01, 0.012, 0.012, 0.012, 0.012])  # of a number's terms
FLAG_VARIANCE = 0.1  # of the trend of a number whose other values are too rare to have been seen
MOST_WHITENED, ROUNDS, LEAST_EIGENVALUE = 64, 3, 0.002
LEAST_DIAGONAL = 0.3
TAIL_ERRORS, TAIL_SHARES = 3.0, (0.05, 0.25)  # what noise may misplace, at either end
TIED_RANGE = 0.125  # the least part of its whole range that counts for a field with ties
MOST_SHARE = 0.025
NOISIEST = 0.7  # an error in the eigenvalues, past which whitening does more harm than good


def first_basis(fit: Fit) -> Basis:
    """From percentiles and means alone. Each number's curves are made orthogonal to its trend."""
    encoding = fit.encoding
    gains, variances, held = np.zeros((3, encoding.size))
    for kind, fields, _, terms in encoding.sections(DenseField):
        if not issubclass(kind, NumberField):
            gains[terms] = np.repeat(list(kind.gains.values()), len(fields)) * DENSE_GAIN
            variances[terms] = kind.variance
    for raw in encoding.of(RawField):
        spread = _range_of(fit, raw) / 4 or 1.0
        gains[encoding.terms_of(raw)], variances[encoding.terms_of(raw)] = 1 / spread, spread**2
    for field in (field for field in encoding.of(SparseField) if not field.is_muted):
        at, size = encoding.terms_of(field), field.usual_items**-0.5
        gains[at] = WORD_GAIN if isinstance(field, TextField) else BUCKET_GAIN
        shares = fit.means[at] * size
        unseen = max(0.02, 1 - shares.sum()) if field.name not in fit.notes.doubts else 0.1
        variances[at] = np.where(
            shares > 0, (shares - fit.means[at] ** 2).clip(0), unseen / len(at)
        )
        # A record in an unseen bucket has company: the bucket is just too rare to have been seen.
        company = min(
            0.1 * unseen, 0.4 * shares[shares > 0].min(initial=0.025 if not shares.any() else 1)
        )
        held[at] = company * (shares == 0)

    mixings = []
    if numbers := [f for f in encoding.of(NumberField) if f.bounded or f.name in fit.percentiles]:
        places = np.array([encoding.terms_of(field) for field in numbers])
        covariances = np.array([_covariance(fit, field) for field in numbers])
        matrices = np.linalg.inv(np.linalg.cholesky(covariances + np.diag(LEAST_VARIANCES)))
        variances[places] = np.einsum("gij,gjk,gik->gi", matrices, covariances, matrices)
        # With few values, such as 0 and 1, a curve repeats the terms before it.
        gains[places] = CURVE_SIZES * (variances[places] > 0.2)
        gains[places[[_is_constant(fit, field) for field in numbers]]] = 0
        mixings.append(Mixing(places, matrices))
    if encoding.intercept:
        gains[-1] = variances[-1] = 1
    held = np.maximum(held, variances)
    return Basis(fit.means, tuple(mixings), gains, variances * gains**2, held * gains**2)


def _range_of(fit: Fit, field: RawField) -> float:
    """Noise can make a tail many times too long, so none counts for more than a normal one."""
    percentiles, evidence = fit.percentiles.get(field.name), fit.notes.evidence.get(field.name)
    if percentiles is None:
        return 0.0
    levels, whole = PERCENTILE_LEVELS, float(np.ptp(percentiles))
    hidden = np.clip(TAIL_ERRORS * evidence.error if evidence else 0, *TAIL_SHARES)
    inner = float(np.ptp(np.interp([hidden, 1 - hidden], levels, percentiles)))
    normal = inner * NormalDist().inv_cdf(levels[0]) / NormalDist().inv_cdf(hidden)
    # Where many records have one value, the tails may be all that varies.
    is_tied = np.diff(percentiles).min() <= 1e-6 * np.ptp(percentiles[3:-3])
    return min(max(normal, TIED_RANGE * whole * is_tied), whole) if inner else whole


def _is_constant(fit: Fit, field: NumberField) -> bool:
    """Its range is narrow, and shrinks with every look. A weight on it would be all noise."""
    evidence = fit.notes.evidence.get(field.name)
    is_shrinking = evidence is not None and evidence.error >= GUESSED
    return field.scale < abs(field.centre) * (1e-3 if is_shrinking else 1e-6)


def _covariance(fit: Fit, field: NumberField) -> Array:
    even = field.centre + field.scale * np.linspace(-1, 1, 15)
    covariance = np.cov(typical_terms(field, fit.percentiles.get(field.name, even)))
    covariance[0, 0] = covariance[0, 0] if covariance[0, 0] > 1e-9 else FLAG_VARIANCE
    return covariance


def basis_of(fit: Fit) -> Basis:
    basis = first_basis(fit)
    _, trends, covariance = _trends(fit, basis)
    return basis if fit.notes.correlations is None else _whitened(basis, trends, covariance)


def with_correlations(fit: Fit, records: Records) -> Fit:
    """Each round measures what whitening by the one before has left over.

    That shows differences between fields that are nearly alike, which one round's noise would
    hide (Biswas, Dong, Kamath and Ullman, 2020).
    """
    basis = first_basis(fit)
    names, trends, covariance = _trends(fit, basis)
    count, slots = len(names), max(fit.usable_share * records.size, 1.0)
    sensitivity = 2 * USUAL_NORMS**2 * (count + 2)
    for _ in range(ROUNDS if count else 0):
        share = share_for(records, sensitivity, 0.01 * fit.usable_share, MOST_SHARE)
        std = math.hypot(records.noise * sensitivity / slots / math.sqrt(2 * share), slots**-0.5)
        if (floor := 1.5 * std * math.sqrt(count)) > NOISIEST:
            break
        sums = records.products(fit.encoding, _whitened(basis, trends, covariance), trends, share)
        gaps = (sums.values + sums.values.T) / (2 * slots) - np.eye(count)
        gaps *= np.abs(gaps) > 2 * std * (1 + np.eye(count))
        values, vectors = np.linalg.eigh(np.eye(count) + gaps)
        root = _power(covariance, 0.5)
        floored = np.maximum(values, min(1, floor * (1 + 3 * floor)))
        covariance = root @ (vectors * floored) @ vectors.T @ root
        # A field that hardly varies now may do so later, and must not have a huge weight then.
        covariance += np.diag((LEAST_DIAGONAL - covariance.diagonal()).clip(0))
        notes = replace(fit.notes, correlated=names, correlations=covariance.round(6))
        fit = replace(fit, notes=notes)
        if values[0] > 1.5 * floor or floor > NOISIEST / 2:
            break
    return fit


def _trends(fit: Fit, basis: Basis) -> tuple[tuple[str, ...], Integers, Array]:
    """The columns to whiten: their fields' names, their places, and their covariance so far."""
    encoding, notes = fit.encoding, fit.notes
    fields = [*encoding.of(NumberField), *encoding.of(RawField)]
    places = {f.name: at for f in fields if basis.gains[at := encoding.terms_of(f)[0]]}
    names = tuple(places) if 1 < len(places) <= MOST_WHITENED else ()
    covariance = np.eye(len(names))
    if notes.correlations is not None:
        now = [index for index, name in enumerate(names) if name in notes.correlated]
        before = [notes.correlated.index(names[index]) for index in now]
        covariance[np.ix_(now, now)] = notes.correlations[np.ix_(before, before)]
    return names, np.array([places[name] for name in names], np.int64), covariance


def _whitened(basis: Basis, trends: Integers, covariance: Array) -> Basis:
    if not len(trends):
        return basis
    return basis.mixed(trends, _power(covariance, -0.5) * basis.gains[trends], np.ones(len(trends)))


def _power(covariance: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(covariance)
    power: Array = vectors * np.maximum(values, LEAST_EIGENVALUE) ** exponent @ vectors.T
    return power
