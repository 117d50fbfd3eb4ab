"""Adjusts the gains after a survey, for a learner that sets its own pace, and the weights too."""

import math

import numpy as np
from msgspec.structs import replace

from streamdp.privacy.matrix import Array
from streamdp.schema.fields.base import SparseField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.training.parameters import Parameters
from streamdp.training.preconditioning import plain_weights, preconditioned_weights, row_length

LONGEST_CATEGORY = 1.3  # the norm of one field's terms, after their gains, times the row's length
# A number's curves begin with this part of their gain, and have all of it at this maturity.
YOUNG_CURVES, GROWN_CURVES = 0.5, 32
# Below this curvature a label is rare, and more of each gradient goes to finding how rare.
RARE_CURVATURE, LEAST_INTERCEPT_GAIN, LARGEST_INTERCEPT_GAIN = 0.3, 0.25, 0.6


def with_balanced_gains(
    parameters: Parameters, upper_curvature: float, maturity: float
) -> Parameters:
    assert parameters.preconditioner is not None
    encoding, gain = parameters.encoding, parameters.preconditioner.gain.copy()
    shares = parameters.category_shares
    for field in encoding.of(SparseField):
        if type(field) is not HashedField:
            terms = encoding.terms_of(field)
            variances = shares[terms] * np.maximum(0, encoding.item_sizes[terms] - shares[terms])
            length = math.sqrt(variances @ gain[terms] ** 2) / field.gain
            gain[terms] /= max(1, length * row_length(encoding) / LONGEST_CATEGORY)

    trend, *curves = NumberField.gains.values()
    grown = max(YOUNG_CURVES, math.sqrt(min(1, maturity / GROWN_CURVES)))
    for number in encoding.of(NumberField):
        terms = encoding.terms_of(number)
        gain[terms[1:]] = np.multiply(curves, grown * gain[terms[0]] / trend)

    rarity = max(1, RARE_CURVATURE / upper_curvature)
    gain[-1] = min(LARGEST_INTERCEPT_GAIN, LEAST_INTERCEPT_GAIN * math.sqrt(rarity))
    return replace(parameters, preconditioner=replace(parameters.preconditioner, gain=gain))


def with_coordinates_of(parameters: Parameters, before: Parameters) -> Parameters:
    """Keeps the preconditioned weights, and not the function that they gave.

    A young model is mostly noise, which later batches cancel only if it stays where it was added.
    """
    old, new = before.preconditioner, parameters.preconditioner
    assert old is not None
    assert new is not None
    sources = parameters.encoding.sources_in(before.encoding)

    def carried(weights: Array) -> Array:
        coordinates = preconditioned_weights(weights, old)[:, sources] * (sources >= 0)
        coordinates[:, -1] *= old.gain[-1] / new.gain[-1]
        return plain_weights(coordinates, new)

    current, average = carried(before.iterates.current), carried(before.iterates.average)
    iterates = replace(parameters.iterates, current=current, average=average)
    return replace(parameters, iterates=iterates)


def with_levelled_categories(parameters: Parameters) -> Parameters:
    """Until it is centred, a common value learns a part of the base rate. That goes back."""
    old, by = parameters.iterates, parameters.preconditioner
    assert by is not None
    weights = np.array([old.current, old.average])
    for values in parameters.encoding.value_sets:
        common = values[by.mean[values] > 0]
        # Words or tags come near to a constant only if every record holds some common ones.
        if parameters.encoding.item_sizes[values[0]] < 1 and by.mean[common].sum() < 1:
            continue
        level = weights[..., common] @ by.mean[common] / max(1, by.mean[common].sum())
        weights[..., common] -= level[..., None]
        weights[..., -1] += level * by.mean[common].sum()
    return replace(parameters, iterates=replace(old, current=weights[0], average=weights[1]))
