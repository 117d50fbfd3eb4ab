"""Lets a learner go on under other fields or a stricter budget. It is all post-processing."""

import logging
import math

import numpy as np
from msgspec.structs import replace

from streamdp.errors import SettingsError
from streamdp.limits import MAX_FIELDS, MAX_WEIGHTS
from streamdp.lineage.kept_fields import CHANGED_PRECISION, sharing_buckets, with_settings
from streamdp.schema.changes import Change, untried
from streamdp.schema.fields.base import DenseField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fit import Fit, typical_terms
from streamdp.schema.spec import ModelSpec
from streamdp.training import sizes
from streamdp.training.learner import Learner

log = logging.getLogger(__name__)

LEAST_USABLE = 0.01  # of the slots. With fewer, the shares of the classes are noise


def go_on(learner: Learner, before: ModelSpec, periods: int) -> None:
    """`before` has the settings until now, under which so many periods have begun."""
    spec, state, old = learner.spec, learner.state, learner.state.fit
    iterate, was_declared = state.iterate, before.settings.features or before.settings.fields
    rows = [old.weights, *((iterate.weights, iterate.velocity) if iterate else ())]
    stacked, dropped = with_settings(spec, replace(old, weights=np.vstack(rows)), was_declared)
    rows = np.split(stacked.weights, len(rows))
    carried = replace(stacked, weights=rows[0])
    if carried.weights.size > MAX_WEIGHTS or len(carried.encoding.names) > MAX_FIELDS:
        raise SettingsError(
            f"with these fields the model would pass {MAX_FIELDS:,} fields or {MAX_WEIGHTS:,} "
            "weights: ignore some others"
        )
    state.fit = _after_loss(old, carried) if dropped else carried
    if state.fit.encoding.size == state.fit.encoding.intercept:  # discovery begins again
        state.fit = replace(state.fit, precision=0.0)
    if iterate:
        shift = state.fit.weights - carried.weights
        state.iterate = replace(iterate, weights=rows[1] + shift, velocity=rows[2])
    measured = {name for window in state.windows for name in window.fields}
    if any(name in measured or _has_effect(old, name) for name in dropped):
        state.windows = state.scores = ()
        log.info("the quality figures were of the former model, so they begin anew")
    if state.batch_size:
        noisier = spec.plan.noise_multiplier / before.plan.noise_multiplier
        state.batch_size = math.ceil(state.batch_size * noisier)
        if carried.encoding != old.encoding:  # so that a live stream soon makes up for it
            state.batch_size = min(state.batch_size, sizes.stretch(spec))
    budget = before.plan.epsilon, before.plan.delta, dict(before.plan.topic_epsilon)
    change = Change(state.records, *budget, periods, tuple(dropped))
    # Changes with no record between them are one, so a budget that none had leaves no trace.
    joined = [*untried(state.changes, state.records, periods), change]
    lost = tuple(dict.fromkeys(name for each in joined for name in each.dropped))
    earlier = (each for each in state.changes if each not in joined)
    state.changes = *earlier, replace(joined[0], dropped=lost)
    state.step += 1
    state.stage += 1
    _tell(learner, before, old, dropped)


def _has_effect(fit: Fit, name: str) -> bool:
    heard = (f for f in fit.encoding.named[name] if not getattr(f, "muted", False))
    return any(fit.weights[:, fit.encoding.terms_of(field)].any() for field in heard)


def _after_loss(old: Fit, new: Fit) -> Fit:
    """The model that has lost some fields, with the mean probability that it had.

    The more the logits vary, the further their mean lies from the base rate's logit: by a factor
    of about √(1 + πσ²/8) (MacKay, 1992). The other weights were fitted beside the lost ones, so
    the more those told, the less these count against new records.
    """
    had, has = _logit_variance(old), _logit_variance(new)
    if has >= had:
        return new
    weights = new.weights.copy()
    is_known = new.notes.class_shares is not None and new.usable_share > LEAST_USABLE
    if is_known and new.encoding.intercept:
        before, after = (math.sqrt(1 + math.pi * each / 8) - 1 for each in (had, has))
        weights[:, -1] += (new.base_logits - new.level) * (1 - after / max(before, 1e-12))
    precision = new.precision / (1 + new.precision * (had - has) / CHANGED_PRECISION)
    return replace(new, weights=weights, precision=precision)


def _logit_variance(fit: Fit) -> float:
    """Among the records, roughly: as if the fields were independent, and had no pairs."""
    encoding, total = fit.encoding, np.zeros(len(fit.weights))
    for terms in encoding.value_sets:
        weights, shares = fit.weights[:, terms], fit.means[terms]
        total += weights**2 @ shares - (weights @ shares) ** 2 / max(1, shares.sum())
    for field in encoding.of(DenseField):
        weights, values = fit.weights[:, encoding.terms_of(field)], fit.percentiles.get(field.name)
        if values is not None and isinstance(field, NumberField):
            total += (weights @ typical_terms(field, values)).var(axis=1)
        else:
            variance = np.var(values) if field.unscaled and values is not None else field.variance
            total += (weights**2).sum(axis=1) * variance
    return float(total.clip(0).mean())


def _tell(learner: Learner, before: ModelSpec, old: Fit, dropped: list[str]) -> None:
    names, plan = learner.encoding.named, learner.plan
    for text, subjects in {
        "no longer in the model": [name for name in dropped if name not in names],
        "learned anew from here on": [name for name in dropped if name in names],
        "added to the model": [name for name in names if name not in old.encoding.named],
    }.items():
        if subjects:
            log.info("%s: %s", text, ", ".join(map(repr, subjects)))
    still_ignores = learner.spec.layout_for(learner.encoding).ignores
    if freed := [name for name in before.settings.input.ignore if not still_ignores(name)]:
        log.warning("no longer ignored: %s", ", ".join(map(repr, freed)))
    shared = [field.name for field in sharing_buckets(old.encoding)]
    is_guessed = not old.means.any() or (len(shared) > 1 and not {*shared}.isdisjoint(dropped))
    if is_guessed and any(_has_effect(old, name) for name in dropped):
        log.warning(
            "the average effect of what was taken out is not known well, so probabilities may be "
            "too high or too low until the model has learned from more records"
        )
    if (plan.epsilon, plan.delta) != (plan.stated.epsilon, plan.stated.delta):
        log.info(
            "records get ε = %g, δ = %g from here on. The model still states ε = %g, δ = %g, "
            "which its first records had",
            *(plan.epsilon, plan.delta, plan.stated.epsilon, plan.stated.delta),
        )
