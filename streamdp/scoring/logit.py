"""The logit of one record, from each kind's formula for one, where NumPy would be slower."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from streamdp.formats.rows import tuple_getter
from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field

Logit = Callable[[Sequence[Any]], float]  # of the cells that formats/row.py gives


def one_logit(encoding: Encoding, weights: Array) -> Logit:
    """`weights` is one row."""
    with_items = [field for field in encoding.read_fields if field.many]
    item_places = {field: i for i, field in enumerate(with_items, len(encoding.read_fields))}

    def part(fields: Sequence[Field], own: Array) -> tuple[Callable[[Any], Any], Logit]:
        at = [item_places[f] if f.many else encoding.cell_of(f) for f in fields]
        is_run = at == list(range(at[0], at[-1] + 1))
        pick = itemgetter(slice(at[0], at[-1] + 1)) if is_run else tuple_getter(at)
        return pick, type(fields[0]).quick_formula(fields, own)

    intercept = float(weights[-1]) if encoding.intercept else 0.0
    sections = [each for each in encoding.sections(Field) if weights[each.terms].any()]
    parts = [part(each.fields, weights[each.terms]) for each in sections]
    # A term that a pair multiplies is its field's part of the logit, with one weight of 1.
    terms, places = np.unique(encoding.factors, return_inverse=True)
    factors = []
    for term in terms:
        section = next(each for each in encoding.sections(Field) if term < each.terms.stop)
        owners = [field for field in section.fields if term in encoding.terms_of(field)]
        factors.append(part(owners, 1.0 * (encoding.terms_of(owners[0]) == term)))
    pairs = zip(weights[encoding.pair_terms].tolist(), places.tolist(), encoding.pairs, strict=True)
    products: list[tuple[Any, ...]] = [(weight, *at, *pair.centres) for weight, at, pair in pairs]

    def logit(cells: Sequence[Any]) -> float:
        total = intercept
        for pick, formula in parts:
            total += formula(pick(cells))
        if products:
            x = [formula(pick(cells)) for pick, formula in factors]
            total += sum([w * (x[i] - a) * (x[j] - b) for w, i, j, a, b in products])
        return total

    return logit
