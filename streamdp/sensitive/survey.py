"""Gathers what discovery asks of each record, and releases it once for each survey."""

import json
from collections.abc import Mapping
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from streamdp.formats.base import Rows
from streamdp.privacy.entropy import Entropy, Secret
from streamdp.privacy.matrix import Array, Floats, Integers, Matrix
from streamdp.privacy.mechanisms import ClippedSum, Histograms, Votes
from streamdp.privacy.plan import Plan, Share
from streamdp.schema.budget import sum_shapes
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import MISSING_BIN
from streamdp.schema.messages import UNKNOWN_BINS, Stage, Survey
from streamdp.scoring.logistic import probabilities
from streamdp.sensitive.gradients import Gradients, errors_of, worst_errors

CLIP = 1.0


class SurveyAccumulator(Secret):
    def __init__(
        self,
        plan: Plan,
        shares: Mapping[str, Share],
        entropy: Entropy,
        stage: Stage,
        encoding: Encoding,
        length: int,
        classes: int,
    ) -> None:
        """`classes` is the number of rows that the weights have."""
        self._stage, self._fields, self._length = stage, encoding.fields, length
        self._slots = 0
        self._votes = self._unknown = self._histograms = None
        self._sums: dict[str, ClippedSum] = {}
        self._trends = encoding.trends
        if share := shares.get("names"):
            self._votes = Votes(plan, share, entropy, stage.ballot)
        if share := shares.get("unknown"):
            self._unknown = Histograms(share, entropy, 1, UNKNOWN_BINS)
        if share := shares.get("histograms"):
            self._histograms = Histograms(share, entropy, *stage.histograms_shape)
        for name, shape in sum_shapes(stage, encoding, classes).items():
            self._sums[name] = ClippedSum(shares[name], entropy, shape)

    @property
    def missing(self) -> int:
        return self._length - self._slots

    def add(self, rows: Rows, weights: Array, gradients: Gradients | None) -> None:
        """`weights` are the records' own, and 0 for a record that is not usable."""
        if not self._length:
            return
        usable = weights > 0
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
        if gradients is None:
            return
        if total := self._sums.get("mean"):
            width, columns, dense, sparse = gradients.centred
            without_intercept = Matrix(width - 1, columns[:-1], dense[:, :-1], sparse)
            total.add(usable[:, None] * 1.0, without_intercept, CLIP)
        if total := self._sums.get("correlations"):
            trends = _unit_rows(_columns(gradients.right, self._trends))
            total.add(trends * usable[:, None], Matrix.of(trends), CLIP)
        if (total := self._sums.get("pairs")) and (candidates := self._stage.candidates):
            factors = _columns(gradients.centred, candidates.terms)
            factors = _unit_rows(factors * candidates.scales.astype(factors.dtype))
            chances = probabilities(gradients.logits)
            errors = errors_of(chances, rows.labels, weights / worst_errors(chances))
            left = errors.T.astype(factors.dtype)[:, None] * factors.T
            total.add(left.reshape(-1, len(usable)).T, Matrix.of(factors), CLIP)

    def release_if_due(self, *, last_chance: bool) -> Survey | None:
        if not self._slots or (self.missing > 0 and not last_chance):
            return None
        slots, self._slots = self._slots, 0
        names = list(self._votes.release()) if self._votes else []
        if self._stage.vote_shapes:
            names = sorted({name for shape in names for name in json.loads(shape)})
        counters = {"unknown": self._unknown, "histograms": self._histograms}
        sums = {name: counter.release() for name, counter in counters.items() if counter}
        sums |= {name: total.release(CLIP) for name, total in self._sums.items()}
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


def _columns(rows: Matrix, terms: ArrayLike) -> Floats:
    return rows.dense.T[rows.columns.searchsorted(terms)].T


def _unit_rows(rows: Floats) -> Floats:
    lengths: Floats = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / (lengths + 1e-12)[:, None]
