"""A survey's noisy histograms, by field."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from streamdp.privacy.matrix import Array
from streamdp.schema.codes import CODE_BINS
from streamdp.schema.fields.base import FIRST_NUMBER_BIN, MISSING_BIN, TEXT_BIN
from streamdp.schema.messages import Stage, Survey
from streamdp.schema.shapes import Shape
from streamdp.training.sketch import NEAR_BIN

HEAVY_TAILS = 1.7  # Laplace noise needs higher thresholds than Gaussian noise of the same σ
SURE_SHAPE = 3.8  # in σ
# The shapes of an ordinary category are expected, so they need less evidence.
SHAPE_BARS = np.where(np.arange(len(Shape)) <= Shape.FIGURES, NEAR_BIN, SURE_SHAPE)


class Counts(NamedTuple):
    """All are shares of the survey's slots."""

    bins: dict[str, Array]
    shapes: dict[str, Array]
    codes: dict[str, Array]
    std: float
    threshold_std: float  # the σ by which to set thresholds
    records: int
    usable: float  # 1, unless plainly many slots were rejected or over a cap
    mostly_void: bool  # plainly over half were

    @classmethod
    def of(cls, stage: Stage, survey: Survey, *, pure: bool) -> "Counts":
        noisy = survey.sums["histograms"]
        rows, std = noisy.values / survey.records, noisy.std / survey.records
        by_name = dict(zip(stage.edges, rows, strict=False))
        bins = {n: by_name[n][: FIRST_NUMBER_BIN + len(e) - 1] for n, e in stage.edges.items()}
        shapes = {name: by_name[name][-np.arange(len(Shape))] for name in stage.shapes}
        codes = dict(zip(stage.codes, rows[len(stage.edges) :, :CODE_BINS], strict=True))
        # Every usable record is in one bin of each histogram, so each one's total counts them.
        parts = [*bins.values(), *(each[1:] for each in shapes.values())]
        total = np.concatenate(parts).sum() / len(bins)
        doubt = NEAR_BIN * std * math.sqrt(sum(map(len, parts))) / len(bins)
        usable = max(0.0, float(total)) if total + doubt < 1 else 1.0
        threshold_std = std * (HEAVY_TAILS if pure else 1)
        return cls(
            bins, shapes, codes, std, threshold_std, survey.records, usable, total + doubt < 0.5
        )

    def missing(self, name: str) -> float:
        return float(self.bins[name][MISSING_BIN])

    def has_text(self, name: str) -> bool:
        return bool((self.texts(name) > SHAPE_BARS * self.threshold_std).any())

    def texts(self, name: str) -> Array:
        """By shape. Without a count of shapes, all text is of the first."""
        first = self.bins[name][TEXT_BIN] * (np.arange(len(Shape)) == Shape.WORD)
        return self.shapes.get(name, first)


class Pooled(Struct, frozen=True):
    """Shares from several surveys, each weighted by its precision."""

    shares: Array | None = None
    precision: float = 0.0
    records: int = 0

    @property
    def std(self) -> float:
        return float(self.precision**-0.5) if self.precision else math.inf

    def joined(self, seen: Array, std: float, records: int) -> "Pooled":
        precision = self.precision + std**-2
        earlier = 0 if self.shares is None else self.shares * self.precision
        return Pooled((earlier + seen / std**2) / precision, precision, self.records + records)
