"""Sets the preconditioner: a mean and a gain for each term. Raw features alone get none."""

import math

import numpy as np

from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import DenseField, SparseField
from streamdp.schema.messages import Preconditioner

CATEGORY_GAIN = 1.1  # of any sparse term; a dense kind has its own
INTERCEPT_GAIN = 0.25
FIELD_LENGTH = 0.65  # the usual norm of one field's terms, after their gains
# How many standard deviations of noise a category's mean must pass: at first, and once known.
NEW_CATEGORY, KNOWN_CATEGORY = 4.4, 2.0
# Once a survey can see categories this common, the rarer ones get larger gains.
VISIBLE_SHARE, USUAL_SHARE, LEAST_SHARE = 0.3, 0.2, 0.05


def plain_direction(gradient: Array, preconditioner: Preconditioner | None) -> Array:
    """The change in plain weights that equals a step along a gradient over preconditioned rows."""
    if preconditioner is None:
        return gradient
    direction = gradient * preconditioner.gain
    direction[:, -1] -= direction @ preconditioner.mean  # without an intercept, the mean stays 0
    return direction


def row_length(encoding: Encoding) -> float:
    return FIELD_LENGTH * math.sqrt(max(1, len(encoding.names)))


def first_preconditioner(encoding: Encoding) -> Preconditioner | None:
    if all(field.unscaled for field in encoding.fields):
        return None
    gain = np.full(encoding.size, CATEGORY_GAIN)
    for kind, fields, _, terms in encoding.sections(DenseField):
        gain[terms] = np.repeat(list(kind.gains.values()), len(fields))
    gain /= row_length(encoding)
    if encoding.intercept:
        gain[-1] = INTERCEPT_GAIN
    return Preconditioner(np.zeros(encoding.size), gain)


def recentred(old: Preconditioner, encoding: Encoding, offset: Array, std: float) -> Preconditioner:
    """`offset` is the noisy mean of the preconditioned rows, without the intercept."""
    move = np.append(offset, 0.0)
    for _, fields, _, terms in encoding.sections(DenseField):
        for alike in move[terms].reshape(-1, len(fields)):
            _shrink(alike, std)
    mean, gain = old.mean + move / old.gain, old.gain.copy()

    for *_, part in encoding.sections(SparseField):
        bar = np.where(old.mean[part] > 0, KNOWN_CATEGORY, NEW_CATEGORY) * std / old.gain[part]
        mean[part] = np.minimum(mean[part], 1) * (mean[part] > bar)
        rarity = np.sqrt(USUAL_SHARE / (np.maximum(mean[part], bar / 2) + LEAST_SHARE))
        gain[part] = CATEGORY_GAIN / row_length(encoding) * np.where(bar < VISIBLE_SHARE, rarity, 1)
    return Preconditioner(mean, gain)


def _shrink(values: Array, std: float) -> None:
    """James–Stein, in place: toward the values' common mean, by as much as noise explains."""
    count, common = len(values), values.mean()
    kept = max(0.0, 1 - (1 + 3 / math.sqrt(count)) * std**2 / (values.var() + 1e-30))
    values[:] = common * (common**2 > 9 * std**2 / count) + kept * (values - common)
