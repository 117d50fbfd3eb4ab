"""One file, read several times."""

import re
from collections.abc import Callable

from streamdp.formats.base import Decoder
from streamdp.sources.base import Chunk, Health, Source, Start
from streamdp.sources.ledger import Ledger


def without_pass(stream: str) -> str:
    """The name of the input that a pass reads. A pass's stream is that name, # and its number."""
    return re.sub(r"#\d+$", "", stream)


class PassesSource:
    """Each pass has its own stream, so its number is committed with its position."""

    def __init__(self, open_stream: Callable[[str, bool], Source], stream: str, passes: int):
        """`open_stream` is given a pass's stream, and whether it is the first."""
        self.health = Health()
        self.ended = False
        self._open_stream = open_stream
        self._streams = [f"{stream}#{number}" for number in range(passes, 0, -1)]
        self._opened: dict[str, Source] = {}  # a pass's last batch ends after the next has begun
        self._open_next()

    def start(self, confirmed: Ledger, unconfirmed: Ledger | None) -> Start:
        self._ledgers = confirmed, unconfirmed
        return self._current.start(*self._ledgers)

    def decoder(self) -> Decoder | None:
        return self._current.decoder()

    def poll(self, timeout: float) -> list[Chunk]:
        if self._current.ended:
            self._current.close()
            self._open_next()
            self._current.start(*self._ledgers)
        chunks = self._current.poll(timeout)
        self.health = self._current.health
        self.ended = self._current.ended and not self._streams
        return chunks

    def note_used(self, stream: str, offset: int) -> None:
        self._opened[stream].note_used(stream, offset)

    def annotate(self, ledger: Ledger) -> Ledger:
        for source in self._opened.values():
            ledger = source.annotate(ledger)
        return ledger

    def confirm(self, ledger: Ledger) -> bool:
        return True

    def close(self) -> None:
        self._current.close()

    def _open_next(self) -> None:
        stream = self._streams.pop()
        self._current = self._opened[stream] = self._open_stream(stream, not self._opened)
