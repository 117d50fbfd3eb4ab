"""The effect of a pair of fields, over a few values of each."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamdp.explain import axes
from streamdp.explain.bars import value_labels
from streamdp.explain.curves import sample_of
from streamdp.explain.effects import SHAPE_ERROR, Grid, strength_of
from streamdp.explain.names import Names
from streamdp.explain.published import Published
from streamdp.privacy.matrix import Array
from streamdp.schema.fields.base import DenseField, Field, SparseField
from streamdp.schema.fit import terms_at

# A number is shown at these quantiles. With these shares, they vary as much as a normal one does.
LEVELS, LEVEL_SHARES = [0.05, 0.25, 0.5, 0.75, 0.95], [0.14, 0.24, 0.24, 0.24, 0.14]
NOTE = "This comes on top of each field's own effect."
ALIKE_NOTE = " The two go together, so it partly offsets their own effects and their other pairs."
ALIKE, MOST_ALIKE = 0.7, 0.95  # correlations. Five levels cannot show a higher one than the second
RARE = 0.1  # a cell is rare if it holds this part of what it would if the fields were unrelated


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
        if owners[a] == owners[b] and isinstance(owners[a], DenseField):
            continue  # a square is part of its field's curve
        term = encoding.pair_terms.start + place
        products.setdefault((owners[a], owners[b]), []).append((term, a, b, centre_a, centre_b))

    # All products are learned at one pace, and each is noted at only one of its pairs.
    grids, lag = [], model.lags[encoding.pair_terms].min(initial=np.inf)
    for (one, other), found in products.items():
        terms, first, second, first_centres, second_centres = map(list, zip(*found, strict=True))
        columns, rows = _side(model, names, one, first), _side(model, names, other, second)
        design = np.einsum(
            "tr,tc->trc",
            rows.factors - np.array(second_centres)[:, None],
            columns.factors - np.array(first_centres)[:, None],
        ).reshape(len(terms), -1)
        numbers = isinstance(one, DenseField) and isinstance(other, DenseField)
        correlation = model.correlation(one.name, other.name) * numbers
        together = _copula(rows.shares, columns.shares, correlation).ravel()
        shares = np.outer(rows.shares, columns.shares).ravel() * together
        shares /= shares.sum()
        noises = np.sqrt(model.variances[terms])[:, None] * design
        values = model.weights[:, terms] @ design
        grids.append(
            Grid(
                names=(other.name, one.name),
                note=NOTE + ALIKE_NOTE * (abs(correlation) > ALIKE),
                row_labels=rows.labels,
                column_labels=columns.labels,
                labels=[f"{row} and {column}" for row in rows.labels for column in columns.labels],
                values=values,
                noise=np.linalg.norm(noises, axis=0),
                bias=np.hypot(lag, SHAPE_ERROR) * np.abs(values),
                shares=shares,
                level=np.zeros(len(values)),
                strength=strength_of(values, noises, shares),
                comparisons=len(terms),
                usual=np.flatnonzero(together > RARE),
            )
        )
    return grids


def _copula(rows: Array, columns: Array, correlation: float) -> Array:
    """How much more often each cell is held than if the fields were unrelated, for normal ones."""
    a, b = (
        np.array([NormalDist().inv_cdf(p) for p in (each.cumsum() - each / 2).clip(0.01, 0.99)])
        for each in (rows, columns)
    )
    r = np.clip(correlation, -MOST_ALIKE, MOST_ALIKE)
    exponent = r * np.outer(a, b) - r**2 * np.add.outer(a**2, b**2) / 2
    return np.asarray(np.exp(exponent / (1 - r**2)) / np.sqrt(1 - r**2))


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
