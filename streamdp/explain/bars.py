"""The effect of a sparse field: a category's values, or a text's words or tags."""

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from streamdp.explain.curves import usual_length
from streamdp.explain.effects import BAND, Bars, Strength, effective_dof
from streamdp.explain.names import Bucket
from streamdp.explain.published import Published
from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.fields.base import SparseField
from streamdp.schema.fields.listed import ListedField
from streamdp.schema.fields.words import LengthField

FEWEST_BARS, MOST_BARS = 6, 14
LEAST_RARE = 0.15  # a smaller remainder after the common values may be noise or missing values
# Widens the band of a bucket that no survey saw: it may be empty, so no record pins its weight.
UNSEEN_NOISE = 1.5


def bars_of(
    model: Published, field: SparseField, buckets: Mapping[int, Bucket], shares: Array, held: float
) -> Bars:
    """Return a field's bars. `shares` are its terms' known means; `held` of records hold it."""
    terms, items = model.encoding.terms_of(field), field.usual_items
    for length in model.encoding.named[field.name] if field.many else ():
        if isinstance(length, LengthField):
            items = usual_length(model, length, held)
    size = items**-0.5  # of a term that a record holds
    weights, variances = model.weights[:, terms], model.variances[terms]
    known = shares / max(held, shares.sum() * size)
    every = _fill_shares(field, known, 1 / size)
    level, level_variance = weights @ every, float(variances @ every**2)
    if field.many:
        # A record holds many words at once, so each is measured against the average word.
        values = weights * size - level[:, None] / items
        noise, known = np.sqrt(variances) * size, known / size
        every = np.minimum(every / size, 0.95)
        every *= 1 - every
        square = float(((every * noise**2) ** 2).sum())
    else:
        values = weights - level[:, None]
        noise = np.sqrt((variances * (1 - 2 * every) + level_variance).clip(0))
        square = float(variances**2 @ (every**2 - 2 * every**3) + (variances @ every**2) ** 2)
    mean_square, expected = float((values**2).mean(axis=0) @ every), float(noise**2 @ every)
    # A rare value's weight has hardly moved, so its effect may be any that the others show.
    lags = model.lags[terms]
    seen = max(0.0, mean_square - expected) / max(float(every @ (1 + lags) ** -2), 1e-9)
    bias = lags * np.sqrt((values**2 + seen / (1 + lags) ** 2) / 2)
    noise *= np.where(known > 0, 1, UNSEEN_NOISE)
    named = np.isin(np.arange(len(terms)), list(buckets)) | isinstance(field, ListedField)
    # The rare values that are shown are the most extreme of many, so noise carries them further.
    rare = max(1, int(((known == 0) & (named | ~named.any())).sum()))
    deviations = np.where(known > 0, BAND, -NormalDist().inv_cdf(NormalDist().cdf(-BAND) / rare))
    order, left_out = _select_bars(values, deviations * noise, known, named, many=field.many)
    return Bars(
        labels=value_labels(field, buckets, shares),
        note=_note(field, items, left_out),
        values=values,
        noise=noise,
        bias=bias,
        shares=known.clip(0, 1),
        is_surveyed=bool(known.any()),
        level=level,
        level_variance=level_variance,
        strength=Strength(mean_square, expected, effective_dof(expected, square)),
        comparisons=len(terms),
        usual=order,
        deviations=deviations,
    )


def _fill_shares(field: SparseField, known: Array, total: float) -> Array:
    """Spread the share of values too rare for a survey evenly over the buckets that it missed."""
    unseen, left = known == 0, total - known.sum()
    has_rare = unseen.any() and left > LEAST_RARE * total and not isinstance(field, ListedField)
    if has_rare or unseen.all():
        return np.where(unseen, left / unseen.sum(), known)
    return known if field.many else known / known.sum()


def value_labels(field: SparseField, buckets: Mapping[int, Bucket], shares: Array) -> list[str]:
    if isinstance(field, ListedField):
        return list(field.values)
    return [
        buckets[place].label(share) if place in buckets else f"bucket {place}"
        for place, share in enumerate(shares.tolist())
    ]


def _select_bars(
    values: Array, cutoffs: Array, known: Array, named: NDArray[np.bool_], *, many: bool
) -> tuple[Integers, int]:
    """Return the bars to show, from the highest down, and how many are left out."""
    peaks = np.abs(values).max(axis=0)
    clear = (known > 0) | (peaks > cutoffs) & (named | (cutoffs.any() and not named.any()))
    held = clear | named
    if not held.any():  # nothing tells which buckets hold values
        held = np.ptp(values, axis=1).any() & (peaks > 0)
    rarest = known[known > 0].min(initial=0.01) / 4
    # The commonest value is what the others are compared with, even if its own effect is small.
    worth = np.maximum(known, rarest) * (peaks**2 + (1e-6 if many else 0.01))
    worth *= np.where(peaks > cutoffs, 1, 0.2)
    count = MOST_BARS if held.sum() <= MOST_BARS else np.clip(clear.sum(), FEWEST_BARS, MOST_BARS)
    chosen = np.lexsort((-worth, ~clear, ~held))[: min(count, held.sum())]
    heights = values[0] if len(values) == 1 else known
    return chosen[np.argsort(-heights[chosen], kind="stable")], int(held.sum()) - len(chosen)


def _note(field: SparseField, items: float, left_out: int) -> str:
    notes = []
    if field.many:
        notes.append(
            f"Each is measured against the average one, in a record that holds {items:.0f}."
        )
    if left_out:
        what = "values" if isinstance(field, ListedField) else "buckets"
        notes.append(f"Left out, as they matter less: {left_out:,} more {what}.")
    return " ".join(notes)
