"""Measures a batch's fields before it is learned from: scales, gaps, cycles, ids and means."""

import math
from itertools import compress

import numpy as np
from msgspec.structs import replace

from streamdp.limits import MAX_WEIGHTS
from streamdp.privacy.matrix import Array, Integers
from streamdp.schema import codes
from streamdp.schema.fields.base import DenseField, Field, SparseField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.presence import PresenceField
from streamdp.schema.fields.raw import RawField
from streamdp.schema.fields.times import CycleField, Period, TimeField
from streamdp.schema.fit import LEAST_MISSING, Fit
from streamdp.schema.queries import Records
from streamdp.schema.spec import ModelSpec
from streamdp.training.carry import with_fields, with_scales
from streamdp.training.discovery.percentiles import Distribution, find_distributions
from streamdp.training.discovery.placeholders import with_placeholders
from streamdp.training.discovery.profile import ID_REPEATS, repeats_of
from streamdp.training.shares import share_for, share_for_counts, tails, unexplained
from streamdp.training.sizes import STRETCH
from streamdp.values.dates import EARLY, WEEK, YEAR

SAMPLE = 30_000  # at the usual noise. More records would cost time, and tell little more
# A cycle that the records have not gone through would hold little but noise.
LEAST_SPANS: dict[Period, float] = {"week": 0.6 * WEEK, "year": 0.4 * YEAR}
LEAST_PART = 0.1
SURVEYED_PART = 0.3
ROUGH = 0.05  # an error in the shares below the percentiles
FLAG_SCALE = 1e-3
MOVED_CENTRE, MOVED_SCALE = 0.4, 1.5
SURE_BUCKET = 4.0  # standard deviations
_EVEN = (np.arange(256) + 0.5) / 256


def is_survey_due(spec: ModelSpec, fit: Fit, records: Records) -> bool:
    """A survey costs a small batch much of its budget, so a mature model has one now and then."""
    has_new_terms = fit.seniority is not None and fit.seniority.min(initial=1) < SURVEYED_PART
    has_new_unit = fit.notes.rescalings.keys() - fit.percentiles.keys()
    is_cheap = records.size >= spec.slots_for(STRETCH)
    return bool(fit.notes.unsurveyed >= SURVEYED_PART or has_new_terms or has_new_unit or is_cheap)


def sample_of(spec: ModelSpec, fit: Fit, records: Records) -> Records:
    return records.sample(round(spec.slots_for(SAMPLE) / fit.usable_share))


def survey(spec: ModelSpec, fit: Fit, records: Records) -> Fit:
    part, sample = part_of(fit, records), sample_of(spec, fit, records)
    read = fit.encoding.read_fields
    measured = [field for field in read if isinstance(field, NumberField | RawField | TimeField)]
    by_field, evidence = find_distributions(fit, measured, sample, part)
    fit = replace(fit, notes=replace(fit.notes, evidence=evidence, unsurveyed=0.0))
    found = {field.name: each for field, each in by_field.items()}
    fit, found = with_placeholders(fit, found, sample, part)
    fit = _with_scales(fit, found, part)
    fit = _with_gaps_and_cycles(spec, fit, found)
    fit = _without_counters(spec, fit, found, sample, records.size)
    fit = _with_ids_muted(spec, fit, sample)
    if not fit.encoding.intercept:
        return fit
    return _with_gaps(_with_means(fit, sample, part), found, sample, part)


def part_of(fit: Fit, records: Records, least: float = LEAST_PART) -> float:
    """The part that these records have in what is known of the fields."""
    return max(least, 1 / (1 + fit.precision * (records.noise / records.size) ** 2))


def with_classes(fit: Fit, records: Records) -> Fit:
    known, part = fit.notes.class_shares, part_of(fit, records)
    unsurveyed = fit.notes.unsurveyed + part
    rarest = 0.01 if known is None else max(known.min(), 0.01)
    noisy = records.class_counts(share_for_counts(records, 1, rarest / 50, 0.015))
    seen, std = noisy.values[0] / records.size, noisy.std / records.size
    total, doubt = seen.sum(), std * math.sqrt(len(seen))
    is_usable = total > min(4 * doubt, 1 - 2 * doubt)
    if total > 1 - 3 * doubt:  # every slot is usable, as far as shows
        seen += (1 - total) / len(seen)
    if known is None or fit.usable_share < 1e-3:
        known, part = np.full(len(seen), max(seen.mean(), 0)), 1.0 * (len(seen) == 2)
    else:  # a flush of a few records says next to nothing
        part = part_of(fit, records, least=min(LEAST_PART, (rarest / std / 4) ** 2))
    seen = known + (seen - known) * max(part, unexplained(seen.clip(0, 1) - known, std))
    least = min(std * part**0.5, 1 / len(seen)) / 3 + 1e-6
    shares = seen.clip(least, 1) if is_usable else np.full(len(seen), 1e-6)
    notes = replace(fit.notes, class_shares=shares, unsurveyed=unsurveyed)
    return replace(fit, notes=notes)


def _with_scales(fit: Fit, found: dict[str, Distribution], part: float) -> Fit:
    """Carrying weights to a new scale is not exact, so a scale stays until it is well off."""
    percentiles = {name: each.percentiles for name, each in found.items()}
    carried: dict[Field, NumberField] = {}
    fresh: dict[Field, Field] = {}
    for field in fit.encoding.of(NumberField):
        if field.name in found and field.needs_scale:
            new, value = _fitted(field, found[field.name]), float(percentiles[field.name][0])
            if not fit.weights[:, fit.encoding.terms_of(field)].any():
                # Until other values show, the trend tells whether a record has that one.
                carried[field] = new or replace(
                    field, centre=value, scale=max(abs(value), 1) * FLAG_SCALE
                )
            elif new and field.name in fit.notes.rescalings and field.name not in fit.percentiles:
                fresh[field] = new  # in a new unit, its terms mean again what they did
            elif part <= LEAST_PART and found[field.name].error > ROUGH:
                continue  # a few records, whose noise would spoil what many have taught
            elif new and _distance(field, new) > 1 - math.log2(part) / 2:
                carried[field] = new
    fit = replace(with_scales(fit, carried, percentiles), percentiles=fit.percentiles | percentiles)
    return with_fields(fit, [fresh.get(field, field) for field in fit.encoding.fields])


def _with_gaps_and_cycles(spec: ModelSpec, fit: Fit, found: dict[str, Distribution]) -> Fit:
    encoding, first_times = fit.encoding, dict(fit.notes.first_times)
    wanted: dict[Field, bool] = {
        PresenceField(name): True
        for name, each in found.items()
        if each.missing > LEAST_MISSING or encoding.named[name][0].placeholders
        if name not in fit.notes.doubts and not encoding.named[name][0].unscaled
    }
    for name in (field.name for field in encoding.of(TimeField) if field.name in found):
        low, high = found[name].quantiles(np.array([0.03, 0.97])).tolist()
        first = first_times.setdefault(name, low)
        for period, least in LEAST_SPANS.items():
            cycle = CycleField(name, period)
            is_learned = (
                cycle in encoding.named[name] and fit.weights[:, encoding.terms_of(cycle)].any()
            )
            wanted[cycle] = bool(is_learned or max(high, first) - min(low, first) >= least)
    room = (MAX_WEIGHTS // spec.rows - encoding.size) // len(CycleField.gains)
    new = [f for f, is_wanted in wanted.items() if is_wanted and f not in encoding.named[f.name]]
    fields = [*(field for field in encoding.fields if wanted.get(field, True)), *new[:room]]
    fields = [_as_early(field, found.get(field.name)) for field in fields]
    return with_fields(replace(fit, notes=replace(fit.notes, first_times=first_times)), fields)


def _as_early(field: Field, found: Distribution | None) -> Field:
    if not (found and isinstance(field, TimeField)):
        return field
    low = found.quantiles(np.clip([2 * found.error], 0.01, 0.2))
    return replace(field, early=True) if low < EARLY else field


def _without_counters(
    spec: ModelSpec, fit: Fit, found: dict[str, Distribution], records: Records, slots: int
) -> Fit:
    """Every new record of a clock or a row number lies beyond all those that set its weights.

    So a clock loses its trend, and a row number is muted like any other id.
    """
    encoding, declared = fit.encoding, {*spec.declared.names, *spec.overrides.names}
    suspects = {
        encoding.read_fields[encoding.cell_of(field)]: found[field.name]
        for field in encoding.of(NumberField)
        if field.name in found
        and (field.derived or (field.name not in declared and _is_even(found[field.name], slots)))
    }
    fields = list(encoding.fields)
    for rising in _rising(records, suspects):
        gone = Field if rising.numeric else NumberField
        fields = [f for f in fields if f.name != rising.name or not isinstance(f, gone)]
        fields += [HashedField(rising.name, spec.buckets, muted=True)] * rising.numeric
    return with_fields(fit, fields)


def _fitted(field: NumberField, found: Distribution) -> NumberField | None:
    """Tails that noise may have made up count only if the rest is all one value."""
    edge = min(0.2, 2 * found.error)
    trusted, whole = found.quantiles(_EVEN.clip(edge, 1 - edge)), found.quantiles(_EVEN)
    return field.fitted(trusted if np.ptp(trusted[64:192]) else whole)


def _distance(old: NumberField, new: NumberField) -> float:
    moved = abs(new.centre - old.centre) / old.scale / MOVED_CENTRE
    return max(moved, abs(math.log(new.scale / old.scale, MOVED_SCALE)))


def _is_even(found: Distribution, slots: int) -> bool:
    """Whether the numbers are spread evenly, over a range that has room for a row number."""
    steps = np.diff(found.quantiles(np.linspace(0.1, 0.9, 5)))
    return bool(steps.sum() > slots / 2 and steps.max() < 2 * steps.min())


def _rising(records: Records, found: dict[Field, Distribution]) -> list[Field]:
    """Those whose values in one half of the batch all lie beyond those in the other."""
    if not found or records.size < 2:
        return []
    cuts = {field: each.quantiles(np.array([0.5])) for field, each in found.items()}
    halves = records.part(0, records.size // 2), records.part(records.size // 2, records.size)
    share = min(share_for_counts(halves[0], len(cuts), 0.02, 0.02), records.left / 2)
    first, second = (half.histograms(cuts, share) for half in halves)
    leans = [half.values @ [0, 1, -1] for half in (first, second)]
    bars = [np.maximum(0.6 * (half.values @ [0, 1, 1]), 5 * half.std) for half in (first, second)]
    is_rising = (leans[0] * leans[1] < 0) & (np.abs(leans) > bars).all(axis=0)
    return list(compress(cuts, is_rising))


def _with_ids_muted(spec: ModelSpec, fit: Fit, records: Records) -> Fit:
    """An id's hashes spread evenly, since its values never repeat."""
    named = fit.encoding.named
    declared = {*spec.declared.names, *spec.overrides.names, *fit.notes.doubts}
    fields = [
        f for f in fit.encoding.of(HashedField) if f.name not in declared and named[f.name][0] is f
    ]
    fields = [f for f in fields if f.muted or not fit.means[fit.encoding.terms_of(f)].any()]
    if not fields:
        return fit
    noisy = records.remainders(
        fields, share_for_counts(records, len(fields), 0.002 * fit.usable_share, 0.015)
    )
    changed: dict[Field, Field] = {}
    for field, counts in zip(fields, noisy.values, strict=True):
        bins = counts[: codes.FRACTION_BIN].reshape(-1, codes.MODULUS).sum(axis=0)
        repeats, doubt = repeats_of(bins, noisy.std * 2**0.5)
        if repeats + doubt < 2 * ID_REPEATS and repeats - doubt < ID_REPEATS / 2:
            changed[field] = HashedField(field.name, spec.buckets, muted=True)
        elif field.muted and repeats - doubt > 2 * ID_REPEATS:
            changed[field] = replace(field, muted=False)
    return with_fields(fit, [changed.get(field, field) for field in fit.encoding.fields])


def _with_gaps(fit: Fit, found: dict[str, Distribution], records: Records, part: float) -> Fit:
    """How often each field is absent, so that a scorer can tell a lost one from an optional one."""
    named = fit.encoding.named
    seen = {name: (f.missing, f.missing_noise) for name, f in found.items() if name in named}
    counted = [
        field
        for field in fit.encoding.of(SparseField)
        if named[field.name][0] is field and not (field.is_muted or field.name in seen)
        if PresenceField(field.name) not in named[field.name]
    ]
    if counted:
        share = share_for_counts(records, len(counted), 0.005 * fit.usable_share, 0.01)
        noisy = records.histograms(dict.fromkeys(counted, np.empty(0)), share)
        slots = max(fit.usable_share * records.size, 1.0)
        std = noisy.std / slots * tails(records)
        for field, (lacking, _) in zip(counted, noisy.values.tolist(), strict=True):
            seen[field.name] = lacking / slots, std
    gaps = {name: each for name, each in fit.notes.gaps.items() if name in named}
    for name, (lacking, std) in seen.items():
        if name in gaps:
            old, old_std = gaps[name]
            lacking = old + part * (lacking - old)
            std = math.hypot((1 - part) * old_std, part * std)
        gaps[name] = round(float(lacking), 4), round(float(std), 4)
    return replace(fit, notes=replace(fit.notes, gaps=gaps))


def _with_means(fit: Fit, records: Records, part: float) -> Fit:
    encoding, means = fit.encoding, fit.means.copy()

    def gaps_in(terms: Integers, bound: float, error: float) -> tuple[Array, float]:
        share = share_for(records, 2 * bound, error * fit.usable_share, 0.025)
        noisy = records.means(encoding, terms, bound, share)
        count = max(fit.usable_share * records.size, 1.0)
        return noisy.values[0] / count - means[terms], noisy.std / count

    sections = [each for each in encoding.sections(DenseField) if not each.kind.unscaled]
    if dense := [np.arange(each.terms.start, each.terms.stop) for each in sections]:
        terms = np.concatenate(dense)
        gaps, std = gaps_in(terms, 0.75 * math.sqrt(len(terms)), 0.015)
        # Percentiles, or earlier batches, have already told most means to within about 0.05.
        trust = max(part / (1 + (std / 0.05) ** 2), unexplained(gaps, std) * (std < 0.3))
        moves = gaps * np.where(np.abs(gaps) > 4 * std, 1, trust)
        means[terms] = (means[terms] + moves).clip(-1, 1)
    if sets := [field for field in encoding.of(SparseField) if not field.is_muted]:
        terms = np.concatenate(encoding.value_sets)
        gaps, std = gaps_in(terms, math.sqrt(len(sets)), 0.005)
        known, is_sure = means[terms], np.abs(gaps) > SURE_BUCKET * std
        seen = known + gaps * np.where(is_sure, 1, part * (known > 0))
        means[terms] = seen.clip(0, 1) * (seen > np.minimum(std, known / 2))
    for field in encoding.of(RawField):
        means[encoding.terms_of(field)] = np.median(fit.percentiles.get(field.name, 0))
    return replace(fit, means=means)
