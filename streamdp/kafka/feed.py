"""Supplies chunks that are ready to decode, with slow waits moved to a background thread.

The client fetches ahead. The thread works only while the loop waits for it, and the loop reads a
backlog itself: two threads that pass records and the GIL to and fro are slower than one.
"""

import contextlib
import queue
import threading
import time

from streamdp.kafka.background import Background, Outage
from streamdp.kafka.reader import Piece, Reader
from streamdp.kafka.values.decoder import Preparer
from streamdp.sources.base import Chunk

_LAG_SECONDS = 1.0
_REGISTRY_RETRY_SECONDS = 1.0
# A trickle of records is read a few at a time, which costs far less than one by one.
_GATHER_SECONDS = 0.02


class Feed:
    """A Reader's chunks. Lag and idleness change only between turns, or they would leak lengths."""

    def __init__(self, reader: Reader, preparer: Preparer) -> None:
        self.reader = reader
        self._preparer = preparer
        # A SimpleQueue can block for ever if a signal wakes it just after its timeout.
        self._ready: queue.Queue[Piece] = queue.Queue()
        self._wanted = threading.Event()
        self._consumed = {stream: cursor.offset for stream, cursor in reader.cursors.items()}
        self.inside_turn = False
        self.waited = 0.0  # seconds, while no record was known to be unread
        self._reading = threading.Lock()
        self._healthy = False  # the reader's last step raised nothing
        self._error: Exception | None = None  # raised in the loop, for the thread to handle
        self.background = Background("kafka-feed", self._step, self._close)

    def take(self, timeout: float) -> list[Chunk]:
        self.background.raise_failure()
        if (piece := self._read_backlog(timeout)) is None:
            if self._ready.empty():
                self._wanted.set()
            began, caught_up = time.monotonic(), not self.held_up
            try:
                piece = self._ready.get(timeout=timeout)
            except queue.Empty:
                return []
            finally:
                self.waited += caught_up * (time.monotonic() - began)
        chunk, turn_end = piece
        self.inside_turn = turn_end is None
        if turn_end is not None:
            self._consumed[chunk.stream] = turn_end
        return [chunk] if chunk.offsets else []

    @property
    def held_up(self) -> bool:
        """Whether more is due. The wait depends on record content, so no batch may be cut now."""
        cursors = self.reader.cursors
        unread = any(self._consumed.get(s, 0) < cursors[s].stable_end for s in cursors)
        return unread or self.inside_turn or self.background.outage is not None

    def lag(self) -> dict[str, int]:
        return self.reader.lag(self._consumed)

    def _read_backlog(self, timeout: float) -> Piece | None:
        if self._preparer.may_wait or not self._reading.acquire(blocking=False):
            return None
        try:
            # A piece that the thread has read, or was asked for, comes first.
            if not self._healthy or self._wanted.is_set() or not self._ready.empty():
                return None
            piece = self.reader.read_backlog(timeout)
            return piece and piece._replace(chunk=self._preparer.prepare(piece.chunk))
        except Exception as error:
            self._healthy, self._error = False, error
            return None
        finally:
            self._reading.release()

    def _close(self) -> None:
        with self._reading:
            self._healthy = False
            self.reader.close()

    def _step(self) -> None:
        wanted = self._wanted.wait(_LAG_SECONDS)
        with self._reading:
            self._healthy, error, self._error = False, self._error, None
            if error:
                raise error
            if not wanted:
                self.reader.refresh()
            elif piece := self.reader.read():
                self._enqueue(piece)
            self._healthy = True
        if not self.reader.behind:
            self.background.stopping.wait(_GATHER_SECONDS)

    def _enqueue(self, piece: Piece) -> None:
        """Prepare and queue a piece. All partitions wait out a registry outage, keeping order."""
        while not self.background.stopping.is_set():
            try:
                prepared = piece._replace(chunk=self._preparer.prepare(piece.chunk))
                self.background.outage = None
                self._wanted.clear()
                self._ready.put(prepared)
                return
            except Outage as outage:
                self.background.outage = str(outage)
                self.background.stopping.wait(_REGISTRY_RETRY_SECONDS)
                with contextlib.suppress(Outage):
                    self.reader.refresh()  # keeps the lag current
