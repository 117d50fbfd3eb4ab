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
from streamdp.schema.queries import Influence, Records, Scored
from streamdp.schema.spec import ModelSpec
from streamdp.training import interactions
from streamdp.training.carry import blended, parts_of
from streamdp.training.descent import Descent, descend
from streamdp.training.discovery.survey import SAMPLE, part_of, survey, with_classes
from streamdp.training.knobs import K
from streamdp.training.shares import share_for
from streamdp.training.sizes import STRETCH, precision_of
from streamdp.training.whitening import basis_of, with_correlations

FEWEST_STEPS, MOST_STEPS = 8, 32
# Records outside the commonest class, in units of the noise, with which to look for new terms.
CODE_RECORDS, PAIR_RECORDS = 150, 500
FIRST_PART, PAIRS_PART, CODES_PART = 0.25, 0.1, 0.05  # of what the survey has left
SURVEYED_PART = 0.3
MOST_HEAT = 2.5
LEVEL_ERROR = 0.3  # in log-odds, that the steps and the blend may leave in the intercept


class Learned(NamedTuple):
    result: Result
    model: Fit  # with the result blended in
    scored: Scored  # by that model, once `shift` is added
    shift: Array | None = None
    optimism: float = 0.0  # see `Window.optimism`


def learn(spec: ModelSpec, old: Fit, records: Records, memory: float, drift: float = 0) -> Learned:
    """`memory` bounds the precision of `old`. `drift` is the variance of its level, in log-odds."""
    old = with_classes(old, records)
    # A survey costs a small batch much of its budget, so a mature model has one now and then.
    unsurveyed = old.notes.unsurveyed + part_of(old, records)
    is_new = old.seniority is not None and old.seniority.min() < K.get("sen", 0.3) or any(n not in old.percentiles for n in old.notes.rescalings)
    surveys = unsurveyed >= K.get("us", SURVEYED_PART) or is_new or records.size >= spec.slots_for(STRETCH)
    old = replace(old, notes=replace(old.notes, unsurveyed=0.0 if surveys and old.precision else unsurveyed))
    old = survey(spec, old, records) if surveys else old
    precision, terms = precision_of(old, records), old.encoding.size - old.encoding.intercept
    if not (precision and basis_of(old).gains[:terms].any()):
        nothing = Result(replace(old, precision=0.0), memory)
        return Learned(nothing, old, records.scored(old.encoding, old.weights))
    sample, rarer = records.sample(spec.slots_for(SAMPLE)), old.rarer_share * records.size / records.noise
    telling = rarer / max(1, spec.rows - 1)  # for each row of the weights
    codes: dict[Field, Array] = {}
    if surveys:
        old, codes = interactions.code_candidates(spec, old, sample, telling > CODE_RECORDS)
        old = with_correlations(old, sample)

    def steps_from(fit: Fit, basis: Basis, share: float, steps: int, *, final: bool) -> Descent:
        parts = parts_of(precision, old, memory, fit.encoding)
        heat = _heat(parts) * (1 if final else 0.7)
        return descend(spec, fit, basis, records, share, steps, parts, heat, first, final=final)

    parts = parts_of(precision, old, memory)
    steps = round(min(max(K.get("sr", 2) * math.sqrt(rarer), K.get("smin", FEWEST_STEPS)), K.get("smax", MOST_STEPS)))
    steps = spec.settings.learning.steps or steps
    seeks_pairs = telling > PAIR_RECORDS and steps > 3
    level_share = share_for(records, 2, old.rarer_share / 100, K.get("dsh", 0.15) if drift else 0.025)
    basis, share = basis_of(old), records.left - level_share
    fit = _start(old, basis, parts)
    first: Descent | None = None

    if seeks_pairs or (codes and steps > 3):
        first = steps_from(fit, basis, FIRST_PART * share, steps // 3, final=False)
        fit, steps = first.fit, steps - steps // 3
        scored, products = records.scored(fit.encoding, fit.weights), []
        if seeks_pairs:
            products = interactions.find_products(fit, basis, first.move, scored, PAIRS_PART * share)
        if codes:
            fit = interactions.with_codes(spec, fit, scored, codes, CODES_PART * share)
        fit, basis = interactions.with_products(fit, products)
    last = steps_from(fit, basis, records.left - level_share, steps, final=True)
    fit = replace(last.fit, precision=precision)

    model, parts = blended(old, fit, memory), parts_of(precision, old, memory, fit.encoding)
    scored = records.scored(model.encoding, model.weights, _influence(fit, basis, parts * last.influence))
    if not fit.encoding.intercept:
        return Learned(Result(fit, memory), model, scored, None, last.optimism)

    # Averaging steps and batches moves a rare class's mean probability. This moves it back.
    newest = records
    if drift and K.get("rec"):
        newest = records.part(records.size - max(K["rec"], records.size // K.get("rf", 4)), records.size)
    errors = (newest.scored(model.encoding, model.weights) if drift else scored).misfit(level_share)
    curvature = last.curvature / max(1, spec.rows / 2) * newest.size / records.size
    doubt = LEVEL_ERROR**2 * parts[-1] + drift
    shift = (errors.values[:, 0] * curvature / (curvature**2 + errors.std**2 / doubt)).clip(-2, 2)
    weights = fit.weights.copy()
    weights[:, -1] += shift / parts[-1]
    fit = replace(fit, weights=weights)
    return Learned(Result(fit, memory), blended(old, fit, memory), scored, shift, last.optimism)


def _heat(parts: Array) -> Array:
    """A fit that is averaged with many others may be noisier, and so go further."""
    return np.minimum(parts**-K.get("hp", 0.5), K.get("heat", MOST_HEAT))


def _start(old: Fit, basis: Basis, parts: Array) -> Fit:
    """The steps begin part of the way back to the base rate, so that noise does not pile up.

    A weight that no record holds back then has as much noise after the blend as it had before.
    """
    encoding, shares = old.encoding, old.notes.class_shares
    assert shares is not None
    kept = 1 - (1 - np.sqrt((1 - (parts * _heat(parts)) ** 2).clip(0))) / parts
    kept = np.maximum(kept, K.get("kmin", 0))
    is_stepped = basis.gains != 0
    is_stepped[encoding.pair_terms] = True
    for places, _ in basis.mixings:
        is_stepped[places] = True
    kept = np.where(is_stepped, kept, 1.0)
    weights = old.weights * kept
    if encoding.intercept:
        base = np.log(shares[1:] / shares[0] if len(shares) == 2 else shares / shares.mean())
        weights[:, -1] = kept[-1] * old.level + (1 - kept[-1]) * base - weights @ old.means
    return replace(old, weights=weights, response=old.responses * kept)


def _influence(fit: Fit, basis: Basis, by_column: Array) -> Influence:
    is_bucket = fit.encoding.is_bucket
    dense = float(by_column @ (basis.variances * ~is_bucket))
    return Influence(dense, by_column * basis.gains**2 * is_bucket)
