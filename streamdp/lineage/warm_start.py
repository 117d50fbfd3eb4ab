"""Begins a learner from a published model, which is post-processing if its records are new."""

import uuid

import numpy as np
from msgspec.structs import replace

from streamdp.errors import PrivacyError, SettingsError
from streamdp.limits import MAX_WEIGHTS
from streamdp.lineage.kept_fields import CHANGED_PRECISION, with_settings
from streamdp.lineage.release_1 import old_fit
from streamdp.privacy.matrix import Array
from streamdp.schema.document import Document, Guarantee
from streamdp.schema.encoding import Encoding
from streamdp.schema.fit import Fit
from streamdp.schema.spec import ModelSpec
from streamdp.training.learner import Learner
from streamdp.training.state import LearnerState, state_of
from streamdp.values.scalars import match_key


def warm_state(spec: ModelSpec, old: Document) -> LearnerState:
    """Fields that the settings leave as they were keep their weights. The others start blank."""
    if reason := _weaker_guarantee(spec, old.privacy):
        raise PrivacyError(
            f"cannot warm-start from this model: {reason}. The new model would carry what the old "
            "one tells of its records, and so would not keep the guarantee that it states"
        )
    fit = replace(_fit_of(old), weights=_for_classes(old, spec.classes))
    if old.classes != spec.classes:
        fit = replace(fit, notes=replace(fit.notes, class_shares=None))
    fit, dropped = with_settings(spec, fit)
    if len(dropped) == len(old.encoder.names):
        raise SettingsError("cannot warm-start: these settings keep none of that model's fields")
    fit = _with_intercept(fit, spec.settings.learning.intercept)
    if fit.weights.size > MAX_WEIGHTS:
        raise SettingsError(f"cannot warm-start: the model would pass {MAX_WEIGHTS:,} weights")
    classes = set(map(match_key, old.classes)), set(map(match_key, spec.classes))
    label = spec.settings.input.label
    has_same_label = (old.settings or {}).get("input", {}).get("label", label) == label
    if fit.encoding.terms != old.terms or classes[0] != classes[1] or not has_same_label:
        fit = replace(fit, precision=min(fit.precision, CHANGED_PRECISION))
    learner = Learner(spec, LearnerState(uuid.uuid4().hex, fit, origin=old.id))
    learner.resume()
    return learner.state


def _fit_of(old: Document) -> Fit:
    fit = state_of(old).fit
    if old.spread is not None and old.spread.means is not None:
        return fit
    # Releases 1.0 and 1.1 noted no precision. It follows from the records and their noise.
    return old_fit(fit, round(old.records * min(1, old.privacy.epsilon) * old.weights.any()))


def _with_intercept(fit: Fit, intercept: bool) -> Fit:
    """Means are measured only beside an intercept, so either change leaves none."""
    old = fit.encoding
    if intercept == old.intercept:
        return fit
    encoding = Encoding(old.fields, intercept, old.pairs, old.reading)
    weights = np.pad(fit.weights, ((0, 0), (0, 1)))[:, : encoding.size]
    noise, means = np.append(fit.noise, 0)[: encoding.size], np.zeros(encoding.size)
    seniority = None if fit.seniority is None else np.append(fit.seniority, 1)[: encoding.size]
    return Fit(
        encoding, weights, noise, means, fit.percentiles, fit.notes, fit.precision, None, seniority
    )


def _weaker_guarantee(spec: ModelSpec, old: Guarantee) -> str | None:
    plan = spec.plan
    epsilon = min([plan.epsilon, *plan.topic_epsilon.values()])
    if not old.private:
        return "it was made with a seed, so it is not private"
    if old.unit == "person":
        return "it protects people, who may appear in the new records too"
    if plan.max_per_person is not None:
        return "it protects each record, and not each person"
    if spec.local and not old.local:
        return "its noise was not added by the records' owners"
    if old.epsilon > epsilon or old.delta > plan.delta:
        return (
            f"its budget (ε = {old.epsilon:g}, δ = {old.delta:g}) is looser than "
            f"ε = {epsilon:g}, δ = {plan.delta:g}"
        )
    return None


def _for_classes(old: Document, classes: tuple[str, ...]) -> Array:
    """A new class starts as the mean of the others."""
    rows = np.vstack([0 * old.weights, old.weights]) if len(old.classes) == 2 else old.weights
    known = dict(zip(map(match_key, old.classes), rows, strict=True))
    shared = [known[key] for key in map(match_key, classes) if key in known]
    if len(shared) < 2:
        raise SettingsError(
            f"cannot warm-start: that model's classes are {', '.join(old.classes)}, and at least "
            "two of them must be among --classes"
        )
    mean = np.mean(shared, axis=0)
    weights: Array = np.array([known.get(key, mean) for key in map(match_key, classes)])
    return weights[1:] - weights[:1] if len(classes) == 2 else weights - weights.mean(axis=0)
