"""Settles the kinds of the fields in doubt, on a stretch of records that can be read again."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import numpy as np
from msgspec.structs import replace

from streamdp.limits import MAX_WEIGHTS
from streamdp.schema import codes
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.embedded import JsonField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.presence import PresenceField
from streamdp.schema.fields.times import CycleField, TimeField, TrendField
from streamdp.schema.fit import Fit
from streamdp.schema.queries import Held, Records
from streamdp.schema.shapes import NUMBER_BIN, ONE_BIN, ZERO_BIN, Shape, ShapeProbe
from streamdp.schema.spec import MOST_OWN_WEIGHTS, ModelSpec
from streamdp.training.carry import with_fields
from streamdp.training.discovery.names import reading_of
from streamdp.training.discovery.profile import AMOUNTS, TEXT_REPEATS, Kind, Profile, repeats_of
from streamdp.training.shares import share_for_counts, tails

# In standard deviations. A kind is for good, and every bin of every field gives noise a chance.
SURE_SHAPE, SURE_KIND, CLEAR_KIND = 3.8, 6.0, 15.0
ACCOUNTED_FOR = 0.8  # of the slots: what noise hides of the rest is too little to change a kind
# Where 1,234 has three decimals, a tenth as many values have two, and so show the mark.
TELLING_COMMAS = 0.025
SURELY_TEXT = 0.05  # repeats, with all their doubt
LAST_FEW = 0.25  # of the fields. Their counts alone have half the noise
MOSTLY_ONE = 0.75  # of the values. The others are then too few to be worth the wait
CODE_BREADTH = 4  # a code's buckets, as a multiple of a category's
OFTEN_ABSENT, MOSTLY_ABSENT = 0.1, 0.85  # shares of the records
_NUMBERS = [NUMBER_BIN, ZERO_BIN, ONE_BIN]
_AMOUNTS = *AMOUNTS, Shape.GROUPED, Shape.POINT_GROUPED


def find_kinds(spec: ModelSpec, fit: Fit, held: Held) -> tuple[Fit, dict[str, Profile]]:
    """It looks again at once at commas that have come into doubt, and at a last few fields.

    The profiles are those of the fields that it has settled.
    """
    before = fit.notes.doubts
    fit, first = _settle(spec, fit, held, list(before))
    doubts = fit.notes.doubts
    if commas := [name for name in doubts if doubts[name] == "decimal" != before[name]]:
        held.read_by(reading_of(fit))
    names = list(doubts) if len(doubts) <= LAST_FEW * len(before) else commas
    fit, second = _settle(spec, fit, held, names) if names else (fit, {})
    return fit, first | second


def _settle(
    spec: ModelSpec, fit: Fit, held: Held, names: Sequence[str]
) -> tuple[Fit, dict[str, Profile]]:
    records, doubts = held.records(held.stretch_start), dict(fit.notes.doubts)
    # Many fields get a share that shows the common ones, and a few a share that shows rare ones.
    share = max(share_for_counts(records, len(names), *a) for a in ((0.015, 0.08), (0.003, 0.03)))
    profiles = profiles_of(records, [ShapeProbe(n, doubts[n] == "decimal") for n in names], share)
    phrases = {name: profile for name, profile in profiles.items() if profile.has_phrases}
    kinds: dict[str, Kind | None] = {name: profile.kind for name, profile in profiles.items()}
    for _ in range(2):  # fewer fields are left for the second look, so it has less noise
        kinds |= _text_or_category(fit.encoding, records, phrases)
        phrases = {name: profile for name, profile in phrases.items() if kinds[name] is None}

    settled: dict[str, list[Field]] = {}
    for name, kind in kinds.items():
        profile, own = profiles[name], fit.encoding.named[name]
        if kind is None:
            continue
        # Earlier records cannot be read again, and those of a rare category are too few to lose.
        is_kept = bool(held.stretch_start or fit.precision) and profile.absent_share > MOSTLY_ABSENT
        mark = _decimal_mark(profile) if doubts[name] == "decimal" else None
        if kind == "datetime" and profile.is_order_open:
            doubts[name] = "date_order"
        elif kind in ("number", "mixed") and profile.total(Shape.GROUPED) and not mark:
            doubts[name] = "decimal"
        else:
            del doubts[name]
            settled[name] = _fields(spec, own, kind, profile, mark, keeps_text=is_kept)
            if profile.absent_share > OFTEN_ABSENT and not settled[name][0].holds_json:
                settled[name].append(PresenceField(name))
    profiles = {name: profiles[name] for name in settled}
    amounts = [name for name, each in profiles.items() if each.total(*_AMOUNTS)]
    notes = replace(fit.notes, doubts=doubts, amounts=tuple(sorted({*fit.notes.amounts, *amounts})))
    fit, before = with_kinds(spec, replace(fit, notes=notes), settled), fit.encoding.fields
    padded = [f for f in fit.encoding.fields if kinds.get(f.name) == "code" and f not in before]
    return with_wider_buckets(spec, fit, {field.name for field in padded}), profiles


def profiles_of(records: Records, probes: Sequence[ShapeProbe], share: float) -> dict[str, Profile]:
    """Of the fields whose counts are clear enough to go by."""
    noisy = records.shapes(probes, share)
    std, found = noisy.std * tails(records), {}
    for probe, counts in zip(probes, noisy.values, strict=True):
        sure = counts > SURE_SHAPE * std
        profile = Profile(counts * sure, std)
        # Beside zeros, other numbers need not be sure to fill the rest, and the other way round.
        sure[_NUMBERS] = sure[_NUMBERS].any()
        is_whole = counts @ sure > ACCOUNTED_FOR * records.size
        if profile.evidence > SURE_KIND * std and (is_whole or profile.present > CLEAR_KIND * std):
            found[probe.name] = profile
    return found


def _text_or_category(
    encoding: Encoding, records: Records, profiles: Mapping[str, Profile]
) -> dict[str, Kind | None]:
    """Phrases that repeat are a category. None, if the counts cannot tell."""
    if not profiles:
        return {}
    fields = [next(f for f in encoding.named[n] if isinstance(f, HashedField)) for n in profiles]
    noisy = records.remainders(fields, share_for_counts(records, len(fields), 0.008, 0.04))
    kinds: dict[str, Kind | None] = {}
    for (name, profile), counts in zip(profiles.items(), noisy.values, strict=True):
        bins = np.sort(counts[: codes.FRACTION_BIN].reshape(-1, codes.MODULUS).sum(axis=0))
        bins += (profile.present - bins.sum()) / len(bins)  # their own sum is far noisier
        # Free text may have one stock phrase, so the fullest bin is left out.
        repeats, doubt = repeats_of(bins[:-1], noisy.std * 2**0.5)
        if repeats - doubt > TEXT_REPEATS:
            kinds[name] = "category"
        elif repeats + doubt < SURELY_TEXT:
            kinds[name] = "text"
        else:
            kinds[name] = "category" if bins[-1] > MOSTLY_ONE * profile.present else None
    return kinds


def _decimal_mark(profile: Profile) -> Literal[".", ","] | None:
    if profile.total(Shape.DECIMAL_COMMA):
        return ","
    is_clear = profile.std < TELLING_COMMAS * profile.total(Shape.GROUPED)
    return "." if profile.numbers and is_clear else None


def _fields(
    spec: ModelSpec,
    own: Sequence[Field],
    kind: Kind,
    profile: Profile,
    mark: Literal[".", ","] | None,
    *,
    keeps_text: bool,
) -> list[Field]:
    """All the fields of one name. `own` are those that it has now."""
    name = own[0].name
    if kind == "datetime":
        time = TimeField(name, spec.settings.input.date_order or profile.order)
        has_clock = profile.dates[1].any() or not profile.dates[0].any()
        return [time, TrendField(name), *[CycleField(name, "day")] * bool(has_clock)]
    if kind == "json":  # only a vote can find the names inside
        return [JsonField(name)] if spec.plan.finds_names else spec.new_field(name, "tags")
    if kind in ("text", "tags"):
        return spec.new_field(name, kind)
    # A field that is a category already, as in model format 1, keeps its buckets and its weights.
    hashed = [field for field in own if isinstance(field, HashedField) and not field.muted]
    known: list[Field] = [field for field in hashed if not field.text_only]
    if keeps_text and kind in ("category", "mixed"):
        known = known or [*hashed]
    category = known or spec.new_field(name, "category")
    if kind in ("category", "code"):
        return category
    number = next((field for field in own if isinstance(field, NumberField)), NumberField(name))
    number = replace(number, decimal=mark or number.decimal)
    return [number, *(category if kind == "mixed" else known)]


def with_kinds(spec: ModelSpec, fit: Fit, settled: Mapping[str, list[Field]]) -> Fit:
    """A field that stays keeps its weights. One that the limit has no room for is a category."""
    named = fit.encoding.named

    def stays(field: Field) -> bool:
        read = named[field.name][0] if field.derived else field
        return field.name not in settled or read in settled[field.name]

    fit = with_fields(fit, filter(stays, fit.encoding.fields))
    encoding, added = fit.encoding, list[Field]()
    room = max(0, MAX_WEIGHTS // spec.rows - encoding.size - spec.buckets)
    for name, fields in settled.items():
        new = [field for field in fields if field not in encoding.named.get(name, ())]
        terms = sum(len(f.term_names([f])) for f in new if type(f) is not HashedField)
        if terms <= room:
            added += new
            room -= terms
        elif name not in encoding.named:
            added += spec.new_field(name, "category")
    beside = Encoding([*encoding.fields, *added])
    return with_fields(fit, [*encoding.fields, *spec.with_own_buckets(added, beside)])


def with_wider_buckets(spec: ModelSpec, fit: Fit, new_codes: Collection[str]) -> Fit:
    """Codes are often many, so fewer of them share a bucket if there is room for more."""
    encoding, own = fit.encoding, fit.encoding.of(CategoryField)
    taken, buckets = sum(field.buckets for field in own), CODE_BREADTH * spec.buckets
    room = min(MOST_OWN_WEIGHTS // spec.rows - taken, MAX_WEIGHTS // spec.rows - encoding.size)
    chosen = [field for field in own if field.name in new_codes][: max(0, room) // buckets]
    wider: dict[Field, Field] = {field: replace(field, buckets=buckets) for field in chosen}
    return with_fields(fit, [wider.get(f, f) for f in encoding.fields]) if wider else fit
