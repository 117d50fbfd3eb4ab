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
from streamdp.training.gradients import Gradients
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


def logit_noise(spec: ModelSpec, fit: Fit, basis: Basis, records: Records, parts: Array) -> float:
    """About the variance that noise leaves in the logits, if each step takes all the records."""
    curvature = _first_curvature(spec, fit.rarer_share * records.size)
    holds = _stiffness(spec, curvature, basis) * basis.held_variances + 1e-12
    spreads = np.minimum(2 * records.noise / holds, _prior(spec, basis))
    return float(parts * spreads**2 @ basis.variances)


def descend(
    spec: ModelSpec,
    fit: Fit,
    basis: Basis,
    gradients: Gradients,
    share: float,
    steps: int,
    parts: Array,
    earlier: Descent | None = None,
) -> Descent:
    """`parts` are the weights' in the blend. `earlier` is the descent that led to `fit`."""
    l2, groups = _penalty(spec, fit), len(gradients.groups)
    steps = groups * max(1, round(steps / groups))  # so that each group spends the same
    slots, rarer = fit.usable_share * gradients.size, fit.rarer_share * gradients.size
    prior, length = _prior(spec, basis), basis.length
    # Two descents on one batch divide the wander as they do the budget.
    wander = WANDER * prior * heat_of(parts) * math.sqrt(share / 0.6)
    wander[-1] *= LEVEL_WANDER if fit.encoding.intercept else 1
    # The further steps that many groups need would make the same momentum swing too far.
    momentum = max(0.0, 1 - max(MOMENTUM_SPANS, groups) / steps)
    averaged = math.ceil(AVERAGED * steps)
    move, velocity, last, mean_move = np.zeros((4, *fit.weights.shape))
    speed, travelled, mean_travelled = np.zeros((3, len(basis.gains)))
    kept, mean_kept, brake = 1.0, 0.0, math.sqrt(earlier.brake) if earlier else 1.0
    curvature = earlier.curvature if earlier else _first_curvature(spec, rarer)
    doubt = (rarer / 4) ** 2
    shares = share / steps * (1 - CURVATURE_PART), share / steps * CURVATURE_PART

    for step in range(steps):
        gradient, bend = gradients.at(step, move, kept, *shares)
        # The curvature falls as the steps go on, and each one's count of it is noisy.
        newest = doubt / (doubt + bend.std**2)
        curvature = max(curvature + newest * (bend.values[0] - curvature), LEAST_CURVATURE * rarer)
        doubt = (1 - newest) * doubt + (curvature / 10) ** 2
        values = gradient.values
        # The gradients of two groups also differ by the chance of which records they hold.
        chance = (groups - 1) * 2 * curvature / max(1, int(np.count_nonzero(values)))
        if back := _overshoot(Noisy(values, math.hypot(gradient.std, chance**0.5)), last):
            move, values = move - back * velocity, (1 - back) * values + back * last
            brake, velocity = brake * max(1 - back, LEAST_BRAKE), 0 * velocity

        # A step is Newton's, unless noise would then move a weight further than its prior allows.
        # A weight that the records can hardly tell anything about is held closer still.
        stiffness, noise = _stiffness(spec, curvature, basis), gradient.std / math.sqrt(steps)
        newton = brake * NEWTON_PART / stiffness / basis.held_variances.clip(RAREST_VARIANCE, 1)
        signal = prior * stiffness * basis.held_variances / noise / np.sqrt(parts)
        allowed = wander * signal / np.sqrt(1 + signal**2) / noise * (1 - momentum) / steps
        rates = np.minimum(newton, allowed)

        velocity, speed = momentum * velocity + rates * values, momentum * speed + rates
        decay = 1 + l2 * float(speed[:-1].max(initial=0)) * slots / length
        move, kept = (move + velocity) / decay, kept / decay
        last, travelled = values, travelled + speed
        if step >= steps - averaged:
            mean_move += move / averaged
            mean_travelled += travelled / averaged
            mean_kept += kept / averaged

    gradients.go_to(mean_move, mean_kept)
    fit = replace(fit, weights=mean_kept * fit.weights + basis.plain(mean_move))
    if earlier:
        sources = fit.encoding.sources_in(earlier.fit.encoding)
        mean_move += mean_kept * np.pad(earlier.move, ((0, 0), (0, 1)))[:, sources]
        mean_travelled += np.append(earlier.travelled, 0)[sources]
    return Descent(fit, mean_move, mean_travelled, curvature, noise, brake)


def _prior(spec: ModelSpec, basis: Basis) -> float:
    return (LOGIT_SPREAD if spec.rows == 1 else SOFTMAX_SPREAD) / basis.length


def _first_curvature(spec: ModelSpec, rarer: float) -> float:
    return 0.7 * rarer / min(spec.rows, 2)


def _stiffness(spec: ModelSpec, curvature: float, basis: Basis) -> float:
    return curvature / max(1, spec.rows / 2) / basis.length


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
    is_plain = turn > max(4 * gradient.std * math.sqrt(size), signal / 3)
    return turn / (turn + signal) if is_plain else 0.0
