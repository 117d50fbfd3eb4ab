"""Works out what noise and chance have done to a descent, and takes off what is only that."""

import numpy as np
from msgspec.structs import replace

from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.basis import Basis
from streamdp.schema.fields.base import SparseField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fit import Fit
from streamdp.schema.queries import Influence
from streamdp.training.descent import Descent

HARMLESS = 0.08  # a variance of the logits
LEAST_KEPT, LENIENCE = 0.15, 1.4  # of a field's move that looks like noise, and on any other's
SURE_FLAG = 6.0  # in variances of the noise, beyond the one that is expected


def shrunk(
    descent: Descent, basis: Basis, parts: Array, measured_parts: Array
) -> tuple[Fit, Influence, float]:
    """The fit with its useless fields shrunk, a record's influence on it, and its optimism.

    Each column is taken alone, and the loss for a parabola. `parts` are the weights' in the final
    blend, and `measured_parts` in the one that is measured, which lacks other workers' fits.
    """
    fit, rows, length = descent.fit, len(descent.move), basis.length
    curvature = descent.curvature * (2 / (rows - 1) if rows > 1 else 1)
    holds = curvature * basis.variances / length + 1e-12
    response = -np.expm1(-descent.travelled * holds)
    chance = (1 if rows > 1 else 2) * holds / length
    variances = (response / holds) ** 2 * (1.15 * descent.noise**2 + chance)  # averaging costs 15%
    # Fields that are alike may each look like noise, so little is taken off if noise is harmless.
    harm = float(parts * variances @ basis.variances)
    taken = 1 - _shrinkage(fit, basis, descent.move, variances, parts)
    factors, slopes = 1 - taken * harm / (harm + HARMLESS)
    factors[_idle_flags(descent, parts)] = 0
    fit = replace(
        fit,
        weights=fit.weights - basis.plain((1 - factors) * descent.move),
        noise=np.sqrt(basis.unmixed(factors[None] ** 2 * variances, power=2)[0]),
        response=1 - (1 - factors * response) * (1 - fit.responses),
    )
    # An unseen bucket that holds a record is held harder than the average one, but not so hard as
    # the commonest that could have stayed unseen.
    own = holds * np.sqrt((basis.held_variances + 1e-12) / (basis.variances + 1e-12))
    moved = measured_parts * -np.expm1(-descent.travelled * own) / own / length
    is_bucket = fit.encoding.is_bucket
    dense = float(slopes * moved @ (basis.variances * ~is_bucket))
    influence = Influence(dense, slopes * moved * basis.gains**2 * is_bucket)
    return fit, influence, float(moved @ basis.variances)


def _idle_flags(descent: Descent, parts: Array) -> Integers:
    """The trends of numbers that have shown one value only, and moved no more than noise would.

    No record may hold such a weight back, and it would do harm once the number began to vary.
    """
    fit = descent.fit
    numbers = (f for f in fit.encoding.of(NumberField) if f.name in fit.percentiles)
    flags = [fit.encoding.terms_of(f)[0] for f in numbers if not np.ptp(fit.percentiles[f.name])]
    at, rows = np.array(flags, np.int64), len(descent.move)
    by_noise = parts[at] * (descent.travelled[at] * descent.noise) ** 2
    is_idle = (descent.move[:, at] ** 2).mean(axis=0) < (1 + SURE_FLAG / rows**0.5) * by_noise
    return np.compress(is_idle, at)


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
            factor = np.minimum(1, LENIENCE * np.maximum(LEAST_KEPT, 1 - taken))
            is_free = (factor < 1) & (1 - taken > LEAST_KEPT)
            growth = is_free * LENIENCE * taken * size / (size + 1.5) * 2 / freedom
            factors[:, terms] = factor, factor + growth
    return factors
