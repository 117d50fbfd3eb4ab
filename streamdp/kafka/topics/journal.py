"""A topic that streamdp writes itself: models, updates or claims. Only partition 0 is used."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from streamdp.errors import StreamdpError
from streamdp.kafka.background import RETRY_SECONDS, Outage
from streamdp.kafka.client.base import MAX_VALUE_BYTES, Client, Consumer, Entry, Partition, Producer
from streamdp.kafka.client.exceptions import OffsetLost, TopicRejected, UnknownTopic

log = logging.getLogger(__name__)

UPDATES_CONFIG = {"cleanup.policy": "delete", "max.message.bytes": str(MAX_VALUE_BYTES)}
_TIMEOUT_SECONDS = 30
# Hosted services allow messages of 8 MiB at most, and segments of 50 MiB at least.
_HOSTED_LIMITS = {"max.message.bytes": str(8 << 20), "segment.bytes": str(50 << 20)}


class JournalRecord(NamedTuple):
    key: bytes | None
    value: bytes | None
    milliseconds: int  # in Unix time


class Journal:
    """Appends to and reads one topic. With a `config`, it creates the topic if that is absent."""

    def __init__(self, client: Client, topic: str, config: Mapping[str, str] | None) -> None:
        self.topic = topic
        self.partition: Partition | None = None  # as last located
        self._client, self._config = client, config
        self._offset = 0  # the next offset to read
        self._consumer: Consumer | None = None
        self._producer: Producer | None = None

    def locate(self) -> Partition:
        """Look the partition up again. A recreated topic is then read from its start."""
        try:
            partitions = self._client.partitions([self.topic])
        except UnknownTopic:
            if self._config is None:
                raise
            self._create(self._config)
            time.sleep(RETRY_SECONDS)  # until the brokers know of it
            partitions = self._client.partitions([self.topic])
        known, self.partition = self.partition, next(iter(partitions.values()))
        if known not in (None, self.partition):
            self.seek(0)
        return self.partition

    def offsets(self) -> range:
        """Return the range of offsets that the topic holds now."""
        partition = self.locate()
        oldest = self._client.log_offsets([partition], "oldest")
        newest = self._client.log_offsets([partition], "newest")
        return range(oldest[partition.stream], newest[partition.stream])

    def append(self, entries: Iterable[Entry]) -> int:
        """Write to all replicas and return the first offset. After an Outage, it may yet land."""
        entries = list(entries)
        if self.partition is None:
            self.locate()
        # The producer never retries, since a copy that comes late could undo a claim.
        self._producer = self._producer or self._client.producer(retry=False)
        try:
            offsets = self._producer.send(self.topic, entries, 0)
        except Outage:
            self.locate()
            raise
        if offsets[0] is None or None in offsets:
            size = sum(len(entry.value or b"") for entry in entries)
            raise StreamdpError(
                f"a message of {size} bytes is too large for the topic {self.topic!r}; "
                "raise the topic's max.message.bytes, or the property max.request.size"
            )
        return offsets[0]

    def seek(self, offset: int) -> None:
        """Read from `offset` next, or from the topic's start if it has no such offset."""
        if self._consumer:
            self._consumer.close()
        self._consumer, self._offset = None, offset

    def read(self, seconds: float = 0) -> list[JournalRecord]:
        """Return the next records, if any arrive within `seconds`."""
        if self._consumer is None:
            held = self.offsets()
            self._offset = self._offset if held.start <= self._offset <= held.stop else held.start
            self._consumer = self._client.consumer({self.locate(): self._offset})
        assert self.partition
        try:
            polled = self._consumer.poll(seconds)
            ends = [records.offsets[-1] + 1 for records in polled]
            self._offset = max(
                self._offset, *ends or [self._consumer.position(self.partition.stream)]
            )
        except Outage as outage:
            self.seek(self._offset)
            if isinstance(outage, OffsetLost):
                return []
            raise Outage(str(outage) or f"the topic {self.topic!r} is damaged") from None
        return [s for r in polled for s in map(JournalRecord, r.keys, r.values, r.milliseconds)]

    def catch_up(self) -> Iterator[JournalRecord]:
        """Yield the unread records, at least up to the topic's present end."""
        end, deadline = self.offsets().stop, time.monotonic() + _TIMEOUT_SECONDS
        if self._offset > end:
            self.seek(0)
        while self._offset < end:
            if stored := self.read(0.1):
                yield from stored
                deadline = time.monotonic() + _TIMEOUT_SECONDS
            elif time.monotonic() > deadline:
                raise Outage(f"the topic {self.topic!r} is slow to read")

    def close(self) -> None:
        self.seek(0)
        if self._producer:
            self._producer.close()

    def _create(self, config: Mapping[str, str]) -> None:
        policy = {"cleanup.policy": config["cleanup.policy"]}
        for attempt in config, policy | _HOSTED_LIMITS:
            try:
                return self._client.create_topic(self.topic, 1, attempt)
            except TopicRejected as error:
                log.warning("%s. Trying it with more modest settings", error)
        return self._client.create_topic(self.topic, 1, policy)
