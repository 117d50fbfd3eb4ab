"""The logit of one record of a two-class model, in plain Python, where NumPy would be slower."""

from collections.abc import Callable, Sequence
from functools import partial
from math import sqrt
from typing import Any

import numpy as np

from streamdp.formats.caches import BoundedCache
from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding, Section
from streamdp.schema.fields.base import DenseField, Field, QuickFormula, SparseField

_CACHE_BYTES = 1 << 20

# By each term that a pair multiplies: the index of its field's cell, and its formula.
Factors = dict[int, tuple[int, Callable[[float], float]]]
# By the index of the cell of each field that holds many items: what they add to the logit.
ItemFormulas = dict[int, Callable[[Sequence[float]], float]]


class QuickLogit:
    """`parts` is None unless there are two classes, and a quick way to every term."""

    def __init__(self, encoding: Encoding, factors: Factors | None, weights: Array) -> None:
        self.weights = weights
        self.intercept = float(weights[0, -1]) if encoding.intercept else 0.0
        self.parts: list[tuple[slice, QuickFormula]] | None = None
        self.items: ItemFormulas = {}
        if len(weights) > 1 or factors is None:
            return
        parts = []
        for section in encoding.sections(Field):
            kind, own = section.kind, weights[0, section.terms]
            if issubclass(kind, SparseField) and kind.many:
                self.items |= _item_formulas(encoding, section, own)
            elif formula := kind.quick_formula(section.fields, own):
                parts.append(_part(section.cells, formula))
            elif issubclass(kind, DenseField):
                parts.append(_part(section.cells, _remembered_formula(section, own)))
            else:
                return
        if factors:
            parts.append((slice(None), _pairs_formula(encoding, factors, weights[0])))
        self.parts = parts


def _item_formulas(encoding: Encoding, section: Section[Any], weights: Array) -> ItemFormulas:
    terms = section.kind.formula(section.fields)
    padded = np.append(weights, 0.0)  # the term −1 is none

    def logit(owner: int, items: Sequence[float]) -> float:
        if not items:
            return 0.0
        chosen = terms(np.array([owner] * len(items)), np.array(items, np.float64))
        return float(sum(padded[chosen].tolist())) / sqrt(len(items))

    return {encoding.cell_of(f): partial(logit, owner) for owner, f in enumerate(section.fields)}


def _remembered_formula(section: Section[Any], weights: Array) -> QuickFormula:
    """For a kind with no quick formula, such as the length of a text, whose cells often repeat."""
    fill, count = section.kind.formula(section.fields), len(section.fields)

    def logit(cells: tuple[float, ...]) -> float:
        terms = np.empty((len(weights) // count, count, 1))
        fill(np.array([cells], np.float64), terms)
        return float(terms.ravel() @ weights)

    logits = BoundedCache(logit, _CACHE_BYTES)
    return lambda cells: logits[tuple(cells)]


def _part(at: slice | list[int], formula: QuickFormula) -> tuple[slice, QuickFormula]:
    if isinstance(at, slice):
        return at, formula
    return slice(None), lambda cells: formula([cells[cell] for cell in at])


def quick_factors(encoding: Encoding) -> Factors | None:
    """None if one of them has no quick formula."""
    wanted, factors = set(encoding.factors.ravel().tolist()), {}
    for field in encoding.fields if wanted else ():
        for place, term in enumerate(encoding.terms_of(field).tolist()):
            if term in wanted and (formula := field.quick_term(place)):
                factors[term] = encoding.cell_of(field), formula
    return factors if len(factors) == len(wanted) else None


def _pairs_formula(encoding: Encoding, factors: Factors, weights: Array) -> QuickFormula:
    places, formulas = {term: place for place, term in enumerate(factors)}, list(factors.values())
    table = [
        (weight, places[one], places[other], *pair.centres)
        for weight, (one, other), pair in zip(
            weights[encoding.pair_terms].tolist(),
            encoding.factors.tolist(),
            encoding.pairs,
            strict=True,
        )
    ]

    def logit(cells: Sequence[float]) -> float:
        terms = [formula(cells[cell]) for cell, formula in formulas]
        return sum([w * (terms[i] - a) * (terms[j] - b) for w, i, j, a, b in table])

    return logit
