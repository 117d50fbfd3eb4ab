"""Watches each stretch of arriving records for a change: in the labels, or in a number's unit."""

import cmath
import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamdp.privacy.matrix import Array
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fit import Fit
from streamdp.schema.queries import MAGNITUDE_TURN, Records, Scored
from streamdp.training.knobs import K
from streamdp.training.shares import share_for

ALARM = 12.0  # variances
LEAST_FACTOR = 6.0  # between two units
CALIBRATION_NOISE = 8.0


class Misfit(NamedTuple):
    """How the model errs on some records that it has not learned from."""

    slots: int
    level: Array
    overconfidence: float
    variances: Array  # of those two


class Surprise(NamedTuple):
    size: float  # in variances
    slots: int  # the newest ones, that show it
    level: float  # the variance of the change, in log-odds
    slope: float


def misfit_of(fit: Fit, records: Records, scored: Scored) -> Misfit:
    error = fit.rarer_share / 40
    level = scored.misfit(share_for(records, 2, error, K.get("ml", 0.025)))
    centre = fit.weights @ fit.means + fit.weights[:, -1] * fit.encoding.intercept
    slope = scored.overconfidence(share_for(records, 2, error, K.get("mo", 0.02)), centre)
    variances = np.array([level.std, slope.std]) ** 2
    return Misfit(records.size, level.values[:, 0], float(slope.values[0, 0]), variances)


def surprise_of(fit: Fit, misfits: list[Misfit]) -> Surprise:
    """The greatest among the last stretch, the last two, four and so on."""
    found = [Surprise(0.0, 0, 0.0, 0.0)]
    curvature = max(0.6 * fit.rarer_share, 1e-6)
    for count in (1, 2, 3, 4, 8):
        if count <= len(misfits):
            slots, level, slope, variances = map(sum, zip(*misfits[-count:], strict=True))
            scale = slots * curvature
            # No model is quite calibrated, least of all a young one.
            own = CALIBRATION_NOISE**2 / fit.precision / curvature**2
            doubts = (
                (variances + 2 * scale) / scale**2 + own + np.array([0.15, K.get("ot", 0.15)]) ** 2
            )
            squares = np.array([level @ level, max(slope, 0) ** 2]) / scale**2
            doubts[0] *= len(level)
            excess = np.maximum(squares - doubts, 0)
            found.append(Surprise(float(max(squares / doubts)), slots, *excess.tolist()))
    return max(found)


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
    percentiles = {name: each for name, each in fit.percentiles.items() if name not in names}
    counts = fit.notes.rescalings | {name: fit.notes.rescalings.get(name, 0) + 1 for name in names}
    magnitudes = {name: each for name, each in fit.notes.magnitudes.items() if name not in names}
    evidence = {name: each for name, each in fit.notes.evidence.items() if name not in names}
    notes = replace(fit.notes, rescalings=counts, magnitudes=magnitudes, evidence=evidence)
    return replace(fit, percentiles=percentiles, notes=notes)


def has_same_labels(earlier: Records, later: Records) -> bool:
    """In a file that is sorted by its label, a number may jump where the label does."""
    share = min(0.01, earlier.left / 2, later.left / 2)
    shares, std = [], 0.0
    for records in earlier, later:
        noisy = records.class_counts(share)
        shares.append(noisy.values[0] / records.size)
        std = math.hypot(std, noisy.std / records.size)
    return bool(np.abs(shares[0] - shares[1]).max() < 0.2 + 3 * std)
