"""Gives each step of a descent its gradient: from the whole batch, or from groups in turn."""

import numpy as np

from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.basis import Basis
from streamdp.schema.fit import Fit
from streamdp.schema.queries import Design, Records


class Gradients:
    """Each group has a whole budget to spend on its own steps.

    So G groups take 1/G of the time, and give G times the variance of the noise.
    """

    def __init__(self, fit: Fit, basis: Basis, records: Records, groups: int) -> None:
        self.size, self.groups = records.size, records.dealt(groups)
        self.encode(fit, basis)

    def encode(self, fit: Fit, basis: Basis) -> None:
        """Moves are then in this basis, and from this fit."""
        self._designs: list[Design] = []  # the old rows are freed first
        self._designs += (group.design(fit.encoding, fit.weights, basis) for group in self.groups)
        self._move, self._kept = np.zeros(fit.weights.shape), 1.0

    def go_to(self, move: Array, kept: float) -> None:
        """Moves are then from here, with no need to encode the records again."""
        self._move, self._kept = move + kept * self._move, kept * self._kept

    def at(self, step: int, move: Array, kept: float, share: float, last: float) -> list[Noisy]:
        """As `Design.gradient`, scaled to the whole batch."""
        count = len(self.groups)
        turn, move = step % count, move + kept * self._move
        sums = self._designs[turn].gradient(move, kept * self._kept, count * share, count * last)
        scale = self.size / self.groups[turn].size
        return [Noisy(each.values * scale, each.std * scale) for each in sums]
