"""Reads partitions round-robin, in an order that does not depend on what records hold.

Batches are cut by position, so the order must be public. A client interleaves partitions by its
fetches, which end after so many bytes, and lengths are content. So each partition has a buffer, and
they take *turns* of so many records. A turn's end is fixed before it begins, from the offsets that
the broker reports, and all partitions wait until it is reached, through a quota or an outage.
"""

import math
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from streamdp.kafka.background import Outage
from streamdp.kafka.client.base import NO_EPOCH, Client, Consumer, Partition, Records
from streamdp.kafka.client.exceptions import OffsetLost, UnreadableBatch
from streamdp.kafka.log_changes import LOOK_BACK, Truncated, report_gap, require_same_topics
from streamdp.sources.base import Chunk

TURN_RECORDS = 2048

_PIECE_BYTES = 6 << 20
_BUFFER_BYTES = 16 << 20  # for all the partitions that wait for their turn
_RECORD_BYTES = 100  # what a record takes in memory, beside its key and value
_IDLE_SECONDS = 0.4
_REFRESH_SECONDS = 1.0
_TRANSACTION_SECONDS = 2.0  # a transaction that is open for less is not reported


class Piece(NamedTuple):
    """The records of a turn, possibly none. A turn of very large records takes several pieces."""

    chunk: Chunk
    turn_end: int | None  # the offset after the turn, in its last piece


@dataclass
class Cursor:
    partition: Partition
    offset: int  # of the next record to hand over
    fetched: int  # all records below it are in the buffer, or were handed over
    # For each leader epoch met: the first offset read in it, and the epoch.
    epochs: list[tuple[int, int]]
    stable_end: int = 0  # no transaction is open below this offset
    end: int = 0
    gap_end: int = 0  # retention has deleted the records below this offset
    rechecked_epoch: int = NO_EPOCH
    unblocked_at: float = field(default_factory=time.monotonic)  # last time no transaction held it
    offsets: list[int] = field(default_factory=list)
    payloads: list[Any] = field(default_factory=list)
    size: float = 0

    def epoch_before(self, offset: int) -> int:
        return next((epoch for first, epoch in self.epochs[::-1] if first < offset), NO_EPOCH)

    def add(self, records: Records, payloads: list[Any]) -> None:
        offsets, epochs, known = records.offsets, records.epochs, self.epochs[-1][1]
        first = bisect_left(offsets, self.fetched)
        if first and NO_EPOCH != known < epochs[first - 1]:
            raise Truncated(records.stream)  # a later leader has written below what was read
        if not first and NO_EPOCH != known < epochs[0] != self.rechecked_epoch:
            # A client may miss that the new leader truncated the log. Rereading will show it.
            self.rechecked_epoch = epochs[0]
            raise OffsetLost
        if first == len(offsets):
            return
        for epoch in sorted(set(epochs[first:]) - {known}) if epochs[-1] != known else ():
            self.epochs = [*self.epochs, (offsets[epochs.index(epoch, first)], epoch)]
        self.offsets += offsets[first:] if first else offsets
        self.payloads += payloads[first:] if first else payloads
        texts = filter(None, chain(records.keys, records.values))
        self.size += sum(map(len, texts)) + _RECORD_BYTES * len(offsets)
        self.fetched = offsets[-1] + 1

    def take(self, count: int) -> Chunk:
        partition, held = self.partition, len(self.offsets)
        chunk = Chunk(
            partition.stream, self.payloads[:count], self.offsets[:count], partition.topic
        )
        del self.payloads[:count], self.offsets[:count]
        if count:
            self.offset, self.size = chunk.offsets[-1] + 1, self.size * (1 - count / held)
        return chunk


@dataclass
class _Turn:
    cursor: Cursor
    left: int  # records
    stop: int  # an offset


class Reader:
    """Reads from `offsets`. With `grow`, it reads the topics' other partitions from their start."""

    def __init__(
        self,
        client: Client,
        partitions: dict[str, Partition],
        offsets: dict[str, int],
        epochs: dict[str, int],
        turn: int = TURN_RECORDS,
        grow: bool = True,
        payloads: Callable[[Records], list[Any]] = Records.payloads,
    ) -> None:
        self._client, self._starts, self._epochs = client, dict(offsets), dict(epochs)
        self._turn_records, self._grow, self._payloads = turn, grow, payloads
        self._ids = {partition.topic: partition.topic_id for partition in partitions.values()}
        self.cursors = {stream: self._cursor(partition) for stream, partition in partitions.items()}
        self.skipped = 0
        self._turns: deque[_Turn] = deque()
        self._consumer: Consumer | None = None
        self._paused: set[str] = set()
        self._one_at_a_time = False
        self._refreshed_at = -math.inf

    @property
    def behind(self) -> bool:
        return any(cursor.offset < cursor.stable_end for cursor in self.cursors.values())

    @property
    def waiting(self) -> str | None:
        """The reason for lag when an open transaction blocks a partition, or None."""
        for stream, cursor in self.cursors.items():
            if self._refreshed_at - cursor.unblocked_at > _TRANSACTION_SECONDS:
                return f"{stream} waits behind an open transaction at offset {cursor.stable_end}"
        return None

    def lag(self, taken: dict[str, int]) -> dict[str, int]:
        return {s: max(0, c.end - taken.get(s, 0)) for s, c in self.cursors.items()}

    def read(self) -> Piece | None:
        """Return the next piece, or None if none came soon. It can continue after an Outage."""
        if not self._turns:
            self._begin_round()
        if not self._turns:
            return None
        if (piece := self._read_turn(_REFRESH_SECONDS, may_connect=True)) is None:
            self.refresh()  # a client that has lost its brokers just gives no records
            turn = self._turns[0]
            turn.stop = min(turn.stop, turn.cursor.end)
        return piece

    def read_backlog(self, seconds: float) -> Piece | None:
        """Like `read`, but only poll, for about `seconds`: never connect or refresh offsets."""
        if not self._turns and time.monotonic() - self._refreshed_at < _REFRESH_SECONDS:
            self._schedule_turns()
        return self._read_turn(seconds, may_connect=False) if self._turns else None

    def _read_turn(self, seconds: float, *, may_connect: bool) -> Piece | None:
        turn, deadline = self._turns[0], time.monotonic() + seconds
        cursor = turn.cursor
        while True:
            ready = min(turn.left, bisect_left(cursor.offsets, turn.stop))
            over = ready == turn.left or cursor.fetched >= turn.stop
            # Nothing is returned in an outage, since the buffer ends where a fetch did.
            if over or cursor.size >= _PIECE_BYTES:
                break
            if time.monotonic() > deadline or not (self._consumer or may_connect):
                return None
            self._fetch(cursor, min(seconds, 0.1))
        chunk = cursor.take(ready)
        turn.left -= ready
        if not over:
            return Piece(chunk, None)
        self._turns.popleft()
        cursor.offset = max(turn.stop, cursor.offset) if turn.left else cursor.offset
        return Piece(chunk, cursor.offset)

    def refresh(self) -> None:
        """Fetch each partition's end offsets. Once a second, also find gaps and new partitions."""
        now, ends = time.monotonic(), {}
        if full := now - self._refreshed_at >= _REFRESH_SECONDS:
            oldest = self._client.log_offsets(self._partitions(), "oldest")
            self._find_partitions()
            self._skip_gaps(oldest)
            ends = self._client.log_offsets(self._partitions(), "newest")
        for stream, stable_end in self._client.log_offsets(self._partitions(), "stable").items():
            cursor = self.cursors[stream]
            cursor.end = max(stable_end, ends.get(stream, cursor.end))
            if not cursor.offset >= cursor.stable_end == stable_end < cursor.end:
                cursor.unblocked_at = now
            cursor.stable_end = stable_end
        self._refreshed_at = now if full else self._refreshed_at

    def close(self) -> None:
        self._drop_consumer()
        self._client.close()

    def _begin_round(self) -> None:
        cursors = self.cursors.values()
        if not (self.behind or any(cursor.offsets for cursor in cursors)):
            self._fetch(None, _IDLE_SECONDS)  # returns as soon as a record arrives
        if not self.behind or time.monotonic() - self._refreshed_at >= _REFRESH_SECONDS:
            self.refresh()
        self._schedule_turns()

    def _schedule_turns(self) -> None:
        due = [cursor for cursor in self.cursors.values() if cursor.offset < cursor.stable_end]
        self._turns.extend(_Turn(cursor, self._turn_records, cursor.stable_end) for cursor in due)

    def _fetch(self, wanted: Cursor | None, seconds: float) -> None:
        consumer = self._consumer = self._consumer or self._open()
        try:
            if (paused := self._to_pause(wanted)) != self._paused:
                consumer.pause_only(paused)
                self._paused = paused
            for records in (polled := consumer.poll(seconds)):
                keyed = records._replace(keys=list(records.keys))  # they are read twice
                self.cursors[records.stream].add(keyed, self._payloads(keyed))
            if wanted and all(records.stream != wanted.partition.stream for records in polled):
                wanted.fetched = max(wanted.fetched, consumer.position(wanted.partition.stream))
        except Truncated:
            self._find_partitions()  # raises its own error if the topic was recreated
            raise
        except Outage as outage:
            self._drop_consumer()
            if not isinstance(outage, OffsetLost | UnreadableBatch):
                raise
            if isinstance(outage, UnreadableBatch) and self._one_at_a_time and wanted:
                stream = wanted.partition.stream
                raise Outage(f"{stream} has an unreadable batch of records") from None
            # The client does not name the partition. Read singly, the others get their turns first.
            self._one_at_a_time |= isinstance(outage, UnreadableBatch)

    def _to_pause(self, wanted: Cursor | None) -> set[str]:
        others = {stream: c for stream, c in self.cursors.items() if c is not wanted}
        if self._one_at_a_time:
            return set(others)
        room = _BUFFER_BYTES / len(self.cursors)
        full = {
            stream
            for stream, c in others.items()
            if c.size > room or (stream in self._paused and len(c.offsets) >= self._turn_records)
        }
        # A fetch for idle partitions alone would wait, and delay the next one for `full`.
        idle = {s for s, c in others.items() if full and wanted and c.fetched >= c.stable_end}
        return full | idle

    def _open(self) -> Consumer:
        oldest = self._client.log_offsets(self._partitions(), "oldest")
        newest = self._client.log_offsets(self._partitions(), "newest")
        # A recreated topic must not be taken for a gap or a truncation.
        require_same_topics(self._client, self._ids)
        self._skip_gaps(oldest)
        starts = {}
        for stream, cursor in self.cursors.items():
            if cursor.fetched > newest[stream]:
                raise Truncated(stream)
            # The last records are read again, so that their epoch is checked and the client has it.
            back = 0 if cursor.epochs[-1][1] == NO_EPOCH else LOOK_BACK
            starts[cursor.partition] = max(oldest[stream], cursor.fetched - back)
        return self._client.consumer(starts)

    def _skip_gaps(self, oldest: dict[str, int]) -> None:
        """Skip expired offsets. The buffer goes too, or the gap would start where a fetch ended."""
        for stream, first in oldest.items():
            cursor = self.cursors[stream]
            if (unread := max(cursor.offset, cursor.gap_end)) < first:
                self.skipped += report_gap(stream, unread, first)
                cursor.gap_end = cursor.fetched = first
                cursor.offsets, cursor.payloads, cursor.size = [], [], 0
                self._drop_consumer()

    def _drop_consumer(self) -> None:
        if self._consumer:
            self._consumer.close()
        self._consumer, self._paused = None, set()

    def _find_partitions(self) -> None:
        partitions = require_same_topics(self._client, self._ids)
        added = {s: self._cursor(p) for s, p in partitions.items() if s not in self.cursors}
        if added and self._grow:
            self.cursors = self.cursors | added  # another thread reads them
            self._drop_consumer()

    def _cursor(self, partition: Partition) -> Cursor:
        start = self._starts.get(partition.stream, 0)
        return Cursor(partition, start, start, [(-1, self._epochs.get(partition.stream, NO_EPOCH))])

    def _partitions(self) -> list[Partition]:
        return [cursor.partition for cursor in self.cursors.values()]
