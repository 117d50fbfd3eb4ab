"""Begins a learner from a published model, which is post-processing if its records are new."""

import uuid

import numpy as np
from msgspec.structs import asdict, replace

from streamdp.errors import PrivacyError, SettingsError
from streamdp.limits import MAX_WEIGHTS
from streamdp.lineage.release_1 import old_fit
from streamdp.privacy.matrix import Array
from streamdp.schema.document import Document, Guarantee
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.times import TimeField
from streamdp.schema.fields.words import TagsField
from streamdp.schema.fit import Fit, Notes
from streamdp.schema.spec import USUAL_NOISE, ModelSpec
from streamdp.training.carry import with_fields
from streamdp.training.learner import Learner
from streamdp.training.state import LearnerState, state_of
from streamdp.values.scalars import match_key

# With other terms or classes, the old weights are only near the best ones. They count for at most
# so many records at the usual noise, so that a few batches outweigh them.
CHANGED_WORTH = 4000


def warm_state(spec: ModelSpec, old: Document) -> LearnerState:
    """Fields that the settings leave as they were keep their weights. The others start blank."""
    if reason := _weaker_guarantee(spec, old.privacy):
        raise PrivacyError(
            f"cannot warm-start from this model: {reason}. The new model would carry what the old "
            "one tells of its records, and so would not keep the guarantee that it states"
        )
    old.check_spread()
    kept, added = _fields(spec, old.encoder)
    if not kept:
        raise SettingsError("cannot warm-start: these settings keep none of that model's fields")
    before = _fit_of(old)
    fit = with_fields(
        replace(before, weights=_for_classes(old, spec.classes)), kept, () if spec.local else None
    )
    fit = replace(fit, notes=_notes_on(fit, spec, old))
    fit = with_fields(fit, [*kept, *spec.with_own_buckets(added, fit.encoding)])
    fit = _with_intercept(fit, spec.settings.learning.intercept)
    if fit.weights.size > MAX_WEIGHTS:
        raise SettingsError(f"cannot warm-start: the model would pass {MAX_WEIGHTS:,} weights")
    classes = set(map(match_key, old.classes)), set(map(match_key, spec.classes))
    if fit.encoding.terms != old.terms or classes[0] != classes[1]:
        fit = replace(fit, precision=min(fit.precision, (CHANGED_WORTH / USUAL_NOISE) ** 2))
    learner = Learner(spec, LearnerState(uuid.uuid4().hex, fit, origin=old.id))
    learner.resume()
    return learner.state


def _fit_of(old: Document) -> Fit:
    fit = state_of(old).fit
    if old.spread is not None and old.spread.means is not None:
        return fit
    # Releases 1.0 and 1.1 noted no precision. It follows from the records and their noise.
    return old_fit(fit, round(old.records * min(1, old.privacy.epsilon) * old.weights.any()))


def _notes_on(fit: Fit, spec: ModelSpec, old: Document) -> Notes:
    """What was noted of the fields that stay. A declared one is in no doubt of its kind."""
    notes, names, key = fit.notes, fit.encoding.named, spec.layout_for(old.encoder).key
    declared = set(map(key, (*spec.declared.names, *spec.overrides.names)))
    by_name = {
        note: {name: each for name, each in found.items() if name in names}
        for note, found in asdict(notes).items()
        if isinstance(found, dict)
    }
    by_name["doubts"] = {
        name: doubt
        for name, doubt in by_name["doubts"].items()
        if doubt != "kind" or key(name) not in declared
    }
    at = [place for place, name in enumerate(notes.correlated) if name in names]
    return replace(
        notes,
        **by_name,
        amounts=tuple(name for name in notes.amounts if name in names),
        correlated=tuple(notes.correlated[place] for place in at),
        correlations=notes.correlations[at][:, at]
        if notes.correlations is not None and at
        else None,
        class_shares=notes.class_shares if old.classes == spec.classes else None,
    )


def _with_intercept(fit: Fit, intercept: bool) -> Fit:
    """Means are measured only beside an intercept, so either change leaves none."""
    old = fit.encoding
    if intercept == old.intercept:
        return fit
    encoding = Encoding(old.fields, intercept, old.pairs, old.reading)
    weights = np.pad(fit.weights, ((0, 0), (0, 1)))[:, : encoding.size]
    noise, means = np.append(fit.noise, 0)[: encoding.size], np.zeros(encoding.size)
    return replace(fit, encoding=encoding, weights=weights, noise=noise, means=means, response=None)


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


def _fields(spec: ModelSpec, old: Encoding) -> tuple[list[Field], list[Field]]:
    """The old model's fields that stay, and the declared ones that are new."""
    layout = spec.layout_for(old)
    closed = spec.settings.features is not None
    declared = (spec.declared if closed else spec.overrides).named
    declared = {layout.key(name): fields for name, fields in declared.items()}
    roles = set(map(layout.key, (layout.label or "", *layout.identifiers)))
    kept: list[Field] = []
    for name, fields in old.named.items():
        key = layout.key(name)
        if layout.ignores(name) or key in roles:
            continue
        if any(type(field) is HashedField and field.buckets != spec.buckets for field in fields):
            continue  # shared buckets are fewer with δ = 0
        if key not in declared:
            kept += [] if closed else fields
        elif alike := _as_declared(fields, declared[key], exactly=spec.local):
            kept += alike
            del declared[key]
    return kept, [field for fields in declared.values() for field in fields]


def _as_declared(old: list[Field], declared: list[Field], *, exactly: bool) -> list[Field]:
    """The old fields of one name if they are of the declared kind, with their scales."""
    first, wanted = old[0], declared[0]
    if old == declared or exactly:
        return old if old == declared else []
    if type(first) is type(wanted) is NumberField:
        assert isinstance(first, NumberField) and isinstance(wanted, NumberField)
        return [] if first.bounded or wanted.bounded else [replace(first, declared=True)]
    if isinstance(wanted, HashedField):
        return old if isinstance(first, HashedField) and not first.muted else []
    same_kind = isinstance(wanted, TimeField | TagsField) and type(wanted) in map(type, old)
    return old if same_kind else []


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
