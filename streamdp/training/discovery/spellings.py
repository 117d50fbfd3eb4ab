"""Sets the options by which a field reads its values, from noisy counts of their shapes.

An option is set only where the counts call for it, since most of them need a newer scorer.
"""

from collections.abc import Collection, Mapping

import numpy as np
from msgspec.structs import replace

from streamdp.limits import MAX_WEIGHTS
from streamdp.schema import probes
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.presence import PresenceField
from streamdp.schema.fields.units import UnitField
from streamdp.schema.fields.words import TextField
from streamdp.schema.fit import Fit
from streamdp.schema.probes import UnitProbe, ZerosProbe
from streamdp.schema.queries import Held, Reading
from streamdp.schema.shapes import MISSING_BIN, NUMBER_BIN, ONE_BIN, ZERO_BIN, Shape, ShapeProbe
from streamdp.schema.spec import ModelSpec
from streamdp.training.carry import with_fields
from streamdp.training.discovery.kinds import TELLING_COMMAS, profiles_of
from streamdp.training.discovery.profile import AMOUNTS, MARKERS, NEARLY_ALL, TRUTHS, Profile
from streamdp.training.shares import share_for_counts, tails

UNIT_BUCKETS = 128
SURE_BIN = 4.5  # standard deviations


def look_again(fit: Fit, held: Held, names: Collection[str]) -> dict[str, Profile]:
    """The profiles of fields whose kinds are declared or settled."""
    shapes = [ShapeProbe(name) for name in names]
    numbers = [NumberField(n) for n in names if not any(f.numeric for f in fit.encoding.named[n])]
    held.read_by(Reading(fit.encoding, (*shapes, *numbers)))
    records = held.records(held.stretch_start)
    return profiles_of(records, shapes, share_for_counts(records, len(shapes), 0.005, 0.04))


def with_spellings(spec: ModelSpec, fit: Fit, held: Held, profiles: Mapping[str, Profile]) -> Fit:
    named, mixed = fit.encoding.named, _mixed(fit, held, profiles)
    # A marker that stands among numbers is how this stream writes a missing value.
    of_numbers = [each for each in profiles.values() if each.kind == "number"]
    markers = [shape for shape in MARKERS if not any(each.total(shape) for each in of_numbers)]
    declared = {*spec.declared.names, *spec.overrides.names}
    added: list[Field] = [UnitField(p.name, UNIT_BUCKETS) for p in mixed if type(p) is UnitProbe]
    added += [
        HashedField(probe.name, spec.buckets)
        for probe in mixed
        if type(probe) is ZerosProbe and probe.name not in declared
        if not any(isinstance(field, HashedField) for field in named[probe.name])
    ]
    has_room = fit.encoding.size + len(added) * spec.buckets <= MAX_WEIGHTS // spec.rows
    fields = [*fit.encoding.fields, *spec.with_own_buckets(added, fit.encoding) * has_room]
    for place, field in enumerate(fields):
        if (profile := profiles.get(field.name)) is None:
            continue
        if isinstance(field, HashedField) and not field.text_only:
            fields[place] = _category(field, profile, markers, ZerosProbe(field.name) in mixed)
        elif type(field) is NumberField:
            fields[place] = _number(field, profile)
        elif isinstance(field, TextField) and profile.total(Shape.UNSPACED):
            fields[place] = replace(field, unspaced=True)
    # Once its markers are values, a category may never be missing.
    always_held = {
        PresenceField(field.name)
        for field in fields
        if isinstance(field, HashedField) and field.keeps_markers and field.name in profiles
        if not (named[field.name][0].numeric or profiles[field.name].total(MISSING_BIN))
    }
    return with_fields(fit, (field for field in fields if field not in always_held))


def _mixed(fit: Fit, held: Held, profiles: Mapping[str, Profile]) -> list[Field]:
    """The probes of fields that hold several units, or numbers that may differ only in zeros."""
    asked: list[Field] = []
    for name, profile in profiles.items():
        first, *others = (field for field in fit.encoding.named[name] if not field.derived)
        if type(first) is NumberField and not others and profile.total(*AMOUNTS):
            asked.append(UnitProbe(name))
        elif isinstance(first, NumberField | HashedField) and profile.total(Shape.PADDED):
            asked.append(ZerosProbe(name))
    if not asked:
        return []
    held.read_by(Reading(fit.encoding, tuple(asked)))
    records, cuts = held.records(held.stretch_start), np.arange(1.0, probes.BINS)
    share = share_for_counts(records, len(asked), 0.005, 0.03)
    noisy = records.histograms(dict.fromkeys(asked, cuts), share)
    sure = noisy.values[:, 1:] > SURE_BIN * noisy.std * tails(records)
    # Postcodes of one width are padded or not by their length, so 1011 can only be 01011.
    widths = {UnitProbe: probes.BINS, ZerosProbe: probes.PADDINGS}
    return [
        probe
        for probe, bins in zip(asked, sure, strict=True)
        if bins.reshape(-1, widths[type(probe)]).sum(axis=1).max() > 1
    ]


def _category(field: HashedField, profile: Profile, markers: list[Shape], zeros: bool) -> Field:
    has_markers = profile.total(*(MARKERS if profile.total(MISSING_BIN) else markers))
    return replace(
        field,
        keeps_markers=field.keeps_markers or bool(has_markers),
        keeps_zeros=field.keeps_zeros or zeros,
        truth_words=field.truth_words or _holds_truths(profile),
    )


def _holds_truths(profile: Profile) -> bool:
    """Not where NO is one country of many, or where F stands beside M, or T beside Y and N."""
    pairs = (Shape.YES, Shape.NO), (Shape.T, Shape.F), (ONE_BIN, ZERO_BIN)
    seen = [pair for pair in pairs if profile.total(*pair)]
    halves = [pair for pair in seen if not all(map(profile.total, pair))]
    if profile.total(NUMBER_BIN) or (halves and len(seen) > 1):
        return False
    share = profile.total(*TRUTHS, ONE_BIN, ZERO_BIN) / profile.present
    return share > (NEARLY_ALL if halves else 0.5)


def _number(field: NumberField, profile: Profile) -> Field:
    grouped, whole = profile.total(Shape.POINT_GROUPED), profile.total(NUMBER_BIN)
    # Decimals would show by values such as 0.125 or 45.12.
    is_clear = grouped and (whole or profile.std < TELLING_COMMAS * grouped)
    is_flag = profile.total(ZERO_BIN, ONE_BIN) >= profile.present
    return replace(
        field,
        points_group=field.points_group or bool(is_clear and not profile.total(Shape.POINT)),
        whole_units=field.whole_units or bool(profile.total(Shape.PREFIXED)),
        truth_words=field.truth_words or is_flag,
    )
