"""Carries a model's weights to another encoding, so that it gives nearly the same scores."""

from collections.abc import Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding, Pair
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fit import Fit, typical_terms

RIDGE = 1e-4  # keeps weights small when they are carried to terms that are nearly alike


def with_fields(fit: Fit, fields: Iterable[Field], pairs: Iterable[Pair] | None = None) -> Fit:
    """Terms that stay keep their weights. The others' mean effect goes to the intercept."""
    old = fit.encoding
    encoding = Encoding(fields, old.intercept, old.pairs if pairs is None else pairs, old.reading)
    if (encoding.fields, encoding.pairs) == (old.fields, old.pairs):
        return fit
    sources = encoding.sources_in(old)
    weights, noise, means, response, seniority = (
        np.append(each, np.zeros((*each.shape[:-1], 1)), axis=-1)[..., sources]
        for each in (fit.weights, fit.noise, fit.means, fit.responses, _seniority(fit))
    )
    if old.intercept:
        weights[:, -1] += fit.weights @ fit.means - weights @ means
    percentiles = {name: each for name, each in fit.percentiles.items() if name in encoding.named}
    known = percentiles, fit.notes, fit.precision, response, seniority
    return Fit(encoding, weights, noise, means, *known)


def with_scales(
    fit: Fit, scaled: Mapping[Field, NumberField], percentiles: Mapping[str, Array]
) -> Fit:
    """Each old field's curve is fitted by the new one's terms, over the values that it holds."""
    old, weights, means = fit.encoding, fit.weights.copy(), fit.means.copy()
    lines: dict[int, tuple[float, float]] = {}  # each old trend, as a line in the new one
    for field, new in scaled.items():
        assert isinstance(field, NumberField)
        at, values = old.terms_of(field), percentiles[field.name]
        before, after = typical_terms(field, values), typical_terms(new, values)
        means[at] = after.mean(axis=1) * old.intercept
        if not fit.weights.any():
            continue
        centred = after - means[at, None]
        moments = centred @ centred.T + RIDGE * after.shape[1] * np.eye(len(at))
        weights[:, at] = fit.weights[:, at] @ np.linalg.solve(moments, centred @ before.T).T
        level = fit.weights[:, at] @ before.mean(axis=1) - weights[:, at] @ means[at]
        weights[:, -1] += level * old.intercept
        slope = float(centred[0] @ before[0] / moments[0, 0])
        lines[at[0]] = slope, float(before[0].mean() - slope * after[0].mean())
    pairs = []
    for place, pair in enumerate(old.pairs, old.pair_terms.start):
        slopes, offsets = np.array([lines.get(old.index[term], (1, 0)) for term in pair.terms]).T
        # A trend that has changed beyond recognition takes its pairs with it.
        weights[:, place] *= slopes.prod() * (np.abs(np.log(slopes.clip(1e-9))).max() < 1)
        first, second = ((np.array(pair.centres) - offsets) / slopes.clip(0.1)).tolist()
        pairs.append(Pair(pair.terms, (first, second)))
    fields = [scaled.get(field, field) for field in old.fields]
    encoding = Encoding(fields, old.intercept, pairs, old.reading)
    return replace(fit, encoding=encoding, weights=weights, means=means)


def with_pairs(fit: Fit, pairs: Iterable[Pair]) -> Fit:
    """With these pairs too. One that it has already takes the new centres, and scores as before."""
    old, new = fit.encoding, {pair.name: pair for pair in pairs}
    weights = fit.weights.copy()
    for place, pair in enumerate(old.pairs, old.pair_terms.start):
        (a, b), (to_a, to_b) = pair.centres, new.get(pair.name, pair).centres
        own = fit.weights[:, place]
        weights[:, old.index[pair.terms[0]]] += own * (to_b - b)
        weights[:, old.index[pair.terms[1]]] += own * (to_a - a)
        weights[:, -1] += own * (a * b - to_a * to_b) * old.intercept
    both = {pair.name: pair for pair in old.pairs} | new
    return with_fields(replace(fit, weights=weights), old.fields, both.values())


def carried(fit: Fit, to: Fit) -> Fit:
    """In the other's encoding. A term that the other lacks is dropped."""
    if fit.encoding is to.encoding:
        return fit
    numbers = {(type(field), field.name): field for field in to.encoding.of(NumberField)}
    scaled: dict[Field, NumberField] = {
        field: new
        for field in fit.encoding.of(NumberField)
        if (new := numbers.get((type(field), field.name), field)) != field
        # A number in a new unit keeps its weights, since its terms mean again what they did.
        and fit.notes.rescalings.get(field.name) == to.notes.rescalings.get(field.name)
        and field.name in to.percentiles
    }
    if scaled:
        fit = with_scales(fit, scaled, to.percentiles)
    return with_fields(with_pairs(fit, to.encoding.pairs), to.encoding.fields, to.encoding.pairs)


def _seniority(fit: Fit) -> Array:
    return np.ones(fit.encoding.size) if fit.seniority is None else fit.seniority


def parts_of(precision: float, old: Fit, memory: float, encoding: Encoding | None = None) -> Array:
    """For each term, the part that a new fit has in the blend. A new term is all its own."""
    seniority = _seniority(old)
    if encoding is not None:
        seniority = np.append(seniority, 0)[encoding.sources_in(old.encoding)]
    return precision / (precision + min(old.precision, memory) * seniority + 1e-30)


def among(workers: float, parts: Array) -> Array:
    """The parts of one fit, if so many workers each add a like one to the same model.

    Their noise averages out, but their caution does not. So each must go as far, and be shrunk as
    little, as suits the mean of them all.
    """
    return parts / (1 + (workers - 1) * parts)


def blended(old: Fit, new: Fit, memory: float, *, is_stale: bool = False) -> Fit:
    """The mean of two fits by their precision, in the new one's encoding.

    If `is_stale`, the old one has changed since the new one began, and its encoding leads.
    """
    remembered, lead = min(old.precision, memory), new
    if is_stale and old.precision:
        lacking = [f for f in new.encoding.fields if f.name not in old.encoding.named]
        known = {pair.name for pair in old.encoding.pairs}
        pairs = [*old.encoding.pairs, *(p for p in new.encoding.pairs if p.name not in known)]
        lead = with_fields(old, [*old.encoding.fields, *lacking], pairs)
        doubts = {f.name: new.notes.doubts[f.name] for f in lacking if f.name in new.notes.doubts}
        lead = replace(lead, notes=replace(lead.notes, doubts=lead.notes.doubts | doubts))
    shared = np.append(np.ones(new.encoding.size), 0)[lead.encoding.sources_in(new.encoding)]
    precision = new.precision + remembered
    old, new = carried(old, lead), carried(new, lead)
    parts = parts_of(new.precision, old, memory) * shared
    weights = (1 - parts) * old.weights + parts * new.weights
    if lead.encoding.intercept:
        levels = (each.weights @ lead.means + each.weights[:, -1] for each in (old, new))
        weights[:, -1] = np.dot([1 - parts[-1], parts[-1]], list(levels)) - weights @ lead.means
    seniority = (new.precision + remembered * _seniority(old) + 1e-30) / (precision + 1e-30)
    return replace(
        lead,
        weights=weights,
        noise=np.hypot((1 - parts) * old.noise, parts * new.noise),
        precision=precision,
        response=(1 - parts) * old.responses + parts * new.responses,
        seniority=None if seniority.min(initial=1) > 0.9 else seniority.round(6),
    )


def within(radius: float | None, weights: Array) -> Array:
    if radius is None or (norm := float(np.linalg.norm(weights))) <= radius:
        return weights
    return weights * (radius / norm)
