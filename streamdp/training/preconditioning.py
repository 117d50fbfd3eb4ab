"""Sets the preconditioner: a mean and a gain for each term. Raw features alone get none."""

import math

import numpy as np

from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import DenseField, SparseField
from streamdp.schema.messages import Preconditioner

CATEGORY_GAIN = 1.1  # of any sparse term; a dense kind has its own
INTERCEPT_GAIN = 0.35
FIELD_LENGTH = 0.65  # the usual norm of one field's terms, after their gains
# How many standard deviations of noise a category's mean must pass: at first, and once known.
NEW_CATEGORY, KNOWN_CATEGORY = 4.4, 2.0
# Once a survey can see categories this common, the rarer ones get larger gains.
LEAST_CENTRED = 0.02  # a centred term is dense, which a rarer one is not worth
VISIBLE_SHARE, USUAL_SHARE, LEAST_SHARE = 0.3, 0.2, 0.05


def plain_weights(weights: Array, by: Preconditioner | None) -> Array:
    """Over plain terms, the weights that give the same logits as these over preconditioned ones."""
    if by is None:
        return weights
    plain = weights * by.gain
    if whitening := by.whitening:
        trends = whitening.places
        plain[:, trends] = weights[:, trends] @ whitening.matrix * by.gain[trends]
    plain[:, -1] -= plain @ by.mean  # without an intercept, the mean stays 0
    return plain


def preconditioned_weights(plain: Array, by: Preconditioner) -> Array:
    """The inverse of `plain_weights`."""
    weights = plain / by.gain
    weights[:, -1] += plain @ by.mean / by.gain[-1]
    if whitening := by.whitening:
        weights[:, whitening.places] = weights[:, whitening.places] @ whitening.inverse
    return weights


def row_length(encoding: Encoding) -> float:
    return FIELD_LENGTH * math.sqrt(max(1, len(encoding.names)))


def first_preconditioner(encoding: Encoding) -> Preconditioner | None:
    if all(field.unscaled for field in encoding.fields):
        return None
    gain = np.full(encoding.size, CATEGORY_GAIN)
    for kind, fields, _, terms in encoding.sections(DenseField):
        gain[terms] = np.repeat(list(kind.gains.values()), len(fields))
    for sparse, *_, terms in encoding.sections(SparseField):
        gain[terms] *= sparse.gain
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

    for kind, *_, part in encoding.sections(SparseField):
        bar = np.where(old.mean[part] > 0, KNOWN_CATEGORY, NEW_CATEGORY) * std / old.gain[part]
        mean[part] = np.minimum(mean[part], 1) * (mean[part] > np.maximum(bar, LEAST_CENTRED))
        rarity = np.sqrt(USUAL_SHARE / (np.maximum(mean[part], bar / 2) + LEAST_SHARE))
        usual = kind.gain * CATEGORY_GAIN / row_length(encoding)
        gain[part] = usual * np.where(bar < VISIBLE_SHARE, rarity, 1)
    return Preconditioner(mean, gain)


def _shrink(values: Array, std: float) -> None:
    """James–Stein, in place: toward the values' common mean, by as much as noise explains."""
    count, common = len(values), values.mean()
    kept = max(0.0, 1 - (1 + 3 / math.sqrt(count)) * std**2 / (values.var() + 1e-30))
    values[:] = common * (common**2 > 9 * std**2 / count) + kept * (values - common)
