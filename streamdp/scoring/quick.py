"""The logit of one record of a two-class model, in plain Python, where NumPy would be slower."""

from collections.abc import Callable, Sequence

from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field, QuickFormula

# By each term that a pair multiplies: the index of its field's cell, and its formula.
Factors = dict[int, tuple[int, Callable[[float], float]]]


class QuickLogit:
    """`parts` is None unless there are two classes, and every term has a quick formula."""

    def __init__(self, encoding: Encoding, factors: Factors | None, weights: Array) -> None:
        self.weights = weights
        self.intercept = float(weights[0, -1]) if encoding.intercept else 0.0
        self.parts: list[tuple[slice, QuickFormula]] | None = None
        if len(weights) > 1 or factors is None:
            return
        sections = list(encoding.sections(Field))
        formulas = [s.kind.quick_formula(s.fields, weights[0, s.terms]) for s in sections]
        if None not in formulas:
            self.parts = [_part(s.cells, f) for s, f in zip(sections, formulas, strict=True) if f]
            if factors:
                self.parts.append((slice(None), _pairs_formula(encoding, factors, weights[0])))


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
