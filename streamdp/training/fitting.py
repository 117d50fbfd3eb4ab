"""The method: what is done with one batch of records, from its survey to its calibration."""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamdp.privacy.matrix import Array
from streamdp.schema.basis import Basis
from streamdp.schema.fields.base import Field
from streamdp.schema.fit import Fit
from streamdp.schema.messages import Result
from streamdp.schema.queries import Records, Scored
from streamdp.schema.spec import USUAL_NOISE, ModelSpec
from streamdp.training import interactions
from streamdp.training.carry import among, blended, parts_of, within
from streamdp.training.descent import descend, heat_of, logit_noise
from streamdp.training.discovery.survey import is_survey_due, sample_of, survey, with_classes
from streamdp.training.gradients import Gradients
from streamdp.training.shares import share_for
from streamdp.training.shrinkage import shrunk
from streamdp.training.sizes import precision_of
from streamdp.training.whitening import basis_of, with_correlations

# The fewest and the most, and between those, how many for a unit of signal.
STEPS, LARGE_STEPS, LARGE_BATCH = (18, 30, 5), (10, 16, 4), 80_000
GROUPS, FEWEST_ROUNDS = (1, 2, 4, 8), 3
NEGLIGIBLE_NOISE = 0.0025  # a variance of the logits, which adds at most 0.0003 to the log loss
# Records outside the commonest class, in units of the noise, with which to look for new terms.
CODE_RECORDS, PAIR_RECORDS = 150, 500
SCREENED, MEASURED = 5000, 8000  # so many show all the products, and a model's quality and rate
FIRST_PART, PAIRS_PART, CODES_PART = 0.25, 0.1, 0.05  # of what the survey has left
LEVEL_SHARE, DRIFTING_LEVEL_SHARE = 0.025, 0.2  # at most
# In log-odds: what the steps and the blend may leave in the intercept, and what drift may.
LEVEL_ERROR, DRIFTING_ERROR = 0.45, 0.7


class Learned(NamedTuple):
    result: Result
    model: Fit  # with the result blended in
    measured: Records  # the batch, or as much of it as a precise measure needs
    scored: Scored  # of those, by that model once `shift` is added
    shift: Array | None = None
    optimism: float = 0.0  # see `Window.optimism`


def learn(
    spec: ModelSpec,
    old: Fit,
    records: Records,
    memory: float,
    workers: float = 1,
    *,
    is_drifting: bool = False,
) -> Learned:
    """`memory` is the most precision that `old` keeps in a blend with the fits of `workers`."""
    known_shares, old = old.notes.class_shares, with_classes(old, records)
    precision, codes = precision_of(old, records), dict[Field, Array]()
    rarer = old.rarer_share * records.size / records.noise
    telling = rarer / max(1, spec.rows - 1)  # for each row of the weights
    if precision and is_survey_due(spec, old, records):
        old, sample = survey(spec, old, records), sample_of(spec, old, records)
        old, codes = interactions.code_candidates(spec, old, sample, telling > CODE_RECORDS)
        old = with_correlations(old, sample)
    basis = basis_of(old)
    if not (precision and basis.gains[: old.encoding.size - old.encoding.intercept].any()):
        if old.precision:  # a flood of bad records tells nothing of the good ones
            old = replace(old, notes=replace(old.notes, class_shares=known_shares))
        nothing = Result(replace(old, precision=0.0), memory)
        return Learned(nothing, old, records, records.scored(old.encoding, old.weights))

    measured = _sample(records, MEASURED / telling)
    level_share = share_for(
        measured, 2, old.rarer_share / 100, DRIFTING_LEVEL_SHARE if is_drifting else LEVEL_SHARE
    )
    parts, share = parts_of(precision, old, memory), records.left - level_share
    fit, first = _start(old, basis, parts), None
    groups = _groups_for(spec, fit, basis, records, parts)
    steps = spec.settings.learning.steps or max(
        _steps_for(rarer, basis, records), FEWEST_ROUNDS * groups
    )
    gradients = Gradients(fit, basis, records, groups)

    # A first, short fit shows which codes and products the model lacks.
    if steps > 3 and (codes or telling > PAIR_RECORDS):
        joint = among(workers, parts)
        first = descend(spec, fit, basis, gradients, FIRST_PART * share, steps // 3, joint)
        fit, steps = first.fit, steps - steps // 3
        if first.brake < 1 and not spec.settings.learning.steps:  # shorter steps must be more
            steps *= 3
        screened = _sample(records, SCREENED / telling)
        scored, products = screened.scored(fit.encoding, fit.weights), []
        if telling > PAIR_RECORDS:
            products = interactions.find_products(first, basis, scored, PAIRS_PART * share)
        if codes:
            fit = interactions.with_codes(spec, fit, scored, codes, CODES_PART * share, sample)
        fit, basis = interactions.with_products(fit, products)
        parts = parts_of(precision, old, memory, fit.encoding)
        if products or fit.encoding is not first.fit.encoding:
            gradients.encode(fit, basis)

    joint = among(workers, parts)
    last = descend(spec, fit, basis, gradients, records.left - level_share, steps, joint, first)
    del gradients
    fit, influence, optimism = shrunk(last, basis, joint, parts)
    fit, radius = replace(fit, precision=precision), spec.settings.learning.radius
    model = blended(old, fit, memory)
    model = replace(model, weights=within(radius, model.weights))
    scored, shift = measured.scored(model.encoding, model.weights, influence), None

    # Averaging steps and batches moves a rare class's mean probability. This moves it back.
    if fit.encoding.intercept and np.linalg.norm(model.weights) < 0.99 * (radius or math.inf):
        errors = scored.misfit(level_share)
        curvature = last.curvature * measured.size / records.size / max(1, spec.rows / 2)
        doubt = LEVEL_ERROR**2 * parts[-1] + DRIFTING_ERROR**2 * is_drifting
        newton = errors.values[:, 0] * curvature / (curvature**2 + errors.std**2 / doubt)
        shift = newton.clip(-2, 2)
        weights = fit.weights.copy()
        weights[:, -1] += shift / parts[-1]
        fit = replace(fit, weights=weights)
        model = blended(old, fit, memory)
    return Learned(Result(fit, memory), model, measured, scored, shift, optimism)


def _steps_for(rarer: float, basis: Basis, records: Records) -> int:
    """More records let weights travel further, which takes more steps. Those cost time."""
    fewest, most, factor = LARGE_STEPS if records.size > LARGE_BATCH else STEPS
    return round(min(max(factor * math.sqrt(rarer) / basis.length, fewest), most))


def _groups_for(spec: ModelSpec, fit: Fit, basis: Basis, records: Records, parts: Array) -> int:
    """Where noise is far too small to matter, a step needs only some of the records."""
    if records.size <= LARGE_BATCH or spec.settings.learning.steps:
        return 1
    noise = logit_noise(spec, fit, basis, records, parts)
    return max(count for count in GROUPS if count == 1 or count * noise < NEGLIGIBLE_NOISE)


def _sample(records: Records, part: float) -> Records:
    """`part` would outweigh the noise. With less noise than usual, chance needs more records."""
    return records.sample(round(records.size * part * max(1, USUAL_NOISE / records.noise)))


def _start(old: Fit, basis: Basis, parts: Array) -> Fit:
    """The steps begin part of the way back to the base rate, so that noise does not pile up.

    A weight that no record holds back then has as much noise after the blend as it had before.
    """
    encoding = old.encoding
    kept = 1 - (1 - np.sqrt((1 - (parts * heat_of(parts)) ** 2).clip(0))) / parts
    is_stepped = basis.gains != 0
    is_stepped[encoding.pair_terms] = True
    for places, _ in basis.mixings:
        is_stepped[places] = True
    kept = np.where(is_stepped, kept, 1.0)
    weights = old.weights * kept
    if encoding.intercept:
        level = kept[-1] * old.level + (1 - kept[-1]) * old.base_logits
        weights[:, -1] = level - weights @ old.means
    return replace(old, weights=weights, response=old.responses * kept)
