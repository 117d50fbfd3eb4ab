"""Gathers what discovery asks of each record, and releases it once for each survey."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from streamdp.formats.base import Rows
from streamdp.privacy.entropy import Entropy, Secret
from streamdp.privacy.matrix import Array, Floats, Integers, Matrix
from streamdp.privacy.mechanisms import ClippedSum, Histograms, Votes
from streamdp.privacy.plan import Plan, Share
from streamdp.schema.budget import sum_shapes
from streamdp.schema.codes import code_bins
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field
from streamdp.schema.messages import UNKNOWN_BINS, Stage, Survey
from streamdp.scoring.logistic import probabilities
from streamdp.sensitive.binning import Binner
from streamdp.sensitive.gradients import Gradients, errors_of, worst_errors

CLIP = 1.0
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread most evenly between whole numbers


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
        read: Sequence[Field],
    ) -> None:
        """`classes` is the number of rows that the weights have. `read` are the rows' cells."""
        self._stage, self._length = stage, length
        # A code is surveyed as the number that it also is.
        numbers = {field.name: cell for cell, field in enumerate(read) if field.numeric}
        self._binner = Binner(stage, read)
        self._code_cells = [numbers[name] for name in stage.codes]
        self._slots = self._resting = 0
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

    def add_names(self, unknown: Sequence[tuple[str, ...]]) -> None:
        """Of the usable records that hold any, before `add` is given their slice."""
        if not self._length or self._resting > 0:
            return
        if self._votes is not None:
            # A record's whole list of names, as one candidate, is cheaper than its names apart.
            shapes = self._stage.vote_shapes
            self._votes.add([json.dumps(names)] if shapes else names for names in unknown)
        if self._unknown is not None:
            sizes = [(len(names) - 1).bit_length() for names in unknown]
            self._unknown.add(np.array(sizes, np.int64)[:, None])

    def add(self, rows: Rows, weights: Array, gradients: Gradients | None) -> None:
        """`weights` are the records' own, and 0 for a record that is not usable."""
        if not self._length or self._resting > 0:
            self._resting -= len(weights)
            return
        usable = weights > 0
        self._slots += len(usable)
        if self._histograms is not None:
            bins = self._binner.bins(rows.cells if usable.all() else rows.cells[usable])
            if self._code_cells and gradients is not None:
                signs = _error_signs(gradients, rows.labels, self._slots - len(usable))
                codes = code_bins(rows.cells[:, self._code_cells], signs[:, None])
                bins = np.hstack([bins, codes[usable]])
            self._histograms.add(bins)
        if gradients is None or not self._sums:
            return
        centred = gradients.centred()
        if total := self._sums.get("mean"):
            width, columns, dense, sparse = centred
            without_intercept = Matrix(width - 1, columns[:-1], dense[:, :-1], sparse)
            total.add(usable[:, None] * 1.0, without_intercept, CLIP)
        if total := self._sums.get("correlations"):
            trends = _unit_rows(_columns(gradients.right, self._trends))
            total.add(trends * usable[:, None], Matrix.of(trends), CLIP)
        if (total := self._sums.get("pairs")) and (candidates := self._stage.candidates):
            factors = _columns(centred, candidates.terms)
            factors = _unit_rows(factors * candidates.scales.astype(factors.dtype))
            chances = probabilities(gradients.logits)
            errors = errors_of(chances, rows.labels, weights / worst_errors(chances))
            left = errors.T.astype(factors.dtype)[:, None] * factors.T
            total.add(left.reshape(-1, len(usable)).T, Matrix.of(factors), CLIP)

    def release_if_due(self, *, last_chance: bool) -> Survey | None:
        if not self._slots or (self.missing > 0 and not last_chance):
            return None
        slots, self._slots, self._resting = self._slots, 0, self._stage.rest
        names = list(self._votes.release()) if self._votes else []
        if self._stage.vote_shapes:
            names = sorted({name for shape in names for name in json.loads(shape)})
        counters = {"unknown": self._unknown, "histograms": self._histograms}
        sums = {name: counter.release() for name, counter in counters.items() if counter}
        sums |= {name: total.release(CLIP) for name, total in self._sums.items()}
        return Survey(slots, sums, tuple(names))


def _error_signs(gradients: Gradients, labels: Integers, first_slot: int) -> Integers:
    """−1, 0 or 1, whose mean is the error on the odd classes. A slot's position rounds it."""
    errors = labels % 2 - probabilities(gradients.logits)[:, 1::2].sum(axis=1)
    bars = (first_slot + np.arange(len(labels))) * GOLDEN_RATIO % 1
    signs: Integers = (errors > bars).astype(np.int64) - (errors < -bars)
    return signs


def _columns(rows: Matrix, terms: ArrayLike) -> Floats:
    return rows.dense.T[rows.columns.searchsorted(terms)].T


def _unit_rows(rows: Floats) -> Floats:
    lengths: Floats = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / (lengths + 1e-12)[:, None]
