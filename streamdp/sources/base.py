"""The contract between the daemon's loop and a source of records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from streamdp.records.layout import Decoder


class Position(Struct, frozen=True):
    """How far the records have been used. It is committed together with the model."""

    offsets: dict[str, int] = {}  # for each stream, the offset of the first unused record
    memo: dict[str, Any] = {}  # the source's own JSON, such as topic ids
    token: str = ""  # unique to one commit


class Chunk(NamedTuple):
    """Consecutive records of one stream: an input's name, or "topic:partition"."""

    stream: str
    payloads: Sequence[Any]
    offsets: Sequence[int]
    topic: str | None = None
    lines: Sequence[int] | None = None  # line numbers, for the log


class Start(NamedTuple):
    offsets: dict[str, int]  # where reading begins; never below the position that was kept
    keep_unconfirmed: bool = True  # False if someone else may have used the same records
    rolled_back: bool = False  # someone published past this state


@dataclass
class Health:
    """All but `held_up` is independent of the content of records, and is published."""

    up: bool = True
    reason: str | None = None  # why reading is paused
    lag: dict[str, int] = field(default_factory=dict)  # unread records, for each stream
    skipped: int = 0  # offsets passed over unread since the process started
    held_up: bool = False  # never published: a pause at a place that may depend on content


class Source(Protocol):
    """Used from one thread, in the order: start, decoder, then poll and confirm, then close."""

    health: Health
    ended: bool  # nothing more will come

    def start(self, confirmed: Position, unconfirmed: Position | None) -> Start:
        """Take hold of the input. `unconfirmed` was stored, but nothing behind it was exposed."""

    def decoder(self) -> Decoder | None:
        """None until enough of the input has arrived to know its format; poll until then."""

    def poll(self, timeout: float) -> list[Chunk]:
        """Whatever has arrived, each record once. Waits at most about `timeout` seconds."""

    def memo(self, offsets: dict[str, int]) -> dict[str, Any]:
        """What to store beside these offsets. Keys stored earlier stay, unless set to None."""

    def confirm(self, position: Position) -> bool:
        """Claim the records behind a stored position. False: not yet, so publish nothing.

        Raises PrivacyError if someone else may have used them.
        """

    def close(self) -> None: ...
