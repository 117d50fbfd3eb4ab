"""Tallies how well the published model does on each window of records."""

import math

import numpy as np
from numpy.typing import NDArray

from streamdp.privacy.entropy import Entropy
from streamdp.privacy.matrix import Array, Floats
from streamdp.privacy.mechanisms import Tally
from streamdp.privacy.plan import Share
from streamdp.schema.messages import QualityWindow
from streamdp.schema.quality import COLUMNS, LARGEST_LOSS, OUTCOMES, column_weights

# A window is long enough for its noise to be a small part of it.
RECORDS_PER_NOISE = 28
SHORTEST_WINDOW = 500


class QualityAccumulator:
    """What it holds between releases is un-noised, and lives in RAM only."""

    def __init__(self, share: Share, entropy: Entropy, fields: tuple[str, ...]) -> None:
        self.fields = fields
        outcomes = map(list(COLUMNS).index, OUTCOMES)
        self._tally = Tally(share, entropy, column_weights(len(fields)), exclusive=outcomes)
        self.window = max(SHORTEST_WINDOW, round(RECORDS_PER_NOISE * self._tally.std))
        self._slots = 0

    def add(
        self,
        *,
        usable: NDArray[np.bool_],
        rejected: NDArray[np.bool_],
        labels: NDArray[np.int64],
        chances: Array,
        clipped: NDArray[np.bool_],
        unknown: NDArray[np.bool_],
        trends: Floats,
    ) -> None:
        if chances.shape[1] == 2:
            right = (chances[:, 1] > 0.5) == labels
            chance = np.where(labels, chances[:, 1], chances[:, 0])
        else:
            right, chance = (
                chances.argmax(axis=1) == labels,
                chances[np.arange(len(labels)), labels],
            )
        loss = -np.log(np.maximum(chance, math.exp(-LARGEST_LOSS))) / LARGEST_LOSS
        deviations = 2 * np.abs(trends.T)  # about 0.55 usually, and 1 or more far from the centre
        columns = [right, ~right, loss, clipped, unknown, rejected, deviations]
        values = np.vstack(columns, dtype=np.float32).T
        values[~usable] = 0
        values[:, len(COLUMNS) - 1] = rejected
        self._tally.add(values)
        self._slots += len(labels)

    def release_if_due(self, *, last_chance: bool) -> QualityWindow | None:
        if self._slots < (self.window // 4 if last_chance else self.window):
            return None
        slots, self._slots = self._slots, 0
        return QualityWindow(slots, self._tally.release(), self.fields)
