"""Finds the terms that a first fit lacks: numbers that are codes, and products of two fields."""

import math
from collections.abc import Sequence
from itertools import chain, compress, product
from statistics import NormalDist

import numpy as np
from msgspec.structs import replace

from streamdp.limits import MAX_WEIGHTS
from streamdp.privacy.matrix import Array, Integers
from streamdp.schema import codes
from streamdp.schema.basis import Basis
from streamdp.schema.encoding import Pair
from streamdp.schema.fields.base import Field, SparseField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fit import Fit
from streamdp.schema.queries import Records, Scored, pair_places
from streamdp.schema.spec import ModelSpec
from streamdp.training.carry import with_fields, with_pairs
from streamdp.training.descent import Descent
from streamdp.training.discovery.kinds import with_wider_buckets
from streamdp.training.discovery.profile import repeats_of
from streamdp.training.discovery.survey import SURE_BUCKET
from streamdp.training.shares import share_for, share_for_counts
from streamdp.training.whitening import basis_of

MOST_FRACTIONS = 0.05  # of a code's values
FEWEST_CODES = 5  # fewer values than this are fitted by a number's curves
MOST_CODES = 250  # with more, their errors cancel in each remainder
# The chance that two values are the same, times their spread, is below 1 for a count.
SPARSE, LEAST_REPEATS = 5.0, 1 / 2000
SURE_CODE = 3.3  # standard deviations
FALSE_PRODUCT = 0.05  # the chance that noise alone gives a batch one
LEAST_LOADING = 0.05  # of a term in a whitened column, for it to enter that column's products
LEAST_WEIGHT = 0.003  # of a pair that is kept
MOST_FACTORS, MOST_TRENDS, MOST_PAIRS = 28, 16, 192
PRODUCT_SIZE = 0.5  # of its column, beside a trend's
COMMON_BUCKET = 0.05


def code_candidates(
    spec: ModelSpec, fit: Fit, records: Records, has_labels: bool
) -> tuple[Fit, dict[Field, Array]]:
    """Whole numbers that repeat far more than their range explains become codes at once.

    For others that take a few values, it gives the remainders that they hold.
    """
    named = fit.encoding.named
    barred = {*spec.declared.names, *spec.overrides.names, *fit.notes.doubts, *fit.notes.amounts}
    numbers = [
        field
        for field in fit.encoding.of(NumberField)
        if field.numeric and field.name in fit.percentiles and field.name not in barred
        if not any(isinstance(other, HashedField) for other in named[field.name])
        and np.ptp(fit.percentiles[field.name]) > FEWEST_CODES - 2
    ]
    if not numbers:
        return fit, {}
    noisy = records.remainders(
        numbers, share_for_counts(records, len(numbers), 0.003 * fit.usable_share, 0.02)
    )
    found, candidates = [], dict[Field, Array]()
    for field, counts in zip(numbers, noisy.values, strict=True):
        whole, held = counts[: codes.FRACTION_BIN], counts[: codes.FRACTION_BIN] > 2.5 * noisy.std
        if counts[codes.FRACTION_BIN] > MOST_FRACTIONS * whole.sum() + 3 * noisy.std:
            continue
        is_narrow = np.ptp(fit.percentiles[field.name]) <= MOST_CODES
        odd = whole[: codes.MODULUS]
        repeats, doubt = repeats_of(odd, noisy.std)
        if odd.sum() > whole.sum() / 2 and repeats - doubt > max(
            LEAST_REPEATS, SPARSE / field.scale
        ):
            found.append(field)
        elif has_labels and held.sum() >= FEWEST_CODES and (held.mean() < 0.6 or is_narrow):
            candidates[field] = whole * held
    return _with_codes(spec, fit, found, records), candidates


def _with_shares(fit: Fit, names: set[str], records: Records) -> Fit:
    """The survey came before these codes, and a bucket that seems empty is held close to 0."""
    encoding = fit.encoding
    sets = [encoding.terms_of(f) for f in encoding.of(HashedField) if f.name in names]
    if not (sets and encoding.intercept):
        return fit
    terms, bound, means = np.unique(np.concatenate(sets)), math.sqrt(len(sets)), fit.means.copy()
    share = share_for(records, 2 * bound, 0.003 * fit.usable_share, 0.02)
    noisy = records.means(encoding, terms, bound, share)
    counts = noisy.values[0] * (noisy.values[0] > SURE_BUCKET * noisy.std)
    means[terms] = (counts / max(fit.usable_share * records.size, 1.0)).clip(0, 1)
    return replace(fit, means=means)


def with_codes(
    spec: ModelSpec,
    fit: Fit,
    scored: Scored,
    candidates: dict[Field, Array],
    share: float,
    sample: Records,
) -> Fit:
    """A number is also a code if the model errs by its value."""
    noisy = scored.code_errors(list(candidates), share)
    errors = noisy.values.reshape(spec.rows, len(candidates), -1)
    found = []
    for index, (field, counts) in enumerate(candidates.items()):
        held = counts > 0
        squares = errors[:, index, held] ** 2 / (noisy.std**2 + counts[held] / 2 / spec.rows)
        if _deviations(squares.sum(), squares.size) > SURE_CODE:
            found.append(field)
    return _with_codes(spec, fit, found, sample)


def _with_codes(spec: ModelSpec, fit: Fit, numbers: Sequence[Field], records: Records) -> Fit:
    codes = [HashedField(number.name, spec.buckets) for number in numbers]
    if fit.encoding.size + spec.buckets > MAX_WEIGHTS // spec.rows:
        return fit
    fit = with_fields(fit, [*fit.encoding.fields, *spec.with_own_buckets(codes, fit.encoding)])
    names = {code.name for code in codes}
    return _with_shares(with_wider_buckets(spec, fit, names), names, records)


def find_products(
    first: Descent, basis: Basis, scored: Scored, share: float
) -> list[dict[Pair, float]]:
    """The products of two columns by which the model errs, each as a sum of pairs of terms."""
    fit, columns = first.fit, _factors(first.fit, basis, first.move)
    if len(columns) < 2:
        return []
    noisy = scored.pair_errors(basis, columns, share)
    variance = noisy.std**2 + 2 * first.curvature / noisy.values.size  # with that of chance
    evidence = _deviations((noisy.values**2).sum(axis=0) / variance, len(noisy.values))
    bar = -NormalDist().inv_cdf(FALSE_PRODUCT / len(evidence))
    # Of a column's terms, those that hardly count are left out.
    unit = np.zeros((len(columns), len(basis.gains)))
    unit[np.arange(len(columns)), columns] = basis.variances[columns] ** -0.5
    plain = basis.unmixed(unit)
    sizes = np.abs(plain) * np.linalg.norm(plain, axis=0).clip(1e-9) ** -1
    terms = [np.flatnonzero(row > LEAST_LOADING).tolist() for row in sizes]

    encoding, found = fit.encoding, []
    owners = {
        at: name
        for name, own in encoding.named.items()
        for f in own
        if isinstance(f, SparseField)
        for at in encoding.terms_of(f).tolist()
    }
    known, places = {pair.name for pair in encoding.pairs}, pair_places(len(columns))
    room = min(MOST_PAIRS, MAX_WEIGHTS // len(fit.weights) - encoding.size + len(known))
    for at in np.argsort(-evidence)[: np.count_nonzero(evidence > bar)]:
        one, other = places[0][at], places[1][at]
        if owners.get(columns[one], 0) == owners.get(columns[other], 1):
            continue  # two values of one field
        pairs: dict[Pair, float] = {}
        for a, b in product(terms[one], terms[other]):
            low, high = sorted((a, b))
            centres = float(fit.means[low]), float(fit.means[high])
            pair = Pair((encoding.terms[low], encoding.terms[high]), centres)
            pairs[pair] = pairs.get(pair, 0.0) + plain[one, a] * plain[other, b]
        if len(wider := known | {pair.name for pair in pairs}) <= room:
            known = wider
            found.append(pairs)
    return found


def with_products(fit: Fit, products: list[dict[Pair, float]]) -> tuple[Fit, Basis]:
    """Each product takes the column of one of the pairs that it is made of."""
    order = {pair: at for at, pair in enumerate(dict.fromkeys(chain.from_iterable(products)))}
    matters = np.abs(fit.weights[:, fit.encoding.pair_terms]).max(axis=0) > LEAST_WEIGHT
    fit = with_fields(fit, fit.encoding.fields, compress(fit.encoding.pairs, matters))
    fit = with_pairs(fit, order)
    if not products:
        return fit, basis_of(fit)
    matrix = np.zeros((len(order), len(order)))
    for row, pairs in zip(matrix, products, strict=False):
        row[[order[pair] for pair in pairs]] = list(pairs.values())
    places = np.array([fit.encoding.pairs.index(pair) for pair in order])
    sizes = np.where(np.arange(len(order)) < len(products), PRODUCT_SIZE, 0.0)
    return fit, basis_of(fit).mixed(places + fit.encoding.pair_terms.start, matrix, sizes)


def _factors(fit: Fit, basis: Basis, move: Array) -> Integers:
    """The trends and common buckets that matter most. A trend may matter only in a pair."""
    encoding = fit.encoding
    sizes = np.linalg.norm(move, axis=0) * np.sqrt(basis.variances)
    trends = encoding.trends[basis.gains[encoding.trends] != 0]
    trends = trends[np.argsort(-sizes[trends])[:MOST_TRENDS]]
    sets = [encoding.terms_of(field) for field in encoding.of(SparseField) if not field.many]
    buckets = np.unique(np.concatenate([trends[:0], *sets]))
    buckets = buckets[np.abs(fit.means[buckets] - 0.5) < 0.5 - COMMON_BUCKET]
    buckets = buckets[np.argsort(-sizes[buckets])[: MOST_FACTORS - len(trends)]]
    return np.sort(np.concatenate([trends, buckets]))


def _deviations(squares: Array, dof: int) -> Array:
    """Wilson and Hilferty: the cube root of a chi-square is nearly normal."""
    variance = 2 / (9 * dof)
    return np.asarray((np.cbrt(squares / dof) - 1 + variance) / math.sqrt(variance))
