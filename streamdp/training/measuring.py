"""Asks how well a model does, within `quality_share`."""

import math

import numpy as np

from streamdp.privacy.matrix import Array
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fit import Fit
from streamdp.schema.messages import QualityWindow, Window
from streamdp.schema.queries import Records, Scored
from streamdp.schema.scores import SCORES_PART
from streamdp.schema.spec import ModelSpec

SHORTEST_WINDOW = 125  # at the usual noise. A shorter one would show nothing but its noise
# The records that fill a histogram with many cuts, in standard deviations of one count's noise.
FEWEST, FEWEST_RARER = 100, 20
CUTS = np.outer([1e-4, 1e-3, 1e-2, 0.1], [1, 1.5, 2, 3, 5, 7]).ravel()[:-1]


def tallied(
    spec: ModelSpec, fit: Fit, records: Records, scored: Scored, shift: Array | None = None
) -> list[QualityWindow]:
    if not spec.settings.privacy.quality_share or records.size < spec.slots_for(SHORTEST_WINDOW):
        return []
    fields = tuple(field.name for field in fit.encoding.of(NumberField))
    return [QualityWindow(records.size, scored.tally(shift), fields)]


def score_window(
    spec: ModelSpec,
    fit: Fit,
    records: Records,
    scored: Scored,
    shift: Array | None = None,
    optimism: float = 0.0,
) -> Window | None:
    if not spec.settings.privacy.quality_share:
        return None
    cut = _one_cut(spec, fit, records)
    return Window(records.size, scored.scores(shift, cut), cut, optimism)


def _one_cut(spec: ModelSpec, fit: Fit, records: Records) -> float | None:
    """The base rate, at which a model divides the labels best. None if records allow many cuts."""
    shares, plan = fit.notes.class_shares, spec.plan
    if shares is None or len(shares) > 2:
        return None
    part = SCORES_PART * spec.settings.privacy.quality_share
    noise = plan.noise_multiplier * math.sqrt(2) * (2 / part if plan.pure else part**-0.5)
    # Earlier batches' scores are pooled with these.
    pooled = max(records.size, math.sqrt(fit.precision) * plan.noise_multiplier)
    if pooled * shares.min() > FEWEST_RARER * noise and pooled * shares.sum() > FEWEST * noise:
        return None
    rarer = float(CUTS[np.abs(np.log(CUTS * shares.sum() / shares.min())).argmin()])
    return round(rarer if shares[1] < shares[0] else 1 - rarer, 5)
