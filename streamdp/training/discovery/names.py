"""Finds the names of fields that nobody declared, by votes among the records."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamdp.limits import MAX_FIELDS, MAX_WEIGHTS
from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fit import Doubt, Fit
from streamdp.schema.queries import Held, Reading
from streamdp.schema.shapes import ShapeProbe
from streamdp.schema.spec import ModelSpec
from streamdp.training.carry import with_fields
from streamdp.training.shares import share_for, share_for_counts
from streamdp.values.names import holders_of

SURE_COUNT = 3.5  # standard deviations
VOTE_THRESHOLD = 6.0  # about, in standard deviations
# A vote aims to find what a fifth of its voters hold, and one for single names 1% of the records.
OF_VOTERS, OF_RECORDS = 0.2, 0.01
# The largest shares. Without names nothing can be learned, so the first ones may cost more.
FOR_COUNTS, FOR_LISTS, FOR_NAMES, FOR_FIRST = 0.01, 0.05, 0.1, 0.3
LEAST_KEYED = 0.2  # of the records, that hold names too rare to be found
HOLDERS = 4  # objects that a record votes for


class Unknown(NamedTuple):
    voters: float  # records that plainly hold an unknown name
    most_names: int  # that one of those holds
    deviations: Array  # the count in each of UNKNOWN_BINS, in σ


def undecided_fields(names: Sequence[str], buckets: int) -> list[Field]:
    """Until its kind is known, a field's numbers are a number, and the rest a category."""
    return [*map(NumberField, names), *(HashedField(n, buckets, text_only=True) for n in names)]


def reading_of(fit: Fit) -> Reading:
    """A field in doubt is also read for its shape, and as a number."""
    probes: list[Field] = []
    for name, doubt in fit.notes.doubts.items():
        probes.append(ShapeProbe(name, doubt == "decimal"))
        if not any(field.numeric for field in fit.encoding.named[name]):
            probes.append(NumberField(name))
    return Reading(fit.encoding, tuple(probes))


def find_names(spec: ModelSpec, fit: Fit, held: Held) -> tuple[Fit, Unknown]:
    """On the open stretch. It also tells of the names that stay unknown."""
    unknown = _count_unknown(held)
    # Most records share their whole list of names, and one vote for that is the cheapest.
    for by_list in True, False:
        records = held.records(held.stretch_start)
        is_first = {*fit.encoding.names} <= {*spec.overrides.names}
        if by_list:  # the first few records may be too few for a count, and yet agree on a list
            holders = OF_VOTERS * (records.size if is_first else unknown.voters)
            votes, most = 1, FOR_LISTS
        else:
            holders = min(OF_VOTERS * unknown.voters, OF_RECORDS * records.size)
            votes, most = unknown.most_names, FOR_NAMES
        if not holders:
            break
        error = holders / VOTE_THRESHOLD / records.size
        share = share_for(records, math.sqrt(2 * votes), error, FOR_FIRST if is_first else most)
        if found := records.vote(share, None if by_list else votes):
            fit = with_names(spec, fit, found, voted=True)
            held.read_by(reading_of(fit))
            unknown = _count_unknown(held)
    return _with_keys_as_tags(spec, fit, held, unknown.voters), unknown


def _with_keys_as_tags(spec: ModelSpec, fit: Fit, held: Held, voters: float) -> Fit:
    """An object whose keys are each too rare for a vote, such as ids, gives them as tags."""
    records, named = held.records(held.stretch_start), fit.encoding.named
    if voters < LEAST_KEYED * records.size:
        return fit
    error = OF_VOTERS * voters / VOTE_THRESHOLD / records.size
    share = share_for(records, math.sqrt(2 * HOLDERS), error, FOR_LISTS)
    found = records.vote(share, HOLDERS, for_holders=True)
    outer = {holder for name in found for holder in holders_of(name)}
    fields, doubts = list(fit.encoding.fields), dict(fit.notes.doubts)
    for name in (name for name in found if name not in outer):
        tags, *derived = spec.new_field(name, "tags")
        is_free = name in doubts or all(field.holds_json for field in named.get(name, ()))
        if is_free and room_for_fields(spec, Encoding([*fields, tags])):
            fields = [field for field in fields if field.name != name or field.holds_json]
            fields += [replace(tags, keys=True), *derived]
            doubts.pop(name, None)
    fit = with_fields(replace(fit, notes=replace(fit.notes, doubts=doubts)), fields)
    held.read_by(reading_of(fit))
    return fit


def _count_unknown(held: Held) -> Unknown:
    records = held.records(held.stretch_start)
    # A batch of several stretches can spare more, and is the only one that can show a rare name.
    most = FOR_COUNTS * (3 if held.stretch_start else 1)
    noisy = records.unknown_counts(share_for_counts(records, 1, OF_RECORDS / 10, most))
    counts = noisy.values[0]
    sure = np.flatnonzero(counts > SURE_COUNT * noisy.std + 1)
    return Unknown(counts[sure].sum(), 2 ** int(sure.max(initial=0)), counts / noisy.std)


def room_for_fields(spec: ModelSpec, encoding: Encoding) -> int:
    """How many more undeclared fields the limits allow."""
    size = max(encoding.size, spec.buckets + 1 + len(NumberField.gains) * len(encoding.names))
    by_weights = (MAX_WEIGHTS // spec.rows - size) // len(NumberField.gains)
    return max(0, min(MAX_FIELDS - len(encoding.names), by_weights))


def with_names(spec: ModelSpec, fit: Fit, found: Sequence[str], *, voted: bool) -> Fit:
    """With the names that are left to discovery, and the declared fields that the model lacks."""
    encoding = fit.encoding
    layout = spec.layout_for(encoding)
    known = set(map(layout.key, encoding.names))
    declared = [field for field in spec.overrides.fields if layout.key(field.name) not in known]
    names = sorted({*found} - {*encoding.names}, key=lambda name: (name.lower(), name))
    if voted:  # two spellings of a name are one field, unless a later vote shows both in a record
        names = list({layout.key(name): name for name in names}.values())
    taken = {layout.key(field.name) for field in declared}
    tagged = {layout.key(field.name) for field in spec.overrides.fields if field.many}
    names = [
        name
        for name in names
        if layout.key(name) not in taken and tagged.isdisjoint(holders_of(layout.key(name)))
    ]
    fields = [*encoding.fields, *spec.with_own_buckets(declared, encoding)]
    kept = names[: room_for_fields(spec, Encoding(fields))]
    doubts: dict[str, Doubt] = dict.fromkeys(kept, "kind")
    left_out = max(fit.notes.left_out, len(names) - len(kept))
    notes = replace(fit.notes, doubts=fit.notes.doubts | doubts, left_out=left_out)
    return with_fields(replace(fit, notes=notes), fields + undecided_fields(kept, spec.buckets))
