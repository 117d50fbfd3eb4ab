"""Tallies what the learner needs to know of each window of records, to set its own pace."""

import numpy as np

from streamdp.privacy.entropy import Entropy, Secret
from streamdp.privacy.matrix import Array, Floats
from streamdp.privacy.mechanisms import Tally
from streamdp.privacy.plan import Share
from streamdp.schema.messages import FEEDBACK_COLUMNS, Window
from streamdp.scoring.logistic import probabilities
from streamdp.sensitive.gradients import worst_errors

# A window holds several batches, and so many slots for each σ of its noise. The last may be short.
LEAST_BATCHES, SLOTS_PER_NOISE = 8, 40


class FeedbackAccumulator(Secret):
    def __init__(self, share: Share, entropy: Entropy) -> None:
        self._tally = Tally(share, entropy, list(FEEDBACK_COLUMNS.values()))
        self._slots = 0

    def add(self, weights: Array, logits: Floats) -> None:
        """`weights` are 0 for records that are not usable. The logits are the newest iterate's."""
        chances = probabilities(logits)
        disagreement = 1 - np.einsum("ij,ij->i", chances, chances)
        curvature = disagreement / worst_errors(chances) if logits.shape[1] == 1 else disagreement
        usable = weights > 0
        self._tally.add(np.array([usable, np.where(usable, weights * curvature, 0.0)]).T)
        self._slots += len(weights)

    def release_if_due(self, batch_size: int, *, last_chance: bool) -> Window | None:
        usual = max(SLOTS_PER_NOISE * self._tally.std, LEAST_BATCHES * batch_size)
        if self._slots < (1 if last_chance else usual):
            return None
        slots, self._slots = self._slots, 0
        return Window(slots, self._tally.release())
