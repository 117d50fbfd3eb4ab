"""What one commit stores, and how the checkpoints of earlier formats are read."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamdp import codec
from streamdp.lineage.release_1 import from_release_1
from streamdp.settings import LearningSettings, Settings
from streamdp.sources.ledger import FileEntry, Framing, KafkaEntry, Ledger
from streamdp.training.state import LearnerState

_FRAMING_KEY = "framing of "


class Checkpoint(Struct, frozen=True):
    """Noisy values and the input behind them. It is written whole or not at all."""

    fixed: Settings
    learner: LearnerState
    ledger: Ledger
    document: msgspec.Raw  # the very bytes that are published, so that a restart repeats them
    updated_at: float
    counts_lost: bool = False
    learning: LearningSettings | None = None  # of the last run. Releases 1.0 and 1.1 kept none

    @property
    def settings(self) -> Settings:
        """As far as they decide what is done with records."""
        return replace(self.fixed, learning=self.learning or self.fixed.learning)

    @property
    def is_binding(self) -> bool:
        """A first try that never met a record, and never answered a worker, binds nothing."""
        answered = self.ledger.with_workers and self.learner.step
        return bool(self.learner.records or self.learner.lost or answered)


class _Position(Struct):
    """Format 1's ledger."""

    offsets: dict[str, int]
    memo: dict[str, Any]
    token: str


def upgraded(body: bytes, stored_format: int) -> bytes:
    for upgrade in (_from_format_1, _from_format_2)[stored_format - 1 :]:
        body = upgrade(body)
    return body


def _from_format_1(body: bytes) -> bytes:
    parts: dict[str, Any] = codec.decode(body, dict[str, msgspec.Raw])
    position = codec.decode(bytes(parts.pop("position")), _Position)
    memo = position.memo
    files = {
        key.removeprefix(_FRAMING_KEY): FileEntry(msgspec.convert(framing, Framing))
        for key, framing in memo.items()
        if key.startswith(_FRAMING_KEY)
    }
    kafka, with_workers = msgspec.convert(memo, KafkaEntry), memo.get("with_workers", False)
    ledger = Ledger(position.offsets, files, kafka, with_workers, position.token)
    return codec.encode(parts | {"ledger": ledger})


def _from_format_2(body: bytes) -> bytes:
    parts: dict[str, Any] = codec.decode(body, dict[str, msgspec.Raw])
    return codec.encode(parts | {"learner": from_release_1(bytes(parts["learner"]))})
