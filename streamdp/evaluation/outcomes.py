"""What is kept of each record that is judged."""

import numpy as np

from streamdp.privacy.entropy import Secret
from streamdp.privacy.matrix import Array, Integers

LEAST_CHANCE = np.finfo(np.float64).eps  # as in scikit-learn: no loss is infinite
_OUTCOME = np.dtype([("label", "i2"), ("predicted", "i2"), ("score", "f8"), ("loss", "f8")])


class Outcomes(Secret):
    def __init__(self, classes: int, threshold: float | None = None) -> None:
        self.classes, self.threshold = classes, threshold
        self.slots = 0
        self._packed = bytearray()

    def add(self, chances: Array, labels: Integers) -> None:
        """`chances` is slots × classes. A negative label takes its slot, and is not judged."""
        self.slots += len(labels)
        judged = (labels >= 0) & np.isfinite(chances).all(axis=1)
        chances, labels = chances[judged], labels[judged]
        new = np.empty(len(labels), _OUTCOME)
        new["label"], new["score"] = labels, chances[:, 1]
        cut = self.threshold
        new["predicted"] = chances.argmax(axis=1) if cut is None else chances[:, 1] >= cut
        own = chances[np.arange(len(labels)), labels]
        new["loss"] = -np.log(own.clip(LEAST_CHANCE, 1 - LEAST_CHANCE))
        self._packed += new.tobytes()

    def columns(self) -> tuple[Integers, Integers, Array, Array]:
        """The labels, the predictions, the probabilities of the second class, and the losses."""
        each = np.frombuffer(self._packed, _OUTCOME)
        return each["label"].astype(np.int64), each["predicted"], each["score"], each["loss"]
