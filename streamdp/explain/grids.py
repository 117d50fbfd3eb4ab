"""The effect of a pair of fields, over a few values of each."""

from typing import NamedTuple

import numpy as np

from streamdp.explain import axes
from streamdp.explain.bars import value_labels
from streamdp.explain.curves import sample_of, terms_at
from streamdp.explain.effects import Grid, noise_of, strength_of
from streamdp.explain.names import Names
from streamdp.explain.published import Published
from streamdp.privacy.matrix import Array
from streamdp.schema.fields.base import DenseField, Field, SparseField

# A number is shown at these quantiles. With these shares, they vary as much as a normal one does.
LEVELS, LEVEL_SHARES = [0.05, 0.25, 0.5, 0.75, 0.95], [0.14, 0.24, 0.24, 0.24, 0.14]
NOTE = "This comes on top of each field's own effect."


class _Side(NamedTuple):
    labels: list[str]
    shares: Array
    factors: Array  # the pairs' terms × points


def grids_of(model: Published, names: Names) -> list[Grid]:
    encoding = model.encoding
    owners = {int(term): field for field in encoding.fields for term in encoding.terms_of(field)}
    # By two fields: the term of each of their products, its two factors, and their centres.
    products: dict[tuple[Field, Field], list[tuple[int, int, int, float, float]]] = {}
    for place, pair in enumerate(encoding.pairs):
        (a, centre_a), (b, centre_b) = sorted(
            zip(encoding.factors[place].tolist(), pair.centres, strict=True),
            key=lambda factor: encoding.fields.index(owners[factor[0]]),
        )
        term = encoding.pair_terms.start + place
        products.setdefault((owners[a], owners[b]), []).append((term, a, b, centre_a, centre_b))

    grids = []
    for (one, other), found in products.items():
        terms, first, second, first_centres, second_centres = map(list, zip(*found, strict=True))
        columns, rows = _side(model, names, one, first), _side(model, names, other, second)
        design = np.einsum(
            "tr,tc->trc",
            rows.factors - np.array(second_centres)[:, None],
            columns.factors - np.array(first_centres)[:, None],
        ).reshape(len(terms), -1)
        shares = np.outer(rows.shares, columns.shares).ravel()
        noises = np.sqrt(model.variances[terms])[:, None] * design
        values = model.weights[:, terms] @ design
        grids.append(
            Grid(
                names=(other.name, one.name),
                note=NOTE,
                row_labels=rows.labels,
                column_labels=columns.labels,
                labels=[f"{row} and {column}" for row in rows.labels for column in columns.labels],
                values=values,
                noise=noise_of(noises, np.abs(values).mean(axis=0)),
                shares=shares,
                level=np.zeros(len(values)),
                strength=strength_of(values, noises, shares),
                comparisons=len(terms),
                usual=np.arange(len(shares)),
            )
        )
    return grids


def _side(model: Published, names: Names, field: Field, factors: list[int]) -> _Side:
    own = model.encoding.terms_of(field)
    places = np.array([own.tolist().index(factor) for factor in factors])
    if isinstance(field, DenseField):
        points, shares, axis, _ = sample_of(model, field, 1.0)
        chosen, repeats = np.unique(shares.cumsum().searchsorted(LEVELS), return_inverse=True)
        if len(chosen) == 1:  # nearly all records hold one value, so the ends are shown beside it
            chosen = np.unique([0, chosen[0], len(points) - 1])
            repeats = np.full(len(LEVELS), chosen.searchsorted(shares.cumsum().searchsorted(0.5)))
        span = points[-1] - points[0]
        return _Side(
            [axes.label(axis, point, span) for point in points[chosen].tolist()],
            np.bincount(repeats, LEVEL_SHARES, len(chosen)).astype(np.float64),
            terms_at(field, points[chosen])[places],
        )
    assert isinstance(field, SparseField)
    shares = model.shares[own]
    labels = value_labels(field, names.buckets(field), shares)
    chosen = np.array(sorted(set(places.tolist()), key=lambda place: (-shares[place], place)))
    held = shares[chosen] if shares[chosen].any() else np.full(len(chosen), 1 / (len(chosen) + 1))
    held = np.append(held, max(0, 1 - held.sum()))
    return _Side(
        [*(labels[place] for place in chosen), "any other"],
        held / held.sum(),
        (places[:, None] == np.append(chosen, -1)).astype(np.float64),
    )
