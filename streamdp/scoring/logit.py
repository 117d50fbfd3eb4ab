"""The logit of one record, from each kind's formula for one, where NumPy would be slower."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from operator import add, itemgetter
from typing import Any

import numpy as np

from streamdp.formats.rows import tuple_getter
from streamdp.privacy.matrix import Array, Integers, as_slice
from streamdp.schema.fields.base import Field, QuickFormula
from streamdp.scoring.typical import Typical

Cells = Sequence[Any]  # as formats/row.py gives them
Picker = Callable[[Cells], Cells]


def picker(places: list[int]) -> Picker:
    return itemgetter(run) if isinstance(run := as_slice(places), slice) else tuple_getter(places)


class OneRecord:
    """For a model of two classes. `lost` is what `Typical.lost_from` gives."""

    def __init__(self, typical: Typical, weights: Array) -> None:
        encoding, (row,) = typical.encoding, weights
        self._typical, self._row = typical, row
        with_items = [field for field in encoding.read_fields if field.many]
        self._item_places = {f: i for i, f in enumerate(with_items, len(encoding.read_fields))}
        self._intercept = float(row[-1]) if encoding.intercept else 0.0
        self._sections = [each for each in encoding.sections(Field) if row[each.terms].any()]
        self._sums = [
            (self._picker(fields), kind.quick_sum(fields, row[terms]))
            for kind, fields, _, terms in self._sections
        ]
        terms, places = np.unique(encoding.factors, return_inverse=True)
        self._factors = list(self._factor_formulas(terms))
        self._typical_factors = list(
            zip(typical.owners[terms].tolist(), typical.means[terms].tolist(), strict=True)
        )
        table = [row[encoding.pair_terms], *places.reshape(-1, 2).T, *typical.centres.T]
        self._pairs = list(zip(*(column.tolist() for column in table), strict=True))

    def logit(self, cells: Cells, lost: Collection[int] = ()) -> float:
        total = self._intercept
        for pick, formula in self._sums:
            total += formula(pick(cells))
        for name in lost:
            total -= self._negated_levels[name]
        if self._pairs:
            x = self._factors_of(cells, lost)
            total += sum([w * (x[i] - a) * (x[j] - b) for w, i, j, a, b in self._pairs])
        return total

    def effects(self, cells: Cells, lost: Collection[int]) -> list[float]:
        """One row of what scoring/effects.py gives."""
        effects = self._negated_levels.copy()
        for names, pick, formula in self._formulas:
            if isinstance(names, slice):
                effects[names] = map(add, effects[names], formula(pick(cells)))
                continue
            for name, part in zip(names, formula(pick(cells)), strict=True):
                effects[name] += part
        for name in lost:
            effects[name] = 0.0
        x = self._factors_of(cells, lost) if self._pairs else []
        for w, i, j, a, b, one, other, usual_i, usual_j in self._owned_pairs:
            effects[one] += w * (x[i] - usual_i) * ((x[j] + usual_j) / 2 - b)
            effects[other] += w * (x[j] - usual_j) * ((x[i] + usual_i) / 2 - a)
        return effects

    def _factors_of(self, cells: Cells, lost: Collection[int]) -> list[float]:
        factors = [0.0] * len(self._typical_factors)
        for places, pick, formula in self._factors:
            for place, part in zip(places, formula(pick(cells))):  # noqa: B905
                factors[place] += part
        if lost:
            pairs = zip(factors, self._typical_factors, strict=True)
            return [mean if name in lost else x for x, (name, mean) in pairs]
        return factors

    def _picker(self, fields: Sequence[Field]) -> Picker:
        cell_of = self._typical.encoding.cell_of
        return picker([self._item_places[f] if f.many else cell_of(f) for f in fields])

    def _factor_formulas(self, terms: Integers) -> Iterator[tuple[list[int], Picker, QuickFormula]]:
        """A term that a pair multiplies is its field's part of the logit, with one weight of 1.

        So one formula gives the first such term of every field of a kind, another the second.
        """
        encoding = self._typical.encoding
        rounds: dict[tuple[type[Field], int], dict[Field, int]] = {}
        for field in encoding.fields if len(terms) else ():
            for turn, place in enumerate(np.isin(terms, encoding.terms_of(field)).nonzero()[0]):
                rounds.setdefault((type(field), turn), {})[field] = int(place)
        for (kind, _), places in rounds.items():
            fields, names = list(places), {encoding.terms[terms[at]] for at in places.values()}
            weights = np.array([name in names for name in kind.term_names(fields)], np.float64)
            yield list(places.values()), self._picker(fields), kind.quick_formula(fields, weights)

    @cached_property
    def _negated_levels(self) -> list[float]:
        return list((0.0 - self._typical.levels(self._row[None])[:, 0]).tolist())

    @cached_property
    def _formulas(self) -> list[tuple[slice | list[int], Picker, QuickFormula]]:
        places, row = self._typical.places, self._row
        return [
            (
                as_slice([places[f.name] for f in fields]),
                self._picker(fields),
                kind.quick_formula(fields, row[at]),
            )
            for kind, fields, _, at in self._sections
        ]

    @cached_property
    def _owned_pairs(self) -> list[tuple[Any, ...]]:
        typical = self._typical
        more = typical.factor_owners.tolist(), typical.means[typical.encoding.factors].tolist()
        return [(*pair, *a, *b) for pair, a, b in zip(self._pairs, *more, strict=True)]
