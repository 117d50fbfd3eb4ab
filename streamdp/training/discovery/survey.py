"""Measures a batch's fields before it is learned from: scales, gaps, cycles, ids and means."""

import math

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
from streamdp.schema.fit import Fit
from streamdp.schema.queries import Records
from streamdp.schema.spec import ModelSpec
from streamdp.training.carry import with_fields, with_scales
from streamdp.training.discovery.percentiles import Distribution, find_distributions
from streamdp.training.discovery.profile import ID_REPEATS, repeats_of
from streamdp.training.shares import share_for, share_for_counts
from streamdp.values.dates import WEEK, YEAR

SAMPLE = 40_000  # at the usual noise. More records would cost time, and tell little more
LEAST_MISSING = 0.02  # of the records, for a number to get a term for its presence
# A cycle that the records have not gone through would hold little but noise.
LEAST_SPANS: dict[Period, float] = {"week": 0.6 * WEEK, "year": 0.4 * YEAR}
# Carrying weights to a new scale is not exact, so a scale stays until it is this far off.
MOVED_CENTRE, STRETCH = 0.4, 1.5
SURE_BUCKET, KNOWN_BUCKET = 3.5, 1.5  # standard deviations, for a new one and for one seen before
_EVEN = (np.arange(256) + 0.5) / 256


def survey(spec: ModelSpec, fit: Fit, records: Records) -> Fit:
    sample = records.sample(spec.slots_for(SAMPLE))
    fit = _with_classes(fit, records)
    fit = _with_scales(spec, fit, sample, records.size)
    fit = _with_ids_muted(spec, fit, sample)
    return _with_means(fit, sample) if fit.encoding.intercept else fit


def usable_share(fit: Fit) -> float:
    """Of the slots. The others were rejected, repeated or over a cap."""
    shares = fit.notes.class_shares
    return 1.0 if shares is None else min(1.0, float(shares.sum()))


def _with_classes(fit: Fit, records: Records) -> Fit:
    """Shares are averaged with the earlier ones, unless they plainly differ."""
    known = fit.notes.class_shares
    rarest = 0.1 if known is None else max(known.min(), 0.01)
    noisy = records.class_counts(share_for_counts(records, 1, rarest / 50, 0.015))
    seen, std = noisy.values[0] / records.size, noisy.std / records.size
    if known is not None:
        seen = known + (seen - known) * max(0.3, _trust(seen - known, std))
    return replace(fit, notes=replace(fit.notes, class_shares=seen.clip(std / 2, 1)))


def _with_scales(spec: ModelSpec, fit: Fit, records: Records, slots: int) -> Fit:
    encoding = fit.encoding
    measured = [
        f for f in encoding.read_fields if isinstance(f, NumberField | RawField | TimeField)
    ]
    found = find_distributions(records, {f: fit.percentiles.get(f.name) for f in measured})
    by_name = {field.name: each for field, each in found.items()}
    percentiles = {name: each.percentiles for name, each in by_name.items()}

    scaled: dict[Field, NumberField] = {}
    for field in encoding.of(NumberField):
        if field.name in by_name and field.needs_scale:
            new = _fitted(field, by_name[field.name])
            if new and (field.name not in fit.percentiles or _is_far(field, new)):
                scaled[field] = new
            elif not (new or field.name in fit.percentiles):
                del percentiles[field.name]  # it has one value, as far as can be told
    in_new_unit = {
        f for f in scaled if f.name in fit.notes.rescalings and f.name not in fit.percentiles
    }
    fit = with_scales(
        fit, {f: new for f, new in scaled.items() if f not in in_new_unit}, percentiles
    )
    fields = [scaled[field] if field in in_new_unit else field for field in fit.encoding.fields]

    first_times = dict(fit.notes.first_times)
    for field, each in found.items():
        if each.missing > LEAST_MISSING and field.name not in fit.notes.doubts:
            fields += [PresenceField(field.name)] * (not field.unscaled)
        if isinstance(field, TimeField):
            low, high = each.quantiles(np.array([0.03, 0.97])).tolist()
            first = first_times[field.name] = first_times.get(field.name, low)
            span = max(high, first) - min(low, first)
            cycles = {CycleField(field.name, p): span >= least for p, least in LEAST_SPANS.items()}
            is_new = field.name not in fit.percentiles
            fields = [f for f in fields if not (is_new and f in cycles)]
            fields += [cycle for cycle, is_spanned in cycles.items() if is_spanned]
    fields = list(dict.fromkeys(fields))
    if len(fields) - len(encoding.fields) > (MAX_WEIGHTS // spec.rows - encoding.size) // 6:
        fields = fields[: len(encoding.fields)]

    # Every new record of a clock or a row number lies beyond all those that set its weights.
    declared = {*spec.declared.names, *spec.overrides.names}
    counters = {
        field: each
        for field, each in found.items()
        if (
            isinstance(field, TimeField)
            and any(isinstance(f, NumberField) for f in encoding.named[field.name])
        )
        or (field.name not in declared and _is_even(each, slots))
    }
    for field in _rising(records, counters):
        kept = TimeField | CycleField | PresenceField if isinstance(field, TimeField) else ()
        fields = [f for f in fields if f.name != field.name or isinstance(f, kept)]
        fields += [HashedField(field.name, spec.buckets, muted=True)] * field.numeric
        percentiles.pop(field.name if field.numeric else "", None)
    notes = replace(fit.notes, first_times=first_times)
    fit = replace(fit, percentiles=fit.percentiles | percentiles, notes=notes)
    return with_fields(fit, fields)


def _fitted(field: NumberField, found: Distribution) -> NumberField | None:
    """Tails that noise may have made up count only if the rest is all one value."""
    edge = min(0.2, 2.5 * found.error)
    return field.fitted(found.quantiles(_EVEN.clip(edge, 1 - edge))) or field.fitted(
        found.quantiles(_EVEN)
    )


def _is_far(old: NumberField, new: NumberField) -> bool:
    moved = abs(new.centre - old.centre) > MOVED_CENTRE * old.scale
    return moved or abs(math.log(new.scale / old.scale)) > math.log(STRETCH)


def _is_even(found: Distribution, slots: int) -> bool:
    """Whether the numbers are spread evenly, over a range that has room for a row number."""
    steps = np.diff(found.quantiles(np.linspace(0.1, 0.9, 5)))
    return bool(steps.sum() > slots / 2 and steps.max() < 1.5 * steps.min())


def _rising(records: Records, found: dict[Field, Distribution]) -> list[Field]:
    """Those whose values in one half of the batch all lie beyond those in the other."""
    if not found or records.size < 2:
        return []
    cuts = {field: each.quantiles(np.array([0.5])) for field, each in found.items()}
    halves = records.part(0, records.size // 2), records.part(records.size // 2, records.size)
    share = share_for_counts(halves[0], len(cuts), 0.02, 0.02)
    first, second = (half.histograms(cuts, share) for half in halves)
    crossed = np.abs((first.values - second.values) @ [0, 1, -1])
    held = (first.values + second.values) @ [0, 1, 1]
    return [
        f for f, a, b in zip(cuts, crossed, held, strict=True) if a > max(0.75 * b, 8 * first.std)
    ]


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
    noisy = records.remainders(fields, share_for_counts(records, len(fields), 0.002, 0.015))
    changed: dict[Field, Field] = {}
    for field, counts in zip(fields, noisy.values, strict=True):
        bins = counts[: codes.FRACTION_BIN].reshape(-1, codes.MODULUS).sum(axis=0)
        repeats, doubt = repeats_of(bins, noisy.std * 2**0.5)
        if repeats + doubt < 2 * ID_REPEATS and repeats - doubt < ID_REPEATS / 2:
            changed[field] = HashedField(field.name, spec.buckets, muted=True)
        elif field.muted and repeats - doubt > 2 * ID_REPEATS:
            changed[field] = replace(field, muted=False)
    return with_fields(fit, [changed.get(field, field) for field in fit.encoding.fields])


def _with_means(fit: Fit, records: Records) -> Fit:
    encoding, means = fit.encoding, fit.means.copy()

    def measure(terms: Integers, bound: float) -> tuple[Array, float]:
        noisy = records.means(encoding, terms, bound, share_for(records, 2 * bound, 0.002, 0.02))
        count = max(usable_share(fit) * records.size, 1.0)
        return noisy.values[0] / count, noisy.std / count

    all_terms = np.arange(encoding.size)
    dense = [all_terms[s.terms] for s in encoding.sections(DenseField) if not s.kind.unscaled]
    if dense:
        terms = np.concatenate(dense)
        seen, std = measure(terms, 0.75 * math.sqrt(len(terms)))
        gaps = np.split(
            seen - means[terms], np.cumsum([len(each) for each in dense[:-1]]).astype(int)
        )
        means[terms] += np.concatenate([gap * _trust(gap, std) for gap in gaps])
    sets = [f for f in encoding.of(SparseField) if not getattr(f, "muted", False)]
    if sets:
        terms = np.concatenate(encoding.value_sets)
        seen, std = measure(terms, math.sqrt(len(sets)))
        known = means[terms]
        seen = np.where(
            known > 0, known + (seen - known) * _trust((seen - known)[known > 0], std), seen
        )
        # A small batch cannot tell that a rare bucket has emptied.
        bar = np.where(known > 0, np.minimum(KNOWN_BUCKET * std, known / 2), SURE_BUCKET * std)
        means[terms] = np.minimum(seen, 1) * (seen > bar)
    for field in encoding.of(RawField):
        if field.name in fit.percentiles:
            means[encoding.terms_of(field)] = np.median(fit.percentiles[field.name])
    return replace(fit, means=means.clip(-1e100, 1e100))


def _trust(gaps: Array, std: float) -> float:
    """James and Stein's factor: the part of these gaps that their noise does not explain."""
    return max(0.0, 1 - gaps.size * std**2 / (float((gaps**2).sum()) + 1e-30))
