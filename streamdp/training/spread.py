"""Sums up, for the model document, what the learner knows of its noise and of the fields."""

import numpy as np

from streamdp.privacy.matrix import Array
from streamdp.schema.document import Spread
from streamdp.schema.fields.base import SparseField
from streamdp.schema.fields.listed import ListedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.training.moments import SEEN
from streamdp.training.parameters import Parameters

SMALLEST = 1e-9


def spread_of(parameters: Parameters) -> Spread:
    known = parameters.moments.percentiles
    numbers = parameters.encoding.of(NumberField)
    percentiles = {field.name: known[field.name] for field in numbers if field.name in known}
    return Spread(percentiles, _noise(parameters), _shares(parameters))


def _noise(parameters: Parameters) -> Array | None:
    uncertainty, by = parameters.uncertainty, parameters.preconditioner
    if uncertainty is None or by is None:
        return None
    variance = uncertainty.noise[1] + uncertainty.passing
    if whitening := by.whitening:
        variance[whitening.places] = variance[whitening.places] @ whitening.matrix**2
    return _two_digits(np.sqrt(variance) * by.gain)


def _shares(parameters: Parameters) -> Array | None:
    if parameters.shares is None:
        return None
    (seen, std), shares = parameters.shares, np.zeros(parameters.encoding.size)
    for kind, *_, terms in parameters.encoding.sections(SparseField):
        # Most buckets are empty, while a declared value is likely to be held.
        bar = 0 if kind is ListedField else SEEN
        shares[terms] = np.minimum(seen[terms], 1) * (seen[terms] > bar * std[terms])
    return _two_digits(shares)


def _two_digits(values: Array) -> Array:
    """More would mean nothing, and would swell the document."""
    unit = 10 ** (1 - np.floor(np.log10(np.maximum(values, SMALLEST))))
    rounded: Array = np.round(values * unit) / unit
    return rounded
