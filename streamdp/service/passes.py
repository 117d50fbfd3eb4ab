"""One file, read several times."""

from collections.abc import Callable
from typing import Any

from streamdp.records.layout import Decoder
from streamdp.sources.base import Chunk, Health, Position, Source, Start


class PassesSource:
    """Each pass has its own stream, so its number is committed with its position."""

    def __init__(self, open_stream: Callable[[str], Source], stream: str, passes: int) -> None:
        self.health = Health()
        self.ended = False
        self._open_stream = open_stream
        self._finished: dict[str, Any] = {}  # the memos of earlier passes
        self._streams = [f"{stream}#{number}" for number in range(passes, 0, -1)]
        self._current = open_stream(self._streams.pop())

    def start(self, confirmed: Position, unconfirmed: Position | None) -> Start:
        self._positions = confirmed, unconfirmed
        return self._current.start(*self._positions)

    def decoder(self) -> Decoder | None:
        return self._current.decoder()

    def poll(self, timeout: float) -> list[Chunk]:
        if self._current.ended:
            self._finished = self.memo({})
            self._current.close()
            self._current = self._open_stream(self._streams.pop())
            self._current.start(*self._positions)
        chunks = self._current.poll(timeout)
        self.ended = self._current.ended and not self._streams
        return chunks

    def memo(self, offsets: dict[str, int]) -> dict[str, Any]:
        return self._finished | self._current.memo(offsets)

    def confirm(self, position: Position) -> bool:
        return True

    def close(self) -> None:
        self._current.close()
