"""Counts each window's records by their label, and by the published model's score."""

import math

import numpy as np
from numpy.typing import NDArray

from streamdp.privacy.entropy import Entropy
from streamdp.privacy.matrix import Array, Integers
from streamdp.privacy.mechanisms import Histograms, Noisy
from streamdp.privacy.plan import Share
from streamdp.schema.messages import Window
from streamdp.schema.scores import FIRST_SPANS, score_bins, scores_shape, span

LEAST_SPANS = 8  # a shorter last window would show nothing but its noise


class ScoreAccumulator:
    """What it holds between releases is un-noised, and lives in RAM only."""

    def __init__(self, share: Share, entropy: Entropy, classes: int) -> None:
        self._shape = scores_shape(classes)
        self._histogram = Histograms(share, entropy, 1, math.prod(self._shape))
        self._slots = 0

    def add(self, usable: NDArray[np.bool_], labels: Integers, chances: Array) -> None:
        cells = labels * self._shape[1] + score_bins(chances, labels)
        self._histogram.add(cells[usable, None])
        self._slots += len(usable)

    def release_if_due(self, spans: int, *, last_chance: bool) -> Window | None:
        wanted = LEAST_SPANS if last_chance else max(spans, FIRST_SPANS)
        if self._slots < wanted * span(self._histogram.std):
            return None
        slots, self._slots = self._slots, 0
        counts = self._histogram.release()
        return Window(slots, Noisy(counts.values.reshape(self._shape), counts.std))
