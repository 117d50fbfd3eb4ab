"""Gathers what discovery asks of each record, and releases it once for each survey."""

import json
from collections.abc import Mapping
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from streamdp.formats.base import Rows
from streamdp.privacy.entropy import Entropy, Secret
from streamdp.privacy.matrix import Array, Integers, Matrix
from streamdp.privacy.mechanisms import ClippedSum, Histograms, Votes
from streamdp.privacy.plan import Plan, Share
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import MISSING_BIN
from streamdp.schema.messages import UNKNOWN_BINS, Stage, Survey

MEAN_CLIP = 1.0


class SurveyAccumulator(Secret):
    def __init__(
        self,
        plan: Plan,
        shares: Mapping[str, Share],
        entropy: Entropy,
        stage: Stage,
        encoding: Encoding,
        length: int,
    ) -> None:
        self._stage, self._fields, self._length = stage, encoding.fields, length
        self._slots = 0
        self._votes = self._unknown = self._histograms = self._mean = None
        if share := shares.get("names"):
            self._votes = Votes(plan, share, entropy, stage.ballot)
        if share := shares.get("unknown"):
            self._unknown = Histograms(share, entropy, 1, UNKNOWN_BINS)
        if share := shares.get("histograms"):
            self._histograms = Histograms(share, entropy, *stage.histograms_shape)
        if share := shares.get("mean"):
            self._mean = ClippedSum(share, entropy, (1, encoding.size - 1))

    @property
    def missing(self) -> int:
        return self._length - self._slots

    def add(self, rows: Rows, usable: NDArray[np.bool_], preconditioned: Matrix) -> None:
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
            width, columns, dense, sparse = preconditioned
            without_intercept = Matrix(width - 1, columns[:-1], dense[:, :-1], sparse)
            self._mean.add(usable[:, None] * 1.0, without_intercept, MEAN_CLIP)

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

    def _bins(self, cells: Array) -> Integers:
        """Records × histograms. Fields of one name share a histogram, and a record has one bin."""
        edges = self._stage.edges
        bins = np.full((len(edges), len(cells)), MISSING_BIN)
        by_name = dict(zip(edges, bins, strict=True))
        for field, column in zip(self._fields, cells.T, strict=True):
            if field.name in edges:
                held = column == column
                by_name[field.name][held] = field.bins(column[held], edges[field.name])
        return bins.T
