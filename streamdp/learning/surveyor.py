"""Discovery's measurements. It sees records, and releases once for each survey."""

import json
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdp.learning.encoder import Array, Encoder, Terms
from streamdp.learning.encoding import Encoding, HashedField, NumberField
from streamdp.learning.identifiers import CODE_MODULUS
from streamdp.learning.messages import Stage, Survey
from streamdp.learning.recipe import Recipe
from streamdp.learning.scales import FIRST_NUMBER_BIN, MISSING_BIN, TEXT_BIN
from streamdp.limits import MAX_FIELDS
from streamdp.privacy.entropy import Entropy, Secret
from streamdp.privacy.mechanisms import ClippedSum, Histograms, Votes
from streamdp.privacy.plan import Plan, Share
from streamdp.records.layout import Rows

# Bin k counts the records that hold more than 2^(k−1) unknown names, and at most 2^k.
UNKNOWN_BINS = MAX_FIELDS.bit_length()
MEAN_CLIP = 1.0


def stage_fractions(recipe: Recipe, stage: Stage, encoding: Encoding) -> dict[str, float]:
    """How one record's budget is divided in this stage."""
    if recipe.local:
        return {"gradient": 1.0}
    voting = stage.vote_shapes or stage.vote_names > 0
    if encoding.names:
        parts = {
            "histograms": 0.2 * bool(stage.edges),
            "mean": 0.06 * stage.find_mean,
            "names": 0.25 * voting,
            "unknown": 0.02 * stage.count_unknown,
        }
        parts = {"gradient": 1 - sum(parts.values())} | parts
    else:
        parts = {"names": 1.0 * voting, "unknown": 1.0 * (not voting)}
    quality = recipe.settings.privacy.quality_share
    return {name: part * (1 - quality) for name, part in parts.items()} | {"quality": quality}


def make_surveyor(
    recipe: Recipe, topic: str | None, entropy: Entropy, stage: Stage, encoding: Encoding
) -> "Surveyor":
    plan = recipe.plan.for_topic(topic)
    shares = plan.divide(stage_fractions(recipe, stage, encoding))
    length = round(stage.length * recipe.noisiness(topic))
    return Surveyor(plan, shares, entropy, stage, Encoder(encoding), length)


class Surveyor(Secret):
    def __init__(
        self,
        plan: Plan,
        shares: Mapping[str, Share],
        entropy: Entropy,
        stage: Stage,
        encoder: Encoder,
        length: int,
    ) -> None:
        self.shares, self.encoder = shares, encoder
        self._stage, self._length = stage, length
        self._slots = 0
        self._votes = self._unknown = self._histograms = self._mean = None
        if share := shares.get("names"):
            most = 1 if stage.vote_shapes else stage.vote_names
            self._votes = Votes(plan, share, entropy, most)
        if share := shares.get("unknown"):
            self._unknown = Histograms(share, entropy, 1, UNKNOWN_BINS)
        if share := shares.get("histograms"):
            bins = FIRST_NUMBER_BIN + max(map(len, stage.edges.values())) - 1
            self._histograms = Histograms(share, entropy, len(stage.edges), bins)
        if share := shares.get("mean"):
            self._mean = ClippedSum(share, entropy, (1, encoder.size - 1))

    @property
    def missing(self) -> int:
        return self._length - self._slots

    @property
    def histogram_noise(self) -> float:
        return self._histograms.std if self._histograms else 0.0

    @property
    def names_bar(self) -> float:
        """How many records it takes for a name, or for a count of names, to show."""
        return (
            self._votes.threshold
            if self._votes
            else 1 + 5 * (self._unknown.std if self._unknown else 0)
        )

    def add(self, rows: Rows, usable: NDArray[np.bool_], shaped: Terms) -> None:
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
        if self._histograms is not None:
            self._histograms.add(self._bins(rows.cells[usable]))
        if self._mean is not None:
            self._mean.add(usable[:, None] * 1.0, shaped[:, :-1], MEAN_CLIP)

    def release_if_due(self, *, last_chance: bool) -> Survey | None:
        if not self._slots or (self.missing > 0 and not last_chance):
            return None
        slots, self._slots = self._slots, 0
        names = list(self._votes.release()) if self._votes else []
        if self._stage.vote_shapes:
            names = sorted({name for shape in names for name in json.loads(shape)})
        counters = {"unknown": self._unknown, "histograms": self._histograms}
        sums = {name: counter.release() for name, counter in counters.items() if counter}
        if self._mean is not None:
            sums["mean"] = self._mean.release(MEAN_CLIP)
        return Survey(slots, sums, tuple(names))

    def _bins(self, cells: Array) -> NDArray[np.int64]:
        encoder = self.encoder
        numbers = _by_name(encoder.encoding.numbers, cells[:, encoder.number_cells])
        codes = _by_name(encoder.encoding.hashed, cells[:, encoder.hashed_cells])
        bins = np.empty((len(self._stage.edges), len(cells)), np.int64)
        for row, (name, edges) in zip(bins, self._stage.edges.items(), strict=True):
            values = numbers[name] if name in numbers else codes[name] % CODE_MODULUS
            row[:] = FIRST_NUMBER_BIN + edges[1:-1].searchsorted(values, "right")
            row[np.isnan(values)] = MISSING_BIN
            if name in numbers and name in codes:
                row[~np.isnan(codes[name])] = TEXT_BIN
        return bins.T


def _by_name(fields: Sequence[NumberField | HashedField], cells: NDArray[Any]) -> dict[str, Any]:
    return {field.name: column for field, column in zip(fields, cells.T, strict=True)}
