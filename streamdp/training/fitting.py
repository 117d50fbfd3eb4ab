"""The method: what is done with one batch of records, from its survey to its calibration."""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamdp.privacy.matrix import Array
from streamdp.schema.basis import Basis
from streamdp.schema.fields.base import SparseField
from streamdp.schema.fit import Fit
from streamdp.schema.messages import Result
from streamdp.schema.queries import Influence, Records, Scored
from streamdp.schema.spec import ModelSpec
from streamdp.training import interactions
from streamdp.training.carry import blended, weight_of
from streamdp.training.descent import Descent, descend
from streamdp.training.discovery.survey import SAMPLE, survey
from streamdp.training.knobs import K
from streamdp.training.shares import share_for
from streamdp.training.sizes import precision_of, rarer_share
from streamdp.training.whitening import first_basis, whitened

WANDER = 0.22


class Learned(NamedTuple):
    result: Result
    model: Fit  # with the result blended in
    scored: Scored  # by that model, once `shift` is added
    shift: Array | None


def learn(
    spec: ModelSpec, old: Fit, records: Records, memory: float, drift: float = 0.0
) -> Learned:
    """`memory` bounds the precision of `old`. `drift` is a variance of its level, in log-odds."""
    old = survey(spec, old, records)
    precision = precision_of(old, records)
    if (
        not precision
        or not first_basis(old).gains[: old.encoding.size - old.encoding.intercept].any()
    ):
        return Learned(
            Result(replace(old, precision=0.0), memory),
            old,
            records.scored(old.encoding, old.weights),
            None,
        )
    sample = records.sample(spec.slots_for(SAMPLE))
    old, candidates = interactions.code_candidates(spec, old, sample)
    old, basis = whitened(old, sample)

    part = weight_of(precision, old, memory)
    heat = min(part ** -K.get("hp", 0.5), K.get("heat", 2.5))
    kept = 1 - (1 - math.sqrt(max(0, 1 - (part * heat) ** 2))) / part
    rarer = rarer_share(old) * records.size / records.noise
    wander = K.get("wa", WANDER) * (4.5 / basis.length) ** K.get("wl", 0) * heat * (K.get("mw", 2) if spec.rows > 1 else 1)
    steps = spec.settings.learning.steps or int(
        np.clip(K.get("sr", 2) * math.sqrt(rarer), K.get("smin", 8), K.get("smax", 32))
    )
    K['part'] = part
    seeks_pairs = rarer > K.get("pr", 500) and spec.settings.features is None or rarer > 500
    fit = _start(old, basis, max(kept, K.get("kmin", 0)), with_pairs=seeks_pairs)

    level_share = share_for(records, 2, rarer_share(old) / 100, 0.03 + 0.1 * min(1, drift * 4))
    share = records.left - level_share
    two = None
    if steps > 3 and (K.get('ard') or seeks_pairs or (candidates and rarer > K.get("cr", 100))):
        first = descend(
            spec,
            fit,
            basis,
            records,
            K.get("f1", 0.25) * share,
            steps // 3,
            wander * K.get("w1", 0.7),
        )
        before, factors = fit.encoding, _factors(fit, basis, first, part)
        if K.get('js1'):
            first = _shrunk(fit, basis, first, part, None)
        fit, steps = _moved(fit, basis, first), steps - steps // 3
        scored, products = records.scored(fit.encoding, fit.weights), []
        if seeks_pairs:
            products = interactions.find_products(
                fit, basis, first.move, scored, K.get("ps", 0.1) * share
            )
        if candidates:
            fit = interactions.with_codes(spec, fit, scored, candidates, K.get("cds", 0.05) * share)
        fit = interactions.with_products(fit, products)
        fit, basis = whitened(fit, None)
        basis = interactions.basis_with_products(fit, basis, products)
        if K.get('ard'):
            fs = np.append(np.maximum(factors, K.get('af', .15)) ** K['ard'], 1)[fit.encoding.sources_in(before)]
            basis = basis._replace(gains=basis.gains * fs, variances=basis.variances * fs**2)
            wander *= K.get('w2', 1)
    last = descend(spec, fit, basis, records, records.left - level_share, steps, wander)
    if K.get('js'):
        last = _shrunk(fit, basis, last, part, two)
    fit = replace(_moved(fit, basis, last), precision=precision)

    model = blended(old, fit, memory)
    scored = records.scored(model.encoding, model.weights, _influence(fit, basis, last, part))
    shift = None
    if fit.encoding.intercept:
        # Averaging steps and batches moves a rare class's mean probability. This moves it back.
        errors = scored.misfit(level_share)
        curvature = last.curvature / max(1, spec.rows / 2)
        doubt = (K.get("cal", 0.3) * part) ** 2 + drift
        shift = (
            errors.values[:, 0] * curvature * doubt / (curvature**2 * doubt + errors.std**2)
        ).clip(-2, 2)
        weights = fit.weights.copy()
        weights[:, -1] += shift / part
        fit = replace(fit, weights=weights)
    return Learned(Result(fit, memory), blended(old, fit, memory), scored, shift)


def _start(old: Fit, basis: Basis, kept: float, *, with_pairs: bool) -> Fit:
    encoding, shares = old.encoding, old.notes.class_shares
    assert shares is not None
    factors = np.where(basis.gains != 0, kept, 1.0)
    for places, _ in basis.mixings:
        factors[places] = kept
    factors[encoding.pair_terms] = kept if with_pairs else 1.0
    weights = old.weights * factors
    if encoding.intercept:
        prior = (
            np.log(shares[1:] / shares[0]) if len(shares) == 2 else np.log(shares / shares.mean())
        )
        level = old.weights @ old.means + old.weights[:, -1]
        weights[:, -1] = kept * level + (1 - kept) * prior - weights @ old.means
    return replace(old, weights=weights, noise=0 * old.noise)


def _moved(fit: Fit, basis: Basis, descent: Descent) -> Fit:
    weights = descent.kept * fit.weights + basis.plain(descent.move)
    noise = np.sqrt(basis.unmixed(descent.variances[None], power=2)[0])
    return replace(fit, weights=weights, noise=noise)


def _influence(fit: Fit, basis: Basis, descent: Descent, part: float) -> Influence:
    buckets, is_dense = np.zeros(fit.encoding.size), np.ones(fit.encoding.size, np.bool_)
    for *_, terms in fit.encoding.sections(SparseField):
        is_dense[terms] = False
    buckets = part * descent.influence * basis.gains**2 * ~is_dense
    return Influence(part * float(descent.influence @ (basis.variances * is_dense)), buckets)


def _factors(fit, basis, descent, part):
    enc = fit.encoding
    groups = [enc.terms_of(f) for f in enc.fields if not isinstance(f, SparseField)]
    groups = [g[k] for g in groups if len(g) for k in ((slice(0, 1), slice(1, None)) if len(g) == 5 else (slice(None),))]
    groups += enc.value_sets
    factor = np.ones(enc.size)
    sq = (descent.move**2).mean(axis=0) / (descent.variances + 1e-30)
    for g in groups:
        w = basis.variances[g] * descent.variances[g]
        if w.sum() <= 0:
            continue
        dof = w.sum() ** 2 / (w @ w) * len(descent.move)
        ratio = w @ sq[g] / w.sum()
        nu = K.get("js") or 2
        ratio = (dof * ratio + nu * K.get("jp", 2.5)) / (dof + nu)
        factor[g] = max(K.get("jf", 0.15), 1 - part / ratio) / max(1e-9, 1)
    factor = np.minimum(1, factor * K.get("jb", 1.2))
    factor[-1] = 1
    return factor

def _shrunk(fit, basis, descent, part, two):
    factor = _factors(fit, basis, descent, part)
    return descent._replace(move=descent.move * factor, variances=descent.variances * factor**2, influence=descent.influence * factor)
