"""Settles the kinds of the fields in doubt, on a stretch of records that can be read again."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from streamdp.limits import MAX_WEIGHTS
from streamdp.schema import codes
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.times import CycleField, TimeField, TrendField
from streamdp.schema.fit import Doubt, Fit
from streamdp.schema.queries import Held, Records
from streamdp.schema.shapes import Shape, ShapeProbe
from streamdp.schema.spec import ModelSpec
from streamdp.training.carry import with_fields
from streamdp.training.discovery.names import reading_of
from streamdp.training.discovery.profile import NEARLY_ALL, TEXT_REPEATS, Kind, Profile, repeats_of
from streamdp.training.shares import share_for_counts

# In standard deviations. A kind is for good, and every bin of every field gives noise a chance.
SURE_SHAPE, SURE_KIND, CLEAR_KIND = 3.8, 6.0, 15.0
HEAVY_TAILS = 1.7  # Laplace noise needs higher bars than Gaussian noise of the same σ
# Where 1,234 has three decimals, a tenth as many values have two, and so show the mark.
TELLING_COMMAS = 0.025
SURELY_TEXT = 0.05  # repeats, with all their doubt


def find_kinds(spec: ModelSpec, fit: Fit, held: Held) -> Fit:
    """A second look follows at once for numbers whose commas are in doubt."""
    names = list(fit.notes.doubts)
    for _ in range(2):
        if names:
            before, fit = (
                fit.notes.doubts,
                _settle(spec, fit, held.records(held.stretch_start), names),
            )
            held.read_by(reading_of(fit))
            names = [n for n, d in fit.notes.doubts.items() if d == "decimal" != before[n]]
    return fit


def _settle(spec: ModelSpec, fit: Fit, records: Records, names: Sequence[str]) -> Fit:
    doubts = dict(fit.notes.doubts)
    probes = [ShapeProbe(name, doubts[name] == "decimal") for name in names]
    noisy = records.shapes(probes, share_for_counts(records, len(names), 0.015, 0.08))
    std = noisy.std * (HEAVY_TAILS if records.pure else 1)
    profiles = {
        name: profile
        for name, counts in zip(names, noisy.values, strict=True)
        if (profile := Profile(counts * (counts > SURE_SHAPE * std))).present > SURE_KIND * std
        # Unless the counts are clear, what noise hides must be too little to change the kind.
        and (
            profile.present > CLEAR_KIND * std
            or profile.counts.sum() > records.size * NEARLY_ALL**2
        )
    }
    kinds: dict[str, Kind | None] = {name: profile.kind for name, profile in profiles.items()}
    phrases = [n for n, p in profiles.items() if p.has_phrases and p.kind in ("text", "category")]
    kinds |= _text_or_category(fit.encoding, records, {name: profiles[name] for name in phrases})

    settled: dict[str, list[Field]] = {}
    for name, kind in kinds.items():
        profile, own = profiles[name], fit.encoding.named[name]
        if kind and isinstance(found := _fields(spec, own, kind, profile, doubts[name], std), list):
            settled[name] = found
            del doubts[name]
        elif kind:
            doubts[name] = found
    amounts = [n for n in settled if profiles[n].total(Shape.AMOUNT, Shape.GROUPED)]
    notes = replace(fit.notes, doubts=doubts, amounts=tuple(sorted({*fit.notes.amounts, *amounts})))
    return with_kinds(spec, replace(fit, notes=notes), settled)


def _text_or_category(
    encoding: Encoding, records: Records, profiles: Mapping[str, Profile]
) -> dict[str, Kind | None]:
    """Phrases that repeat are a category. Free text may have one stock phrase, which is left out."""
    if not profiles:
        return {}
    fields = [next(f for f in encoding.named[n] if isinstance(f, HashedField)) for n in profiles]
    noisy = records.remainders(fields, share_for_counts(records, len(fields), 0.008, 0.04))
    kinds: dict[str, Kind | None] = {}
    for (name, profile), counts in zip(profiles.items(), noisy.values, strict=True):
        bins = np.sort(counts[: codes.FRACTION_BIN].reshape(-1, codes.MODULUS).sum(axis=0))
        repeats, doubt = repeats_of(bins[:-1], noisy.std * 2**0.5)
        if bins[-1] > profile.present / 2 or repeats - doubt > TEXT_REPEATS:
            kinds[name] = "category"
        else:
            kinds[name] = "text" if repeats + doubt < SURELY_TEXT else None
    return kinds


def _fields(
    spec: ModelSpec, own: Sequence[Field], kind: Kind, profile: Profile, doubt: Doubt, std: float
) -> list[Field] | Doubt:
    """All the fields of one name, or what is still in doubt. `own` are those that it has now."""
    name = own[0].name
    # A category of model format 1 keeps its buckets, and so its weights.
    known = [f for f in own if isinstance(f, HashedField) and not (f.text_only or f.muted)]
    category = known or spec.new_field(name, "category")
    if kind == "datetime":
        if profile.is_order_open:
            return "date_order"
        time = TimeField(name, spec.settings.input.date_order or profile.order)
        by_day = profile.dates[0].any() and not profile.dates[1].any()
        return [time, TrendField(name), *[CycleField(name, "day")] * (not by_day)]
    if kind in ("text", "tags"):
        return spec.new_field(name, kind)
    if kind in ("category", "code"):
        return category
    number = next((f for f in own if isinstance(f, NumberField)), NumberField(name))
    if grouped := profile.total(Shape.GROUPED):
        if doubt == "decimal" and profile.total(Shape.DECIMAL_COMMA):
            number = replace(number, decimal=",")
        elif doubt == "decimal" and profile.numbers and std < TELLING_COMMAS * grouped:
            number = replace(number, decimal=".")
        else:
            return "decimal"
    return [number, *(category if kind == "mixed" else known)]


def with_kinds(spec: ModelSpec, fit: Fit, settled: Mapping[str, list[Field]]) -> Fit:
    """A field that stays keeps its weights. One that the limit has no room for is a category."""
    old, added = fit.encoding, list[Field]()
    staying = [
        field
        for field in old.fields
        if field.name not in settled
        or field in settled[field.name]
        or (field.derived and old.named[field.name][0] in settled[field.name])
    ]
    fit = with_fields(fit, staying)
    room = MAX_WEIGHTS // spec.rows - fit.encoding.size - spec.buckets
    for name, fields in settled.items():
        new = [field for field in fields if field not in fit.encoding.named.get(name, ())]
        terms = sum(len(f.term_names([f])) for f in new if type(f) is not HashedField)
        added += new if terms <= max(room, 0) else spec.new_field(name, "category")
        room -= terms * (terms <= room)
    fields = [*staying, *added]
    return with_fields(fit, [*staying, *spec.with_own_buckets(added, Encoding(fields))])
