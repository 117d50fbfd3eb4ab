"""Watches each stretch of arriving records for a change: in the labels, or in a number's unit."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fit import Fit
from streamdp.schema.queries import MAGNITUDE_TURN, Records, Scored
from streamdp.training.shares import share_for

# Surprise is in variances. One stretch may raise an alarm, and several show drift.
ALARM, SURPRISED, DRIFTING = 12.0, 4.0, 1.8
LOOKS_BACK = 1, 2, 3, 4, 8  # stretches
QUARTERS = 4
# No model is quite calibrated: by this much in log-odds, and by more while it is young.
TOLERANCE, CALIBRATION_NOISE = 0.15, 20.0
USUAL_CURVATURE = 0.6  # for each record outside the commonest class
LEAST_FACTOR = 6.0  # between two units


class Misfit(NamedTuple):
    """How the model errs on a stretch that it has not learned from."""

    slots: int
    levels: Noisy  # the errors' sums, in parts of the stretch × rows of the weights
    overconfidence: Noisy


class Surprise(NamedTuple):
    size: float = 0.0
    slots: int = 0  # the newest ones, that show it
    is_new_rule: bool = False  # the model ranks records wrongly, and is not just off their rate


def misfit_of(fit: Fit, records: Records, scored: Scored) -> Misfit:
    """A short stretch of a common label is taken in quarters, to show a rate that swings."""
    error, size = fit.rarer_share / 40, records.size
    share, rarer = share_for(records, 2, error, 0.025), fit.rarer_share * size / records.noise
    if QUARTERS * 25 < rarer < QUARTERS * 250:
        parts = (scored.part(size * k // QUARTERS, size * (k + 1) // QUARTERS) for k in range(4))
        sums = [part.misfit(share) for part in parts]
    else:
        sums = [scored.misfit(share)]
    levels = Noisy(np.array([each.values[:, 0] for each in sums]), sums[0].std)
    return Misfit(
        size, levels, scored.overconfidence(share_for(records, 2, error, 0.02), fit.level)
    )


def surprise_of(fit: Fit, misfits: Sequence[Misfit]) -> Surprise:
    """The greatest among the last stretch, the last two, and so on."""
    curvature = max(USUAL_CURVATURE * fit.rarer_share, 1e-6)
    youth = CALIBRATION_NOISE / curvature / math.sqrt(fit.precision or 1)
    tolerance = TOLERANCE**2 + youth**2

    def in_variances(errors: Array, noise: float, slots: float) -> float:
        scale = slots * curvature  # of the errors, for each unit of log-odds
        return float((errors**2).mean() / (noise + 2 * scale + tolerance * scale**2))

    found = [Surprise()]
    for recent in (misfits[-count:] for count in LOOKS_BACK if count <= len(misfits)):
        slots, levels = sum(each.slots for each in recent), [each.levels for each in recent]
        level = sum(each.values.sum(axis=0) for each in levels) + np.zeros(1)
        noise = sum(len(each.values) * each.std**2 for each in levels)
        found.append(Surprise(in_variances(level, noise, slots), slots))
        excess = sum(each.overconfidence.values for each in recent) + np.zeros(1)
        excess -= youth * slots * curvature  # noisy weights are overconfident
        noise = sum(each.overconfidence.std**2 for each in recent)
        is_far = excess.sum() > slots * curvature / 2
        found.append(Surprise(in_variances(excess.clip(0), noise, slots), slots, bool(is_far)))
    for slots, (sums, std) in ((m.slots, (m.levels.values, m.levels.std)) for m in misfits[-1:]):
        found.append(Surprise(in_variances(sums, std**2, slots / len(sums)), slots))
    is_new_rule = any(each.is_new_rule and each.size > ALARM for each in found)
    return max(found)._replace(is_new_rule=is_new_rule)


def find_new_units(fit: Fit, records: Records) -> tuple[Fit, list[str]]:
    """The numbers that have grown or shrunk by a large factor since the stretch before."""
    fields = [f for f in fit.encoding.of(NumberField) if f.numeric and f.needs_scale]
    if not fields or records.noise * 2 * math.sqrt(len(fields) / 0.01) > records.size / 8:
        return fit, []
    noisy = records.magnitudes(fields, share_for(records, 2 * math.sqrt(len(fields)), 0.02, 0.01))
    points, std = noisy.values / records.size, noisy.std / records.size
    known, changed = dict(fit.notes.magnitudes), []
    for field, (x, y) in zip(fields, points.T.tolist(), strict=True):
        now, before = complex(x, y), complex(*known.get(field.name, (0, 0)))
        size = min(abs(now), abs(before))
        turn = abs(cmath.phase(now / before)) if size > max(0.2, 5 * std) else 0.0
        if turn > math.tau * math.log(LEAST_FACTOR, MAGNITUDE_TURN) + 3 * std / max(size, 0.2):
            changed.append(field.name)
        known[field.name] = round(x, 3), round(y, 3)
    return replace(fit, notes=replace(fit.notes, magnitudes=known)), changed


def in_new_units(fit: Fit, names: list[str]) -> Fit:
    """Their scales are to be found afresh, and their weights kept."""
    counts = fit.notes.rescalings | {name: fit.notes.rescalings.get(name, 0) + 1 for name in names}
    return replace(fit, notes=replace(fit.notes, rescalings=counts)).without_sizes(names)


def has_same_labels(records: Records, newest: int) -> bool:
    """In a file that is sorted by its label, a number may jump where the label does."""
    start = records.size - newest
    shares, std = [], 0.0
    for part in records.part(start - newest, start), records.part(start, records.size):
        noisy = part.class_counts(min(0.01, part.left / 2))
        shares.append(noisy.values[0] / part.size)
        std = math.hypot(std, noisy.std / part.size)
    return bool(np.abs(shares[0] - shares[1]).max() < 0.2 + 3 * std)
