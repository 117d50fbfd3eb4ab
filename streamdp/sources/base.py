"""The contract between the daemon's loop and a source of records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from streamdp.formats.base import Decoder
from streamdp.sources.ledger import Ledger


class Chunk(NamedTuple):
    """Consecutive records of one stream: an input's name, or "topic:partition"."""

    stream: str
    payloads: Sequence[Any]
    offsets: Sequence[int]
    topic: str | None = None
    # For the log: the numbers of the records' lines or rows, and their file if there are several.
    lines: Sequence[int] | None = None
    unit: str = "line"
    file: str = ""

    def part(self, start: int, stop: int) -> "Chunk":
        at = slice(start, stop)
        lines = None if self.lines is None else self.lines[at]
        return self._replace(payloads=self.payloads[at], offsets=self.offsets[at], lines=lines)

    def extend(self, spans: dict[str, tuple[int, int]], start: int, stop: int) -> None:
        """Widens a batch's span of this stream over the records from `start` to `stop`."""
        first = spans[self.stream][0] if self.stream in spans else self.offsets[start]
        spans[self.stream] = first, self.offsets[stop - 1] + 1


class Start(NamedTuple):
    offsets: dict[str, int]  # where reading begins; never below the ledger that was kept
    keep_unconfirmed: bool = True  # False if someone else may have used the same records
    rolled_back: bool = False  # someone published past this state


@dataclass
class Health:
    """All but the last three is independent of the content of records, and is published."""

    up: bool = True
    reason: str | None = None  # why reading is paused
    waiting: str | None = None  # why there is lag, though it is not paused
    lag: dict[str, int] = field(default_factory=dict)  # unread records, for each stream
    skipped: int = 0  # offsets passed over unread since the process started
    held_up: bool = False  # never published: a pause at a place that may depend on content
    mid_record: bool = False  # never published: the writer has paused at a byte position
    waited: float = 0.0  # never published: the seconds so far with nothing to read


class Source(Protocol):
    """Used from one thread, in the order: start, decoder, then poll and confirm, then close."""

    health: Health
    ended: bool  # nothing more will come

    def start(self, confirmed: Ledger, unconfirmed: Ledger | None) -> Start:
        """Take hold of the input. `unconfirmed` was stored, but nothing behind it was exposed."""

    def decoder(self) -> Decoder | None:
        """None until enough of the input has arrived to know its format; poll until then."""

    def poll(self, timeout: float) -> list[Chunk]:
        """Whatever has arrived, each record once. Waits at most about `timeout` seconds.

        A timeout of 0 tells that the run is ending, and that nothing should be held back.
        """

    def note_used(self, stream: str, offset: int) -> None:
        """A batch has ended here, in the stream's newest chunk if it is a file."""

    def annotate(self, ledger: Ledger) -> Ledger:
        """With this source's own entries brought up to the ledger's offsets."""

    def confirm(self, ledger: Ledger) -> bool:
        """Claim the records behind a stored ledger. False: not yet, so publish nothing.

        Raises PrivacyError if someone else may have used them.
        """

    def close(self) -> None: ...
