"""Finds the names of fields that nobody declared, by votes among the records."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from streamdp.limits import MAX_FIELDS, MAX_WEIGHTS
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

SURE_COUNT = 3.5  # standard deviations
VOTE_THRESHOLD = 6.0  # about, in standard deviations
VOTE_MARGIN = 5  # a vote aims to find a name that a fifth of its voters hold


def undecided_fields(names: Sequence[str], buckets: int) -> list[Field]:
    """Until its kind is known, a field's numbers are a number, and the rest a category."""
    return [*map(NumberField, names), *(HashedField(n, buckets, text_only=True) for n in names)]


def reading_of(fit: Fit) -> Reading:
    probes: list[Field] = []
    for name, doubt in fit.notes.doubts.items():
        has_number = any(field.numeric for field in fit.encoding.named[name])
        probes += [ShapeProbe(name, doubt == "decimal"), *[NumberField(name)] * (not has_number)]
    return Reading(fit.encoding, tuple(probes))


def find_names(spec: ModelSpec, fit: Fit, held: Held) -> tuple[Fit, float]:
    """On the open stretch. It also gives how many records still hold an unknown name, in σ."""
    # Most records share their whole list of names, and one vote for that is the cheapest.
    for by_list in True, False, None:
        records = held.records(held.stretch_start)
        noisy = records.unknown_counts(share_for_counts(records, 1, 0.005, 0.01))
        counts = noisy.values[0]
        sizes = np.flatnonzero(counts > SURE_COUNT * noisy.std + 1)
        if by_list is None or not len(sizes):
            break
        most = 1 if by_list else 2 ** int(sizes.max())
        error = counts[sizes].sum() / records.size / VOTE_MARGIN / VOTE_THRESHOLD
        limit = 0.05 if by_list else 0.1 if fit.encoding.names else 0.3
        share = share_for(records, math.sqrt(2 * most), error, limit)
        if found := records.vote(share, None if by_list else most):
            fit = with_names(spec, fit, found, voted=True)
            held.read_by(reading_of(fit))
    return fit, float(counts[:2].sum() / noisy.std / math.sqrt(2))


def room_for_fields(spec: ModelSpec, encoding: Encoding) -> int:
    """How many more undeclared fields the limits allow."""
    size = max(encoding.size, spec.buckets + 1 + len(NumberField.gains) * len(encoding.names))
    by_weights = (MAX_WEIGHTS // spec.rows - size) // len(NumberField.gains)
    return max(0, min(MAX_FIELDS - len(encoding.names), by_weights))


def with_names(spec: ModelSpec, fit: Fit, found: Sequence[str], *, voted: bool) -> Fit:
    """With the names that are left to discovery, and the declared fields that the model lacks."""
    encoding = fit.encoding
    declared = [field for field in spec.overrides.fields if field.name not in encoding.named]
    layout = spec.layout_for(Encoding(declared, reading=encoding.reading))
    names = sorted({*found} - {*encoding.names}, key=lambda name: (name.lower(), name))
    if voted:  # two spellings of a name are one field, unless a later vote shows both in a record
        names = list({layout.key(name): name for name in names}.values())
    taken = {layout.key(field.name) for field in declared}
    names = [
        name
        for name in names
        if layout.key(name) not in taken and not layout.is_list(name.rpartition(".")[0])
    ]
    fields = [*encoding.fields, *spec.with_own_buckets(declared, encoding)]
    kept = names[: room_for_fields(spec, Encoding(fields))]
    doubts: dict[str, Doubt] = dict.fromkeys(kept, "kind")
    left_out = max(fit.notes.left_out, len(names) - len(kept))
    notes = replace(fit.notes, doubts=fit.notes.doubts | doubts, left_out=left_out)
    return with_fields(replace(fit, notes=notes), fields + undecided_fields(kept, spec.buckets))
