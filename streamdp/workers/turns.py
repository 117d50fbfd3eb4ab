"""Workers discover one at a time: each survey builds on the last, and outdates the others' sums.

This is for accuracy alone. If two workers both take it to be their turn, privacy is the same.
"""

import time

from streamdp.learning.document import Document

# Discovery is over well before this many batches, unless one worker's records show no field names.
BATCHES_IN_TURNS = 512
SILENCE_SECONDS = 1.0


def takes_turns(model: Document) -> bool:
    training = model.training
    return training.stage.length > 0 and model.records < BATCHES_IN_TURNS * training.batch_size


class Turn:
    """A worker takes the turn once the model has stood still for as many silences as its rank."""

    def __init__(self, rank: int) -> None:
        self._patience = rank * SILENCE_SECONDS
        self._learned = -1  # the model's records, if nobody else has added to them
        self._due_at = 0.0

    def note_own(self, records: int) -> None:
        self._learned += records

    def is_mine(self, model: Document) -> bool:
        if model.records != self._learned:
            self._learned, self._due_at = model.records, time.monotonic() + self._patience
        return not takes_turns(model) or time.monotonic() >= self._due_at
