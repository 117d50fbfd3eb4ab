"""The effect of a dense field: a number, a time's trend or cycle, or a length."""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from streamdp.explain import axes
from streamdp.explain.axes import Axis
from streamdp.explain.effects import SHAPE_ERROR, Bars, Curve, Effect, strength_of
from streamdp.explain.published import Published
from streamdp.privacy.matrix import Array
from streamdp.schema.fields.base import DenseField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.times import PERIODS, CycleField, TrendField
from streamdp.schema.fields.words import LengthField
from streamdp.schema.fit import PERCENTILES, terms_at
from streamdp.values.dates import DAY

POINTS = 49
# In percent of the records, at each end. A survey places the tails only roughly, so the first are
# not drawn, and the second are clipped.
UNDRAWN, WINSORISED = 2, 5
SURE_TAIL = 3  # standard deviations
# Outlier fences, in multiples of the distance from the median to the 10th or 90th percentile.
FENCE, TIME_FENCE = 4, 1
SKEWED = 30  # a positive number that spans this factor gets a logarithmic axis
MEAN_TOLERANCE = 0.003  # the variance by which a guessed distribution may miss a term's mean
LEAST_OWN = 0.1  # of a term's variance, that is its own column's, whatever rounding makes of it
LENGTH_NOISE = 3.5  # lengths vary less than the learner assumes, and go along with common words
MONDAY = 4  # 1970 began on a Thursday

GUESSED_RANGE = "The model does not hold this field's percentiles, so its range is a guess."
RAW_RANGE = "The model does not know a raw number's range. The line goes on in both directions."
ONE_VALUE = "Nearly all records hold one value."


class Sample(NamedTuple):
    """The points at which to draw a field, and how common each is."""

    points: Array
    shares: Array
    axis: Axis = "number"
    note: str = ""


def curve_of(model: Published, field: DenseField, held: float) -> Effect:
    """Return a dense field's effect. `held` is the share of records that hold the field."""
    terms = model.encoding.terms_of(field)
    points, shares, axis, note = sample_of(model, field, held)
    own, squares = terms_at(field, points), model.squares_of(terms)
    centres = np.reshape([model.encoding.pairs[at].centres for at in squares], (-1, 2, 1))
    factors = own[terms.searchsorted(model.encoding.factors[squares])] - centres
    # What a square gives to a record without the field is part of the baseline.
    design = np.vstack([own, factors.prod(axis=1) - centres.prod(axis=1)])
    means = design @ shares
    if held == 1 and model.means[terms].any():  # these were surveyed for longer than percentiles
        means[: len(terms)] = model.means[terms]
    design -= means[:, None]

    every = np.append(terms, model.encoding.pair_terms.start + squares)
    weights, columns = model.weights[:, every], np.eye(len(every))
    columns[: len(terms), : len(terms)] = model.columns.get(terms[0], np.eye(len(terms)))
    root = np.sqrt(_column_variances(columns, model.variances[every]))[:, None] * columns
    root *= LENGTH_NOISE if isinstance(field, LengthField) else 1
    values, noises = weights @ design, root @ design
    strength = strength_of(values, noises, shares)
    # Steps stop early, so each column's weight falls short, and the higher curves' most.
    lags = np.append(model.lags[terms], np.zeros(len(squares)))
    short = weights @ np.linalg.inv(columns) * lags
    bias = np.sqrt(short**2 @ (columns @ design) ** 2 + SHAPE_ERROR**2 * strength.size)
    common: dict[str, Any] = {
        "note": note,
        "labels": [axes.label(axis, point, points[-1] - points[0]) for point in points.tolist()],
        "values": values,
        "noise": np.linalg.norm(noises, axis=0),
        "bias": bias,
        "shares": shares,
        "level": weights @ means,
        "level_variance": float(((root @ means) ** 2).sum()),
        "strength": strength,
        "comparisons": len(terms),
    }
    if axis == "week":
        return Bars(usual=np.arange(len(points)), **common)
    surveyed = isinstance(field, NumberField) and field.name in model.percentiles
    # The central 99% of the records, since a declared range may reach far beyond them.
    below = shares.cumsum()
    usual = np.flatnonzero((below > 0.005) & (below - shares < 0.995))
    return Curve(points=points, axis=axis, usual=usual, is_surveyed=surveyed, **common)


def _column_variances(columns: Array, of_terms: Array) -> Array:
    """Each column's weight has noise of its own, which its term shares with the terms before."""
    variances = np.zeros(len(of_terms))
    for at in reversed(range(len(variances))):
        left = of_terms[at] - variances @ columns[:, at] ** 2
        variances[at] = max(left, LEAST_OWN * of_terms[at]) / columns[at, at] ** 2
    return variances


def sample_of(model: Published, field: DenseField, held: float) -> Sample:
    means = model.means[model.encoding.terms_of(field)] / held
    if isinstance(field, NumberField):
        evidence = model.notes.evidence.get(field.name)
        error = evidence.error if evidence else 0.0
        return _number_sample(field, model.percentiles.get(field.name), error, means)
    if isinstance(field, CycleField):
        points = np.linspace(0.0, PERIODS[field.period], POINTS)
        if field.period == "week":
            points = (MONDAY + np.arange(7.0)) * DAY
        return Sample(points, _tilted(field, points, np.ones(len(points)), means), field.period)
    if isinstance(field, LengthField):
        usual = usual_length(model, field, held)
        points = np.unique(np.linspace(1, 3 * usual, POINTS).round())
        prior = np.exp(-2 * np.log(points / usual) ** 2) / points
        return Sample(points, _tilted(field, points, prior, means), "count")
    points = means[0] + np.linspace(-1, 1, POINTS) * max(1, 1e-5 * abs(means[0]))
    return Sample(points, np.full(POINTS, 1 / POINTS), note=RAW_RANGE)


def usual_length(model: Published, field: LengthField, held: float) -> float:
    (mean,) = (model.means[model.encoding.terms_of(field)] / held).clip(-0.9, 0.9).tolist()
    return float(max(1, round(field.centre * (1 + mean) / (1 - mean))))


def _number_sample(
    field: NumberField, percentiles: Array | None, error: float, means: Array
) -> Sample:
    axis: Axis = "date" if isinstance(field, TrendField) else "number"
    least = 1e-5 * abs(field.centre) * (axis == "number") + 1e-9 * abs(field.centre) + 1e-100
    if field.bounded or percentiles is None:
        steps = np.linspace(-1, 1, 2 * POINTS - 1) * (1 if field.bounded else 2.5)
        points = field.centre + max(field.scale, least) * steps
        prior = np.ones(len(steps)) if field.bounded else np.exp(-(steps**2) / 2)
        note = "" if field.bounded else GUESSED_RANGE
        return Sample(points, _tilted(field, points, prior, means), axis, note)

    levels = (np.arange(POINTS) + 0.5) * 100 / POINTS
    percentiles, note = _clip_outliers(percentiles, field), ""

    def at(levels: Array | list[int]) -> Array:
        return np.asarray(np.interp(levels, PERCENTILES, percentiles))

    # If most records hold one value, such as 0, the tails are all that there is to see.
    spread_out = np.ptp(at([20, 80])) > least
    held = at(levels.clip(WINSORISED, 100 - WINSORISED) if spread_out else levels)
    # A percentile within a few errors of its end may lie anywhere beyond the records.
    sure = next((level for level in PERCENTILES if level > 100 * SURE_TAIL * error), WINSORISED)
    undrawn = min(max(UNDRAWN, sure), WINSORISED)
    low, high = at([undrawn, 100 - undrawn]) if spread_out else held[[0, -1]]
    if high - low <= max(least, 1e-9 * abs(high)):
        reach = max(field.scale, abs(field.centre), least, 1e-5 * abs(high))
        low, high, note = low - reach, high + reach, ONE_VALUE
    between = np.linspace(low, high, POINTS)
    if axis == "number" and 0 < SKEWED * low < high and 5 * np.median(held) < high:
        axis, between = "logarithm", np.geomspace(low, high, POINTS)
    points, places = np.unique(np.append(held, between), return_inverse=True)
    return Sample(points, np.bincount(places[:POINTS], None, len(points)) / POINTS, axis, note)


def _clip_outliers(percentiles: Array, field: NumberField) -> Array:
    """Clip outlying percentiles: noise in an empty bin of a survey can put a tail very far out."""
    rising = np.sort(percentiles)
    low, middle, high = np.interp([10, 50, 90], PERCENTILES, rising)
    fence = TIME_FENCE if isinstance(field, TrendField) else FENCE
    below, above = (fence * max(side, field.scale) for side in (middle - low, high - middle))
    inside = rising[(rising >= low - below) & (rising <= high + above)]
    return rising.clip(inside[0], inside[-1])


def _tilted(field: DenseField, points: Array, prior: Array, means: Array) -> Array:
    """Tilt the prior exponentially, so that the terms' means come near their surveyed ones."""
    terms, means = terms_at(field, points), means.clip(-10, 10)  # the terms lie within ±1

    def tilted(tilt: Array) -> tuple[float, Array]:
        log_total = float(special.logsumexp(tilt @ terms, b=prior))
        return log_total, prior * np.exp(tilt @ terms - log_total)

    def dual(tilt: Array) -> tuple[float, Array]:
        """The objective of maximum entropy with a ridge penalty, and its gradient."""
        (log_total, shares), penalty = tilted(tilt), MEAN_TOLERANCE * tilt
        return log_total + float(tilt @ (penalty / 2 - means)), terms @ shares - means + penalty

    none = np.zeros(len(means))
    return tilted(optimize.minimize(dual, none, jac=True).x if means.any() else none)[1]
