"""Discovery's measurements. It sees records, and releases once for each survey."""

import json
from collections.abc import Mapping
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from streamdp.learning.encoder import Encoding
from streamdp.learning.messages import Stage, Survey
from streamdp.learning.recipe import Recipe
from streamdp.limits import MAX_FIELDS
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.mechanisms import Histograms, Votes
from streamdp.privacy.plan import Plan, Share
from streamdp.records.layout import Rows

# Bin k counts the records that hold more than 2^(k−1) unknown names, and at most 2^k.
UNKNOWN_BINS = MAX_FIELDS.bit_length()


def stage_fractions(recipe: Recipe, stage: Stage, encoding: Encoding) -> dict[str, float]:
    """How one record's budget is divided in this stage."""
    if recipe.local:
        return {"gradient": 1.0}
    voting = stage.vote_shapes or stage.vote_names > 0
    if encoding.names:
        parts = {"names": 0.3 * voting, "unknown": 0.04 * stage.count_unknown}
        parts["gradient"] = 1 - sum(parts.values())
    else:
        parts = {"names": 1.0 * voting, "unknown": 1.0 * (not voting)}
    quality = recipe.settings.privacy.quality_share
    return {name: part * (1 - quality) for name, part in parts.items()} | {"quality": quality}


class Surveyor:
    def __init__(
        self, plan: Plan, shares: Mapping[str, Share], entropy: Entropy, stage: Stage, length: int
    ) -> None:
        self._stage, self._length = stage, length
        self._slots = 0
        self._votes = self._unknown = None
        if "names" in shares:
            self._votes = Votes(plan, shares["names"], entropy, stage.vote_names or 1)
        if "unknown" in shares:
            self._unknown = Histograms(shares["unknown"], entropy, 1, UNKNOWN_BINS)

    @property
    def missing(self) -> int:
        return self._length - self._slots

    def add(self, rows: Rows, usable: NDArray[np.bool_]) -> None:
        if not self._length:
            return
        self._slots += len(usable)
        unknown = [names for names in compress(rows.unknown or (), usable) if names]
        if self._votes is not None:
            # A record's whole list of names, as one candidate, is cheaper than its names apart.
            shapes = self._stage.vote_shapes
            self._votes.add([json.dumps(names)] if shapes else names for names in unknown)
        if self._unknown is not None:
            bins = [(len(names) - 1).bit_length() for names in unknown]
            self._unknown.add(np.array(bins, np.int64)[:, None])

    def release_if_due(self, *, last_chance: bool) -> Survey | None:
        if not self._slots or (self.missing > 0 and not last_chance):
            return None
        slots, self._slots = self._slots, 0
        names = list(self._votes.release()) if self._votes else []
        if self._stage.vote_shapes:
            names = sorted({name for shape in names for name in json.loads(shape)})
        sums = {"unknown": self._unknown.release()} if self._unknown else {}
        return Survey(slots, sums, tuple(names))
