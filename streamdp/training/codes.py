"""Tells a numeric code from an amount, by the histogram of schema/codes.py.

A code's values repeat far more often than their range explains, or the model errs by the value.
"""

import numpy as np

from streamdp.schema.codes import BUCKETS, FRACTION_BIN, GRID
from streamdp.schema.fields.base import FIRST_NUMBER_BIN, Field
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.spec import ModelSpec
from streamdp.training.counts import Pooled
from streamdp.training.draft import Draft
from streamdp.training.identifiers import repeats_of
from streamdp.training.pairs import sigmas_of
from streamdp.training.refinement import room_for_own_buckets
from streamdp.training.sketch import NEW_BIN

BREADTH = 4
MOST_FRACTIONS = 0.05
# The chance that two values are the same, times their spread, is below 1 for a count.
SPARSE = 5.0
LEAST_REPEATS = 1 / 2000
MOST_REPEATS = 0.4  # with fewer values than this shows, a number's curves fit each of them


def code_field(spec: ModelSpec, draft: Draft, name: str) -> Field:
    """Codes are often many, so they get more buckets than a category, if there is room."""
    buckets = BREADTH * spec.buckets
    if spec.plan.pure or buckets > room_for_own_buckets(spec, draft.own_buckets):
        return HashedField(name, spec.buckets)
    return CategoryField(name, buckets, any_case=True)


def is_code(counts: Pooled, spread: float, rows: int) -> bool | None:
    """None if it cannot tell yet. `spread` is the field's scale, and `rows` that of the weights."""
    assert counts.shares is not None
    if counts.shares[FRACTION_BIN] > MOST_FRACTIONS + NEW_BIN * counts.std:
        return False
    grid = counts.shares[FIRST_NUMBER_BIN:].reshape(GRID)
    totals, whole, std = grid.sum(axis=2), grid.sum(), counts.std * GRID[-1] ** 0.5
    if whole < NEW_BIN * std * totals.size**0.5:
        return None
    repeats, doubt = repeats_of(totals[0], std, counts.records)
    least = (repeats - doubt) / whole**2
    if totals[0].sum() > whole / 2 and least > LEAST_REPEATS and least * spread > SPARSE:
        return True
    if (totals**2).sum() - totals.size * std**2 > MOST_REPEATS * whole**2:
        return None

    errors = grid[..., 2] - grid[..., 0]
    errors -= totals * errors.sum() / whole
    erring = np.maximum(grid[..., 2] + grid[..., 0], 0)
    variances = 2 * counts.std**2 + erring / counts.records
    # With many classes a young model errs by the value of any number, and buckets cost more.
    bar = NEW_BIN * rows**0.5
    return bool(sigmas_of(float((errors**2 / variances).sum()), 2 * BUCKETS) > bar) or None
