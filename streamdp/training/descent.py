"""Many noisy gradient steps on one batch.

K steps, each with 1/K of the budget, end with about the noise of one step, since their noise
averages out. So steps are nearly free, and only the batch's size costs anything.
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.basis import Basis
from streamdp.schema.fields.base import SparseField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fit import Fit
from streamdp.schema.queries import Records
from streamdp.schema.spec import ModelSpec
from streamdp.training.knobs import K

MOMENTUM = 0.7
AVERAGED = 0.75  # the last part of the steps, whose mean is the result
CURVATURE_PART = 0.02  # of the steps' share
LEAST_CURVATURE = 0.02  # of the records outside the commonest class
NEWTON_PART, BRAKE = 0.5, 0.7
# The prior: before any record, a row's logit has this standard deviation, however wide the row is.
LOGIT_SPREAD = 5.0
WANDER = 0.3  # of a weight's prior spread
LEAST_KEPT = 0.15  # of a field's move, when that looks like noise


class Descent(NamedTuple):
    fit: Fit
    move: Array  # for each column of the basis, like the next two
    influence: Array  # how far one record's error of 1, times its column, has moved the weight
    travelled: Array  # the sum of the rates
    curvature: float  # of the loss, summed over the records
    optimism: float = 0.0  # see `Window.optimism`


def descend(
    spec: ModelSpec,
    fit: Fit,
    basis: Basis,
    records: Records,
    share: float,
    steps: int,
    parts: Array,
    heat: Array,
    earlier: Descent | None = None,
    *,
    final: bool = True,
) -> Descent:
    """`parts` are what each weight will count for in the blend, and `heat` lengthens its steps.

    `earlier` is the descent on these records that led to `fit`. The `final` one shrinks them both.
    """
    design, l2 = records.design(fit.encoding, fit.weights, basis), spec.settings.learning.l2
    slots, length = max(fit.usable_share * records.size, 1.0), basis.length
    move, velocity, last, mean_move = np.zeros((4, *fit.weights.shape))
    travelled, mean_travelled = np.zeros((2, len(basis.gains)))
    kept, mean_kept, brake = 1.0, 0.0, 1.0
    rarer = fit.rarer_share * records.size
    curvature, doubt = 0.7 * rarer / (1 + (spec.rows > 1)), (rarer / 4) ** 2
    averaged, each, prior = math.ceil(AVERAGED * steps), share / steps, K.get("ls", LOGIT_SPREAD) / length
    for step in range(steps):
        gradient, bend = design.gradient(move, kept, each * (1 - CURVATURE_PART), each * CURVATURE_PART)
        # The curvature falls as the steps go on, and each one's count of it is noisy.
        newest = doubt / (doubt + bend.std**2)
        curvature = max(curvature + newest * (bend.values[0] - curvature), LEAST_CURVATURE * rarer)
        doubt = (1 - newest) * doubt + (curvature / 10) ** 2
        stiffness = curvature / max(1, spec.rows / 2) / length  # along a column of variance 1
        if _turns_back(gradient, last):
            brake, velocity = brake * BRAKE, 0 * velocity

        # A step is Newton's, unless noise would then move a weight further than its prior allows.
        # A weight that the records can hardly tell anything about is held closer still.
        noise = gradient.std / math.sqrt(steps)
        signal = prior * stiffness * basis.held_variances / noise / np.sqrt(parts)
        wander = K.get("wa", WANDER) * prior * heat * signal / np.sqrt(1 + signal**2) * (K.get("mw", 1.4) if spec.rows > 1 else 1)
        wander[-1] *= 10 if fit.encoding.intercept else 1
        rates = np.minimum(brake * K.get("nw", NEWTON_PART) / stiffness, wander * (1 - MOMENTUM) / noise / steps)

        velocity = MOMENTUM * velocity + rates * gradient.values
        decay = 1 + l2 * float(rates[:-1].max(initial=0)) / (1 - MOMENTUM) * slots / length
        move, kept, last = (move + velocity) / decay, kept / decay, gradient.values
        travelled += rates * (1 - MOMENTUM ** (step + 1)) / (1 - MOMENTUM)
        if step >= steps - averaged:
            mean_move += move / averaged
            mean_travelled += travelled / averaged
            mean_kept += kept / averaged

    weights, travelled = mean_kept * fit.weights + basis.plain(mean_move), mean_travelled
    if earlier:
        sources = fit.encoding.sources_in(earlier.fit.encoding)
        mean_move += mean_kept * np.pad(earlier.move, ((0, 0), (0, 1)))[:, sources]
        travelled += np.append(earlier.travelled, 0)[sources]
    if not final:
        return Descent(replace(fit, weights=weights), mean_move, 0 * travelled, travelled, curvature)

    # What noise and chance have done, if each column is taken alone and the loss for a parabola.
    holds = curvature * (2 / (spec.rows - 1) if spec.rows > 1 else 1) * basis.variances / length + 1e-12
    response = -np.expm1(-travelled * holds)
    variances = (response / holds) ** 2 * (noise**2 * 1.15 + (1 if spec.rows > 1 else 2) * holds / length)
    factors, slopes = _shrinkage(fit, basis, mean_move, variances, parts)
    moved = replace(
        fit,
        weights=weights - basis.plain((1 - factors) * mean_move),
        noise=np.sqrt(basis.unmixed(factors[None] ** 2 * variances, power=2)[0]),
        response=1 - (1 - factors * response) * (1 - fit.responses),
    )
    # An unseen bucket that holds a record is held harder than the average one, but not so hard as
    # the commonest that could have stayed unseen.
    own = holds * np.sqrt((basis.held_variances + 1e-12) / (basis.variances + 1e-12))
    influence = -np.expm1(-travelled * own) / own / length
    optimism = float(parts * influence @ basis.variances)
    return Descent(moved, mean_move, slopes * influence, travelled, curvature, optimism)


def _turns_back(gradient: Noisy, last: Array) -> bool:
    """By more than noise explains, which shows that the step is too long."""
    turn, size = -float((gradient.values * last).sum()), float((last**2).sum())
    signal = size - np.count_nonzero(last) * gradient.std**2
    return bool(turn > 4 * gradient.std * math.sqrt(size) and turn > 0.3 * signal)


def _shrinkage(fit: Fit, basis: Basis, move: Array, variances: Array, parts: Array) -> Array:
    """James and Stein's factor for each field, so that a useless one costs little.

    A number's trend and its curves are judged apart. So far as later batches will average the
    noise away, less is taken off. The second row is the slope of the shrunk move in the move,
    which is steeper, since a larger move is also shrunk less.
    """
    encoding, factors = fit.encoding, np.ones((2, len(variances)))
    groups = list(encoding.value_sets)
    for field in (field for field in encoding.fields if not isinstance(field, SparseField)):
        terms = encoding.terms_of(field)
        groups += np.split(terms, [1]) if isinstance(field, NumberField) else [terms]
    sizes, noises = (move**2).mean(axis=0) * basis.variances, variances * basis.variances
    for terms in groups:
        if (noise := noises[terms].sum()) > 0:
            freedom = len(move) * noise**2 / (noises[terms] ** 2).sum()
            size = freedom * sizes[terms].sum() / noise
            taken = parts[terms] * (freedom + 1) / (size + 1.5)
            factor = np.minimum(1, 1.4 * np.maximum(LEAST_KEPT, 1 - taken))
            is_free = (factor < 1) & (1 - taken > LEAST_KEPT)
            growth = is_free * 1.4 * taken * size / (size + 1.5) * 2 / freedom
            factors[:, terms] = factor, factor + growth
    return factors
