"""Many noisy gradient steps on one batch.

K steps, each with 1/K of the budget, end with about the noise of one step, since their noise
averages out. So steps are nearly free, and only the batch's size costs anything.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdp.privacy.matrix import Array
from streamdp.schema.basis import Basis
from streamdp.schema.fit import Fit
from streamdp.schema.queries import Records
from streamdp.schema.spec import ModelSpec
from streamdp.training.discovery.survey import usable_share
from streamdp.training.knobs import K

MOMENTUM = 0.7
AVERAGED = 0.6  # the last part of the steps, whose mean is the result
CURVATURE_PART = 0.02  # of the steps' share


class Descent(NamedTuple):
    """All but `curvature` and `kept` are for each column of the basis."""

    move: Array
    kept: float  # the factor on the weights that the steps began from
    variances: Array  # of the move's noise
    influence: Array  # how far one record's error of 1, times its column, has moved the weight
    curvature: float  # of the loss, summed over the records
    response: Array  # the part of the way to its best value that the weight has come
    travelled: float  # the sum of the rates


def descend(
    spec: ModelSpec,
    fit: Fit,
    basis: Basis,
    records: Records,
    share: float,
    steps: int,
    wander: float,
    earlier: float = 0.0,
) -> Descent:
    """`wander` is how far noise may move a weight that no record holds back.

    That one bound does the work of a prior: weak directions stay near where they began.
    `earlier` is how far an earlier descent on these records has travelled.
    """
    design, learning = records.design(fit.encoding, fit.weights, basis), spec.settings.learning
    slots, length = max(usable_share(fit) * records.size, 1.0), basis.length
    move, velocity, last = np.zeros((3, *fit.weights.shape))
    kept, brake, curvature, travelled = 1.0, 1.0, 0.0, np.zeros(len(basis.gains))
    moves, keeps, travels = [], [], []
    each, beta = share / steps, K.get("mom", MOMENTUM)
    for step in range(steps):
        gradient, bend = design.gradient(
            move, kept, each * (1 - CURVATURE_PART), each * CURVATURE_PART
        )
        newest = max(1 / (step + 1), 0.3)
        curvature += newest * (float(bend.values[0]) - curvature)
        least = max(curvature, bend.std * newest**0.5, slots * 1e-4)
        # A gradient that turns back by more than noise explains shows that the step is too long.
        turn, size = float((gradient.values * last).sum()), float((last**2).sum())
        noise = np.count_nonzero(last) * gradient.std**2
        if turn < -4 * gradient.std * math.sqrt(size) and turn < -0.3 * max(size - noise, 0):
            brake, velocity = brake * 0.7, 0 * velocity
        newton = brake * K.get("nw", 0.5) * length / least / min(spec.clip, 1)
        if spec.rows > 1:
            newton *= K.get("mn", 0.15) * spec.rows
        scale = 1.0
        if K.get("tau"):
            if step == 0:
                var = basis.variances.copy()
                from streamdp.schema.fields.base import SparseField
                for field in fit.encoding.of(SparseField):
                    at = fit.encoding.terms_of(field)
                    seen = fit.means[at] > 0
                    if not field.is_muted:
                        size = field.usual_items**-0.5
                        typ = min(K.get("uc", .1) * max(0.02, 1 - fit.means[at].sum() * size), fit.means[at][seen].min() * size * K.get("um", .4) if seen.any() else .01)
                        var[at[~seen]] = np.maximum(var[at[~seen]], typ * basis.gains[at[~seen]] ** 2)
            snr = K["tau"] * (4.5 / length) ** K.get("wl", 0) * least / (spec.rows / 2 if spec.rows > 1 else 1) * var / length / (gradient.std / math.sqrt(steps)) / math.sqrt(K["part"])
            scale = snr / np.sqrt(1 + snr**2)
        rates = np.minimum(newton, scale * np.ones(len(basis.gains)) * wander * (1 - beta) / gradient.std / math.sqrt(steps))
        if fit.encoding.intercept:
            rates[-1] = min(newton, 10 * rates[-1])
        velocity = beta * velocity + rates * gradient.values
        move, last = move + velocity, gradient.values
        travelled = travelled + rates * (1 - beta ** (step + 1)) / (1 - beta)
        factor = 1 / (1 + rates.max() / (1 - beta) * slots / length * learning.l2)
        move, kept = move * factor, kept * factor
        moves.append(move), keeps.append(kept), travels.append(travelled)

    first = int((1 - K.get("av", AVERAGED)) * steps)
    # Each column is taken alone, as a quadratic with its share of the curvature.
    hold = least / spec.rows * basis.variances / length + 1e-12
    travelled = earlier + np.mean(travels[first:], axis=0)
    response = -np.expm1(-travelled * hold)
    influence = response / hold
    noise = gradient.std**2 / steps / (1 - first / steps / 2) + 2 * hold / length
    variances = influence**2 * noise * (basis.gains != 0)
    kept = float(np.mean(keeps[first:]))
    move = np.mean(moves[first:], axis=0)
    return Descent(move, kept, variances, influence / length, least, response, travelled[0])
