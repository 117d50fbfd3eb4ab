"""The one place where noise meets an exact sum."""

import math
from typing import Literal

import numpy as np

from streamdp.privacy import samplers
from streamdp.privacy.entropy import Entropy, Secret
from streamdp.privacy.matrix import Integers
from streamdp.privacy.plan import Share

POOL_SIZE = 2048

Shape = Literal["gaussian", "laplace", "spherical"]


class Noise(Secret):
    """Calibrated to a sum that one record moves by at most `l2` and, if it is given, `l1`."""

    def __init__(self, share: Share, entropy: Entropy, l2: float, l1: float | None = None) -> None:
        self.shape: Shape
        if not share.pure:
            self.shape, self.scale = "gaussian", share.scale(l2)
        elif l1 is not None:
            self.shape, self.scale = "laplace", share.scale(l1)
        else:
            self.shape, self.scale = "spherical", share.scale(l2)
        self._entropy = entropy
        self._pool = np.empty(0, np.int64)
        self._least_draw = 0  # most objects noise one sum, and a pool would be wasted on them

    def add(self, exact: Integers) -> Integers:
        return exact + self._draw(exact.size).reshape(exact.shape)

    def std(self, size: int) -> float:
        """Of each coordinate, in a sum that has `size` of them."""
        return self.scale * math.sqrt({"gaussian": 1, "laplace": 2}.get(self.shape, size + 1))

    def _draw(self, count: int) -> Integers:
        if self.shape == "spherical":
            return samplers.spherical_laplace(self.scale, count, self._entropy)
        if len(self._pool) < count:
            gaussian = self.shape == "gaussian"
            sample = samplers.discrete_gaussian if gaussian else samplers.discrete_laplace
            self._pool = sample(self.scale, max(count, self._least_draw), self._entropy)
            self._least_draw = POOL_SIZE
        drawn, self._pool = self._pool[:count], self._pool[count:]
        return drawn
