"""Reads ahead on a thread of its own, and hands over chunks that are ready to decode."""

import contextlib
import queue
from collections import Counter
from collections.abc import Callable

from streamdp.kafka.background import Background, Outage
from streamdp.kafka.reader import Reader
from streamdp.kafka.values import Preparer
from streamdp.sources.base import Chunk

_CHUNKS_AHEAD = 2
_REGISTRY_RETRY_SECONDS = 1.0
# A trickle of records is read a few at a time, which costs far less than one by one.
_GATHER_SECONDS = 0.02


class Feed:
    def __init__(self, reader: Reader, preparer: Preparer, finish: Callable[[], None]) -> None:
        self.reader = reader
        self._preparer = preparer
        self._ready: queue.Queue[Chunk] = queue.Queue(_CHUNKS_AHEAD)
        self._read: Counter[str] = Counter()
        self._taken: Counter[str] = Counter()
        self.background = Background("kafka-feed", self._step, finish)

    def take(self, timeout: float) -> list[Chunk]:
        self.background.raise_failure()
        try:
            chunk = self._ready.get(timeout=timeout)
        except queue.Empty:
            return []
        self._taken[chunk.stream] += len(chunk.offsets)
        return [chunk]

    def lag(self) -> dict[str, int]:
        """The offsets not yet read, and the records read ahead but not yet taken."""
        return {
            stream: max(0, cursor.end - cursor.offset) + self._read[stream] - self._taken[stream]
            for stream, cursor in self.reader.cursors.items()
        }

    def _step(self) -> None:
        for chunk in self.reader.read_round():
            self._read[chunk.stream] += len(chunk.offsets)
            self._hand_over(chunk)
        if not self.reader.behind:
            self.background.stopping.wait(_GATHER_SECONDS)

    def _hand_over(self, chunk: Chunk) -> None:
        """All partitions wait for the registry, so that its outage does not change their order."""
        prepared = None
        while not self.background.stopping.is_set():
            try:
                if prepared is None:
                    prepared = self._preparer.prepare(chunk)
                    self.background.outage = None
                self._ready.put(prepared, timeout=0.2)
                return
            except queue.Full:
                pass
            except Outage as outage:
                self.background.outage = str(outage)
                self.background.stopping.wait(_REGISTRY_RETRY_SECONDS)
                with contextlib.suppress(Outage):
                    self.reader.look_ahead()  # keeps the lag current
