"""Tells the operator of an input that is sorted by its label. It sees noisy values only."""

import logging

import numpy as np

from streamdp.schema.messages import Update
from streamdp.schema.spec import ModelSpec

log = logging.getLogger(__name__)

# A class that is this many times as common in one batch as in another is past any usual drift.
FACTOR = 5
# A measured share may be off by so many records at the usual noise, and by so much of its batch.
# Each is about five standard deviations, of a small batch and of a large one.
ERROR_RECORDS, ERROR_SHARE = 300, 0.01


class LabelOrder:
    """Compares the classes' shares between the batches of one run."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._slots, self._has_warned = spec, 0, False
        # Some batch surely had at most the one share, and some batch at least the other.
        self._lowest, self._highest = np.ones(len(spec.classes)), np.zeros(len(spec.classes))

    def note(self, update: Update) -> None:
        self._slots += update.records  # one survey may stand for many plain steps
        shares = update.results[-1].fit.notes.class_shares if update.results else None
        if shares is None or not self._slots or self._has_warned:
            return
        error = ERROR_SHARE + self._spec.slots_for(ERROR_RECORDS, update.topic) / self._slots
        usable, self._slots = shares.sum(), 0
        self._lowest = np.minimum(self._lowest, (shares + error) / usable)
        self._highest = np.maximum(self._highest, (shares - error) / usable)

    def warn(self) -> None:
        """Call after the commit: the shares are noisy answers, which a crash would draw again."""
        if self._has_warned:
            return
        moved = int(np.argmax(self._highest / self._lowest))
        if self._highest[moved] > FACTOR * self._lowest[moved]:
            self._has_warned = True
            log.warning(
                "the input seems to be sorted by its label: the class %r is under %.0f%% of one "
                "batch and over %.0f%% of another. The model then follows the last batches, and "
                "its probabilities are off. Shuffle the records, and do not split them into files "
                "or folders by their label",
                self._spec.classes[moved],
                np.ceil(100 * self._lowest[moved]),
                np.floor(100 * self._highest[moved]),
            )
