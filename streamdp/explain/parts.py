"""Gathers the effects of all the fields of one name, or of a pair, into one part of the logit."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamdp.explain.bars import bars_of
from streamdp.explain.curves import curve_of
from streamdp.explain.effects import Bars, Effect, Strength
from streamdp.explain.names import Names, is_unnamed
from streamdp.explain.published import Published
from streamdp.privacy.matrix import Array
from streamdp.schema.fields.base import DenseField, Field, SparseField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.presence import PresenceField
from streamdp.schema.fields.times import CycleField, TrendField
from streamdp.schema.fields.words import LengthField
from streamdp.schema.meanings import meaning

KIND_WORDS = {"raw": "raw number", "numbers": "number", "listed": "category", "times": "time"}
CYCLE_TITLES = {"day": "Time of day (UTC)", "week": "Weekday", "year": "Season"}
ITEM_TITLES = {"text": "By word", "units": "By unit"}
KIND_NOTES = {
    "code": "A code gets both factors: the one as a number, and the one by its value.",
    "number or text": "A number gets its factor from the curve, and text by its value.",
}
MISSING = "a missing value"
LEAST_HELD = 0.02


@dataclass(frozen=True)
class Part:
    name: str
    kind: str
    effects: list[Effect]
    level: Array  # what the average record that holds the field gets; one that lacks it gets 0
    note: str = ""
    rivals: int = 1  # how many there were, of which the learner took this one for its effect

    @cached_property
    def size(self) -> float:
        """The root mean square of what it adds to a record's log-odds."""
        return math.sqrt(sum(effect.strength.size for effect in self.effects))

    @property
    def noise(self) -> float:
        """The `size` that noise alone would give, before any shrinkage."""
        return math.sqrt(sum(effect.strength.noise for effect in self.effects))

    @property
    def tests(self) -> int:
        """How many effects had the chance to stand out for it."""
        return self.rivals * len(self.effects)

    @cached_property
    def stands_out(self) -> bool:
        return any(effect.stands_out(self.tests) for effect in self.effects)


def field_parts(model: Published, names: Names) -> list[Part]:
    """Return a part for each field. Without --values, fields that share buckets form one part."""
    encoding = model.encoding
    named = [own for own in encoding.named.values() if not all(f.holds_json for f in own)]
    sharing = [f for f in encoding.fields if type(f) is HashedField and is_unnamed(f)]
    if len(sharing) < 2:
        return [_part(model, names, fields, set()) for fields in named]
    if names.records:
        return [_part(model, names, fields, set(sharing)) for fields in named]
    apart = [[field for field in own if field not in sharing] for own in named]
    parts = [_part(model, names, fields, set()) for fields in apart if fields]
    return [*parts, _shared_part(model, sharing)]


def _shared_part(model: Published, fields: list[HashedField]) -> Part:
    shares = model.shares[model.encoding.terms_of(fields[0])]
    # Each record falls in one bucket for each field.
    count = max(1.0, sum(not field.text_only for field in fields))
    bars = bars_of(model, fields[0], {}, shares, count)
    bars = replace(bars, shares=shares, strength=bars.strength.times(count))
    listed = ", ".join(field.name for field in fields)
    note = f"These fields share their buckets, and only --values can tell them apart: {listed}."
    return Part("(shared buckets)", "categories", [bars], count * bars.level, note)


def _part(model: Published, names: Names, fields: list[Field], counted: set[Field]) -> Part:
    """Build one name's part. The shares of `counted` fields are counted in the --values records."""
    presence = next((field for field in fields if isinstance(field, PresenceField)), None)
    held = 1.0
    if presence:
        (term,) = model.encoding.terms_of(presence)
        held = float(np.clip(model.means[term] or 0.5, LEAST_HELD, 1 - LEAST_HELD))
    effects: dict[Field, Effect] = {}
    for field in fields:
        if isinstance(field, DenseField) and field is not presence:
            effects[field] = curve_of(model, field, held)
        elif isinstance(field, SparseField) and _has_terms(model, field):
            buckets, shares = names.buckets(field), model.shares[model.encoding.terms_of(field)]
            if field in counted:
                shares = np.zeros(len(shares))
                shares[list(buckets)] = [each.total / names.records for each in buckets.values()]
            effects[field] = bars_of(model, field, buckets, shares, held)
    level, variance = _common_level(effects, len(model.weights))
    found = [
        replace(
            effect,
            title=_title(field) * (len(effects) > 1 or field.derived),
            strength=effect.strength.times(held),
        )
        for field, effect in effects.items()
    ]
    if presence:
        level, variance = level + model.weights[:, term], variance + model.variances[term]
        found.append(_absence(level, variance, model.lags[term], 1 - held))
    return Part(fields[0].name, _kind(fields), found, level, _note(fields, counted))


def _has_terms(model: Published, field: SparseField) -> bool:
    muted = isinstance(field, HashedField) and field.muted
    return not muted and len(model.encoding.terms_of(field)) > 0


def _common_level(effects: dict[Field, Effect], rows: int) -> tuple[Array, float]:
    """Return the combined level of the effects, and its variance.

    A field of unsettled kind takes a value as a number or as text, and never as both. So those two
    effects are changed in place, to be measured from one level.
    """
    text = next((f for f in effects if isinstance(f, HashedField) and f.text_only), None)
    number = next((f for f in effects if type(f) is NumberField), None)
    shares = dict.fromkeys(effects, 1.0)
    if text and number:
        shares[text] = min(1.0, float(effects[text].shares.sum()))
        shares[number] = 1 - shares[text]
        mean = shares[text] * effects[text].level + shares[number] * effects[number].level
        for field in text, number:
            effect = effects[field]
            values = effect.values + (effect.level - mean)[:, None]
            strength = effect.strength.times(shares[field]) if field is number else effect.strength
            effects[field] = replace(effect, values=values, strength=strength)
    level = sum((shares[f] * effect.level for f, effect in effects.items()), np.zeros(rows))
    return level, sum(shares[f] ** 2 * effect.level_variance for f, effect in effects.items())


def _absence(level: Array, variance: float, lag: float, share: float) -> Bars:
    varying = share * (1 - share)
    size = varying * float((level**2).mean())
    return Bars(
        labels=[MISSING],
        values=-level[:, None],
        noise=np.sqrt([variance]),
        bias=lag * np.abs(level)[:, None],
        shares=np.array([share]),
        is_surveyed=True,
        level=0 * level,
        strength=Strength(size, varying * variance, 1.0),
        comparisons=1,
        usual=np.arange(1),
    )


def _title(field: Field) -> str:
    if isinstance(field, CycleField):
        return CYCLE_TITLES[field.period]
    if isinstance(field, TrendField):
        return "Over time"
    if isinstance(field, LengthField):
        return "By how many it holds"
    if field.many:
        return ITEM_TITLES.get(field.key, "By tag")
    return "By value" if isinstance(field, SparseField) else "As a number"


def _kind(fields: list[Field]) -> str:
    words = [
        ("id, muted" if field.muted else "category")
        if isinstance(field, HashedField)
        else KIND_WORDS.get(field.key, field.key)
        for field in fields
        if not field.derived
    ]
    if words == ["number", "category"]:
        unsettled = any(isinstance(field, HashedField) and field.text_only for field in fields)
        return "number or text" if unsettled else "code"
    return words[0] if words else "presence"


def _note(fields: list[Field], counted: set[Field]) -> str:
    read = [field for field in fields if not field.derived]
    if read and all(isinstance(field, HashedField) and field.muted for field in read):
        return "Its values hardly repeat, as in an id, so the model does not use them."
    if counted.intersection(fields):
        return (
            "Its buckets are shared with other fields, so its shares and its importance were "
            "counted in the records of --values."
        )
    notes = [KIND_NOTES.get(_kind(fields), "")]
    if any(field.model_format > 2 for field in read):
        notes.append(f"It is read as {meaning(read)}.")
    return " ".join(filter(None, notes))
