"""Reads all partitions of some topics, in an order that does not depend on what records hold.

Batches are cut by position, so the order must be public. A fetch ends after so many bytes, and
lengths are content. So the partitions take turns of so many *records*, however many fetches that
needs.
"""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from kafka import errors
from kafka.protocol.consumer import FetchRequest

from streamdp.kafka.background import Outage
from streamdp.kafka.batches import Damaged, Run, Value, read_runs
from streamdp.kafka.cluster import Cluster, check
from streamdp.kafka.config import Address
from streamdp.kafka.logs import report_gap, require_same_topics
from streamdp.kafka.topics import (
    NO_EPOCH,
    OLDEST,
    Partition,
    by_topic,
    leader_of,
    list_partitions,
    log_offsets,
)
from streamdp.limits import MAX_RECORD_BYTES
from streamdp.sources.base import Chunk

TURN_RECORDS = 2048

_FETCH_BYTES = 1 << 20
_RESPONSE_BYTES = 4 << 20
_CHUNK_BYTES = 6 << 20
_PARTITIONS_KEPT = 12  # how many may keep fetched records from one turn to the next
_WAIT_MS = 400
_METADATA_SECONDS = 3
_READ_COMMITTED = 1


class Truncated(Exception):
    def __init__(self, stream: str) -> None:
        self.stream = stream


class Piece(NamedTuple):
    """A turn's records, which may be none. A turn of very large records takes several pieces."""

    chunk: Chunk
    turn_end: int | None  # the offset after the turn, in its last piece


@dataclass
class Cursor:
    partition: Partition
    offset: int  # of the next record to hand over
    # For each leader epoch met: the first offset read in it, and the epoch.
    epochs: list[tuple[int, int]]
    stable_end: int = 0  # no transaction is open below this offset
    end: int = 0
    gap_end: int = 0  # retention has deleted what lay below
    runs: Iterator[Run] | None = None  # fetched, and not handed over yet
    put_back: Run | None = None

    def epoch_before(self, offset: int) -> int:
        return next((epoch for first, epoch in self.epochs[::-1] if first < offset), NO_EPOCH)

    def next_run(self) -> Run | None:
        run, self.put_back = self.put_back, None
        try:
            run = run or next(self.runs or iter(()), None)
        except Damaged:
            raise Outage(f"{self.partition.stream} has an unreadable batch of records") from None
        if run is None:
            self.runs = None
        return run

    def advance(self, run: Run, count: int, stop: int) -> slice:
        """Move past at most `count` of the run's records below the offset `stop`. Says which."""
        if run.epoch != self.epochs[-1][1]:
            self.epochs = [*self.epochs, (self.offset, run.epoch)]
        first = bisect_left(run.offsets, self.offset)
        last = min(first + count, bisect_left(run.offsets, stop, first))
        if last < len(run.offsets):
            self.offset, self.put_back = run.offsets[last], run
        else:
            self.offset = run.end
        return slice(first, last)

    def forget_fetched(self) -> None:
        self.runs, self.put_back = None, None


class Reader:
    """Starts at `offsets`. With `grow`, the topics' other partitions are read from their start."""

    def __init__(
        self,
        cluster: Cluster,
        partitions: dict[str, Partition],
        offsets: dict[str, int],
        epochs: dict[str, int],
        turn: int = TURN_RECORDS,
        grow: bool = True,
        largest_value: int = MAX_RECORD_BYTES,
    ) -> None:
        self.cursors = {
            stream: Cursor(partition, offsets[stream], [(-1, epochs.get(stream, NO_EPOCH))])
            for stream, partition in partitions.items()
        }
        self.skipped = 0
        self.behind = True  # the last round left records unread
        self._cluster, self._starts = cluster, dict(offsets)
        self._turn_records, self._grow, self._largest_value = turn, grow, largest_value
        self._ids = {partition.topic: partition.topic_id for partition in partitions.values()}
        self._refresh_at = time.monotonic() + _METADATA_SECONDS

    def read_round(self) -> Iterator[Piece]:
        """One turn for each partition. Trouble with some is raised after the others' turns."""
        trouble = self.look_ahead(0 if self.behind else _WAIT_MS)
        self.behind = False
        kept = 0
        for stream, cursor in self.cursors.items():
            try:
                if stream not in trouble:
                    yield from self._turn(cursor)
            except Outage as outage:
                trouble[stream] = outage
            kept += cursor.runs is not None
            if kept > _PARTITIONS_KEPT or cursor.offset >= cursor.stable_end:
                cursor.forget_fetched()
        if trouble:
            self._refresh_at = 0
            raise next(iter(trouble.values()))

    def look_ahead(self, wait_ms: int = 0) -> dict[str, Outage]:
        """Learn where each partition ends, and fetch for those that have nothing left."""
        if time.monotonic() >= self._refresh_at:
            self._refresh()
        return self._fetch(list(self.cursors.values()), wait_ms)

    def _refresh(self) -> None:
        cursors = dict(self.cursors)  # another thread reads them
        partitions = list_partitions(self._cluster, self._ids)
        require_same_topics(partitions, self._ids)
        for stream, partition in partitions.items():
            if stream in cursors:
                cursors[stream].partition = partition
            elif self._grow:
                cursors[stream] = Cursor(partition, self._starts.get(stream, 0), [(-1, NO_EPOCH)])
        self.cursors = cursors
        self._refresh_at = time.monotonic() + _METADATA_SECONDS

    def _turn(self, cursor: Cursor) -> Iterator[Piece]:
        left, stop = self._turn_records, cursor.stable_end
        more = cursor.offset < stop
        while more:
            offset, epochs = cursor.offset, cursor.epochs
            try:
                chunk = self._take(cursor, left, stop)
            except Outage:
                # What was read so far is not handed over, since it ends where a fetch did.
                cursor.offset, cursor.epochs = offset, epochs
                cursor.forget_fetched()
                raise
            left -= len(chunk.offsets)
            more = bool(chunk.offsets) and left > 0 and cursor.offset < stop
            yield Piece(chunk, None if more else cursor.offset)
        self.behind |= not left

    def _take(self, cursor: Cursor, count: int, stop: int) -> Chunk:
        """The next `count` records below the offset `stop`; fewer only if they are very large."""
        values: list[Value] = []
        offsets: list[int] = []
        size, fetched_at = 0, None
        while len(values) < count and cursor.offset < stop and size < _CHUNK_BYTES:
            if (run := cursor.next_run()) is None:
                if fetched_at == cursor.offset:
                    break  # compaction has emptied the rest
                fetched_at = cursor.offset
                for outage in self._fetch([cursor], 0).values():
                    raise outage
            elif run.end > cursor.offset:
                taken = cursor.advance(run, count - len(values), stop)
                values += run.values[taken]
                offsets += run.offsets[taken]
                size += run.size
        return Chunk(cursor.partition.stream, values, offsets, cursor.partition.topic)

    def _fetch(self, cursors: list[Cursor], wait_ms: int) -> dict[str, Outage]:
        trouble = {}
        led: dict[Address, list[Cursor]] = defaultdict(list)
        for cursor in cursors:
            try:
                led[leader_of(cursor.partition)].append(cursor)
            except Outage as outage:
                trouble[cursor.partition.stream] = outage
        requests = {leader: self._request(led[leader], wait_ms) for leader in led}
        for leader, response in self._cluster.ask_each(requests).items():
            for cursor in led[leader]:
                try:
                    self._accept(cursor, _answer_for(cursor.partition, response))
                except Outage as outage:
                    trouble[cursor.partition.stream] = outage
        return trouble

    def _request(self, cursors: list[Cursor], wait_ms: int) -> Any:
        Topic = FetchRequest.FetchTopic
        by_partition = {cursor.partition: cursor for cursor in cursors}
        uuids = {partition.topic: partition.uuid for partition in by_partition}

        def entry(partition: Partition) -> Any:
            cursor = by_partition[partition]
            return Topic.FetchPartition(
                partition=partition.number,
                current_leader_epoch=partition.leader_epoch,
                fetch_offset=cursor.offset,
                last_fetched_epoch=cursor.epochs[-1][1],
                partition_max_bytes=0 if cursor.runs else _FETCH_BYTES,
            )

        return FetchRequest(
            max_wait_ms=wait_ms,
            min_bytes=1,
            max_bytes=_RESPONSE_BYTES,
            isolation_level=_READ_COMMITTED,
            topics=[
                Topic(topic=name, topic_id=uuids[name], partitions=entries)
                for name, entries in by_topic(by_partition, entry)
            ],
            forgotten_topics_data=[],
            min_version=11,
            # From version 13, topics go by id, so a topic that was made again cannot be read.
            max_version=13 if all(uuids.values()) else 12,
        )

    def _accept(self, cursor: Cursor, answer: Any) -> None:
        stream = cursor.partition.stream
        if answer.error_code == errors.OffsetOutOfRangeError.errno:
            oldest = log_offsets(self._cluster, [cursor.partition], OLDEST)[stream]
            self._refresh()  # a topic that was made again is neither a gap nor a truncation
            if oldest <= cursor.offset:
                raise Truncated(stream)
            self.skipped += report_gap(stream, cursor.offset, oldest)
            cursor.epochs = [*cursor.epochs, (oldest - 1, NO_EPOCH)]
            cursor.offset = cursor.gap_end = oldest
            cursor.forget_fetched()
            return
        check(answer.error_code, f"the topic {cursor.partition.topic!r}")
        if answer.diverging_epoch is not None and answer.diverging_epoch.end_offset >= 0:
            raise Truncated(stream)
        cursor.end, cursor.stable_end = answer.high_watermark, answer.last_stable_offset
        if answer.records and cursor.runs is None:
            aborted = [(t.first_offset, t.producer_id) for t in answer.aborted_transactions or ()]
            cursor.runs = read_runs(answer.records, aborted, self._largest_value)


def _answer_for(partition: Partition, response: Any) -> Any:
    if isinstance(response, Outage):
        raise response
    check(response.error_code, f"the topic {partition.topic!r}")
    for topic in response.responses:
        if topic.topic == partition.topic or (partition.uuid and topic.topic_id == partition.uuid):
            for answer in topic.partitions:
                if answer.partition_index == partition.number:
                    return answer
    raise Outage("a quota on the Kafka broker is holding back this client")
