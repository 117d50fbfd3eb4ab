"""One worker at a time leads discovery: each survey builds on the last, and outdates other sums.

With a rare label it leads for longer, because each worker's newest noise has yet to cancel.
This is for accuracy alone. If two workers both take the lead, privacy is the same.
"""

from streamdp.clock import Clock
from streamdp.schema.document import Document

# Discovery is over well before this many batches, unless one worker's records show no field names.
LED_BATCHES = 512
SILENCE_SECONDS = 1.0


def needs_leader(model: Document) -> bool:
    training = model.training
    rare = training.worker_step is not None and training.worker_step.rare_label
    return (
        training.stage.discovering or rare
    ) and model.records < LED_BATCHES * training.batch_size


class DiscoveryLead:
    """A worker takes the lead once the model has stood still for `rank` × SILENCE_SECONDS."""

    def __init__(self, rank: int, clock: Clock) -> None:
        self._patience, self._clock = rank * SILENCE_SECONDS, clock
        self._learned = -1  # the model's records, if nobody else has added to them
        self._due_at = 0.0

    def note_own(self, records: int) -> None:
        self._learned += records

    def is_mine(self, model: Document) -> bool:
        if model.records != self._learned:
            self._learned, self._due_at = model.records, self._clock.monotonic() + self._patience
        return not needs_leader(model) or self._clock.monotonic() >= self._due_at
