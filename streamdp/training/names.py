"""Finds out when to vote on field names, and turns the names that pass into fields."""

from collections.abc import Sequence

import numpy as np

from streamdp.limits import MAX_FIELDS, MAX_WEIGHTS
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.mechanisms import Histograms, Votes
from streamdp.schema.budget import stage_fractions
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.messages import UNKNOWN_BINS, Stage, Survey
from streamdp.schema.spec import ModelSpec
from streamdp.training.sketch import NEW_BIN

VOTE_MARGIN = 5  # a vote finds a name that a fifth of the voters hold
MOST_PATIENCE = 64
MOST_VOTES = 2_000_000  # each may be for a new name, so patience lengthens no vote past this


def room_for_fields(spec: ModelSpec, encoding: Encoding) -> int:
    """How many more undeclared fields the limits allow."""
    size = max(encoding.size, spec.buckets + 1 + len(NumberField.gains) * len(encoding.names))
    by_weights = (MAX_WEIGHTS // spec.rows - size) // len(NumberField.gains)
    return max(0, min(MAX_FIELDS - len(encoding.names), by_weights))


def new_names(
    spec: ModelSpec, encoding: Encoding, found: Sequence[str], *, voted: bool
) -> tuple[list[str], list[Field]]:
    """The names that are left to discovery, and the declared fields that the model lacks."""
    declared = [field for field in spec.overrides.fields if field.name not in encoding.named]
    layout = spec.layout_for(Encoding(declared, reading=encoding.reading))
    names = sorted({*found} - {*encoding.names}, key=lambda name: (name.lower(), name))
    if voted:  # two spellings of a name are one field, unless a later vote shows both in a record
        names = list({layout.key(name): name for name in names}.values())
    taken = {layout.key(field.name) for field in declared}
    return [
        name
        for name in names
        if layout.key(name) not in taken and not layout.is_list(name.rpartition(".")[0])
    ], declared


def records_to_show_a_name(spec: ModelSpec, stage: Stage, encoding: Encoding) -> float:
    """Or to show a count of names. An empty mechanism tells how much noise it would add."""
    shares = spec.plan.divide(stage_fractions(spec, stage, encoding))
    if stage.ballot:
        return Votes(spec.plan, shares["names"], Entropy(), stage.ballot).threshold
    return 1 + 5 * Histograms(shares["unknown"], Entropy(), 1, UNKNOWN_BINS).std


def unknown_names(survey: Survey) -> tuple[int, float]:
    """How many unknown names a record may hold, and the share of records that hold any."""
    if (noisy := survey.sums.get("unknown")) is None:
        return 0, 0.0
    counts = noisy.values[0]
    common = np.flatnonzero(counts > NEW_BIN * noisy.std + 1)
    return int(max(2**common, default=0)), float(counts[common].sum() / survey.records)
