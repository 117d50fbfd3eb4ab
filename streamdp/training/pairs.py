"""Chooses which products of terms to survey, and which of them to add to the model.

A survey sums error × z ⊗ z, where z is a record's candidate terms. If the model lacks an
interaction between two fields, their part of that sum is larger than noise explains.
"""

import math
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamdp.privacy.matrix import Array, Integers
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.encoding import Encoding, Pair
from streamdp.schema.fields.base import Field, SparseField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.messages import Candidates, Preconditioner

MOST_FIELDS, MOST_VALUES, MOST_PAIRS = 24, 12, 128
MOST_CELLS = 16_384  # in the survey's sum
FALSE_FINDS = 0.001  # the chance that one look at a survey finds a pair by noise alone
PAIR_LENGTH = 0.5  # the usual size of one pair of fields' terms, after their gains
LEAST_PART = 1.5  # that one pair of terms must have in its fields' evidence, in variances


class Factor(NamedTuple):
    """The terms by which one field may enter pairs."""

    terms: Integers
    spread: float  # the root of their total variance


def choose_candidates(
    encoding: Encoding, by: Preconditioner, variances: Array, weights: Array, turn: int
) -> Candidates | None:
    """Of many fields: those that matter most alone, and the others in turn."""
    factors = _factors(encoding, by, variances)
    importance = (weights**2).sum(axis=0) * variances
    factors.sort(key=lambda factor: -importance[factor.terms].sum())
    first, others = factors[: MOST_FIELDS // 2], factors[MOST_FIELDS // 2 :]
    start = turn * (MOST_FIELDS // 2) % max(1, len(others))
    chosen = (first + others[start:] + others[:start])[:MOST_FIELDS]
    while len(weights) * sum(len(factor.terms) for factor in chosen) ** 2 > MOST_CELLS:
        chosen.pop()
    if len(chosen) < 2:
        return None
    terms = np.concatenate([factor.terms for factor in chosen])
    spreads = np.concatenate([np.full(len(factor.terms), factor.spread) for factor in chosen])
    return Candidates(tuple(terms.tolist()), 1 / (by.gain[terms] * spreads))


def find_pairs(
    encoding: Encoding,
    by: Preconditioner,
    variances: Array,
    candidates: Candidates,
    total: Noisy,
    squared_errors: float,
) -> dict[Pair, float]:
    """The new pairs, strongest first, each with the spread of its two fields' product.

    `squared_errors` is about their sum over the survey's records, for each row of the weights.
    """
    terms = np.array(candidates.terms)
    sums = total.values.reshape(-1, len(terms), len(terms))
    sums = (sums + sums.transpose(0, 2, 1)) / 2
    spreads = 1 / (candidates.scales * by.gain[terms])
    parts = variances[terms] / spreads**2
    parts /= parts.sum()
    # Both the added noise and the labels' own chance make a sum differ from 0.
    squares = (sums**2).sum(axis=0) / (total.std**2 / 2 + squared_errors * np.outer(parts, parts))

    own = (field for field in encoding.fields if type(field) is not HashedField)
    owners = {term: field for field in own for term in encoding.terms_of(field).tolist()}
    by_field: dict[Field, list[int]] = {}
    for place, term in enumerate(candidates.terms):
        by_field.setdefault(owners[term], []).append(place)
    starts = [places[0] for places in by_field.values()]  # a field's candidates lie together
    totals = np.add.reduceat(np.add.reduceat(squares, starts), starts, axis=1).tolist()
    blocks = list(combinations(enumerate(by_field.values()), 2))
    bar = -NormalDist().inv_cdf(FALSE_FINDS / len(blocks))
    known = {frozenset(pair.terms) for pair in encoding.pairs}
    found = []
    names = [field.name for field in by_field]
    for (row, one), (column, other) in blocks:
        if names[row] == names[column]:  # a code, with the number that it also is
            continue
        if sigmas_of(totals[row][column], len(one) * len(other) * len(sums)) < bar:
            continue
        block = squares[np.ix_(one, other)]
        # A strong pair of values must not bring in all the others of its fields.
        for i, j in np.argwhere(block > LEAST_PART * len(sums) * (block.size > 1)):
            a, b = sorted(terms[[one[i], other[j]]].tolist())
            centres = float(by.mean[a]), float(by.mean[b])
            pair = Pair((encoding.terms[a], encoding.terms[b]), centres)
            if frozenset(pair.terms) not in known:
                found.append((block[i, j], pair, float(spreads[one[i]] * spreads[other[j]])))
    found.sort(key=lambda each: -each[0])
    return {pair: spread for _, pair, spread in found[: MOST_PAIRS - len(encoding.pairs)]}


def _factors(encoding: Encoding, by: Preconditioner, variances: Array) -> list[Factor]:
    """A number's trend, or a category's common values. Shared buckets belong to no one field."""
    undecided = {field.name for field in encoding.of(HashedField) if field.text_only}
    factors = []
    for field in encoding.fields:
        if field.name in undecided or type(field) is HashedField or field.many:
            continue
        terms = encoding.terms_of(field)
        if isinstance(field, SparseField):
            commonest = terms[np.argsort(-by.mean[terms], kind="stable")[:MOST_VALUES]]
            terms = commonest[by.mean[commonest] > 0]
        elif isinstance(field, NumberField):
            terms = terms[:1]
        else:
            continue
        if (variance := variances[terms].sum()) > 1e-3:
            factors.append(Factor(terms, math.sqrt(variance)))
    return factors


def sigmas_of(chi_square: float, freedom: int) -> float:
    """The normal deviate that is as unlikely, by Wilson and Hilferty's cube root."""
    variance = 2 / (9 * freedom)
    return (math.cbrt(chi_square / freedom) - 1 + variance) / math.sqrt(variance)
