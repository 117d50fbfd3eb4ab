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
from streamdp.schema.fit import Fit
from streamdp.schema.queries import Records
from streamdp.schema.spec import ModelSpec
from streamdp.training.whitening import first_basis

AVERAGED = 0.75  # the last part of the steps, whose mean is the result
MOMENTUM_SPANS = 4  # so many times over, the steps outlast their momentum
CURVATURE_PART = 0.02  # of the steps' share
LEAST_CURVATURE = 0.02  # of the records outside the commonest class
# A part of Newton's step, since columns are not independent. Rare ones get no more than this one.
NEWTON_PART, RAREST_VARIANCE = 0.3, 0.03
# The prior: before any record, a row's logit has this standard deviation, however wide the row is.
LOGIT_SPREAD, SOFTMAX_SPREAD = 5.0, 7.0
WANDER = 0.3  # of a weight's prior spread
LEVEL_WANDER = 2.0  # the intercept has further to go, but a rare class holds it only on one side
LEAST_BRAKE = 0.6  # at one overshoot, since taking it back has already helped
MOST_HEAT = 1.5


class Descent(NamedTuple):
    fit: Fit
    move: Array  # for each column of the basis, like the next
    travelled: Array  # the sum of the rates
    curvature: float  # of the loss, summed over the records
    noise: float  # in a gradient that had the share of all the steps
    brake: float  # the factor by which steps had to be shortened


def heat_of(parts: Array) -> Array:
    """A fit that has a small part in the blend may be noisier, and so go further."""
    return np.minimum(parts**-0.5, MOST_HEAT)


def descend(
    spec: ModelSpec,
    fit: Fit,
    basis: Basis,
    records: Records,
    share: float,
    steps: int,
    parts: Array,
    earlier: Descent | None = None,
) -> Descent:
    """`parts` are the weights' in the blend. `earlier` is the descent that led to `fit`."""
    design, l2 = records.design(fit.encoding, fit.weights, basis), _penalty(spec, fit)
    slots, rarer, length = (
        fit.usable_share * records.size,
        fit.rarer_share * records.size,
        basis.length,
    )
    prior = (LOGIT_SPREAD if spec.rows == 1 else SOFTMAX_SPREAD) / length
    # Two descents on one batch divide the wander as they do the budget.
    wander = WANDER * prior * heat_of(parts) * math.sqrt(share / 0.6)
    wander[-1] *= LEVEL_WANDER if fit.encoding.intercept else 1
    momentum, averaged = max(0.0, 1 - MOMENTUM_SPANS / steps), math.ceil(AVERAGED * steps)
    move, velocity, last, mean_move = np.zeros((4, *fit.weights.shape))
    speed, travelled, mean_travelled = np.zeros((3, len(basis.gains)))
    kept, mean_kept, brake = 1.0, 0.0, math.sqrt(earlier.brake) if earlier else 1.0
    curvature, doubt = (
        earlier.curvature if earlier else 0.7 * rarer / min(spec.rows, 2),
        (rarer / 4) ** 2,
    )
    shares = share / steps * (1 - CURVATURE_PART), share / steps * CURVATURE_PART

    for step in range(steps):
        gradient, bend = design.gradient(move, kept, *shares)
        # The curvature falls as the steps go on, and each one's count of it is noisy.
        newest = doubt / (doubt + bend.std**2)
        curvature = max(curvature + newest * (bend.values[0] - curvature), LEAST_CURVATURE * rarer)
        doubt = (1 - newest) * doubt + (curvature / 10) ** 2
        values = gradient.values
        if back := _overshoot(gradient, last):
            move, values = move - back * velocity, (1 - back) * values + back * last
            brake, velocity = brake * max(1 - back, LEAST_BRAKE), 0 * velocity

        # A step is Newton's, unless noise would then move a weight further than its prior allows.
        # A weight that the records can hardly tell anything about is held closer still.
        stiffness, noise = (
            curvature / max(1, spec.rows / 2) / length,
            gradient.std / math.sqrt(steps),
        )
        newton = brake * NEWTON_PART / stiffness / basis.held_variances.clip(RAREST_VARIANCE, 1)
        signal = prior * stiffness * basis.held_variances / noise / np.sqrt(parts)
        allowed = wander * signal / np.sqrt(1 + signal**2) / noise * (1 - momentum) / steps
        rates = np.minimum(newton, allowed)

        velocity, speed = momentum * velocity + rates * values, momentum * speed + rates
        decay = 1 + l2 * float(speed[:-1].max(initial=0)) * slots / length
        move, kept, last, travelled = (
            (move + velocity) / decay,
            kept / decay,
            values,
            travelled + speed,
        )
        if step >= steps - averaged:
            mean_move += move / averaged
            mean_travelled += travelled / averaged
            mean_kept += kept / averaged

    fit = replace(fit, weights=mean_kept * fit.weights + basis.plain(mean_move))
    if earlier:
        sources = fit.encoding.sources_in(earlier.fit.encoding)
        mean_move += mean_kept * np.pad(earlier.move, ((0, 0), (0, 1)))[:, sources]
        mean_travelled += np.append(earlier.travelled, 0)[sources]
    return Descent(fit, mean_move, mean_travelled, curvature, noise, brake)


def _penalty(spec: ModelSpec, fit: Fit) -> float:
    """`l2` for standardised columns. With raw features alone it is meant for their own weights."""
    l2, encoding = spec.settings.learning.l2, fit.encoding
    l2 /= max(0.5, 1 - fit.rarer_share)  # each record's gradient is lengthened by about as much
    if not l2 or not encoding.is_raw:
        return l2
    gains = first_basis(fit).gains[: encoding.size - encoding.intercept]
    return l2 / float((gains**-2).mean())


def _overshoot(gradient: Noisy, last: Array) -> float:
    """The part of the last step that went past the minimum. 0 if noise may explain it."""
    turn, size = -float((gradient.values * last).sum()), float((last**2).sum())
    signal = max(size - np.count_nonzero(last) * gradient.std**2, size / 3)
    return (
        turn / (turn + signal)
        if turn > max(4 * gradient.std * math.sqrt(size), signal / 3)
        else 0.0
    )
