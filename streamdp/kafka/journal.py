"""A topic that streamdp writes itself: models, updates or claims. Only partition 0 is used."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from kafka import errors
from kafka.protocol.admin import CreateTopicsRequest
from kafka.protocol.consumer import FetchRequest
from kafka.protocol.producer import ProduceRequest
from kafka.record import MemoryRecords, MemoryRecordsBuilder

from streamdp.errors import StreamdpError
from streamdp.kafka.background import RETRY_SECONDS, Outage
from streamdp.kafka.cluster import Cluster, Missing, check
from streamdp.kafka.topics import NEWEST, OLDEST, Partition, leader_of, list_partitions, log_offsets

MAX_VALUE_BYTES = 32 << 20

_FETCH_BYTES = 4 << 20
_BROKER_DEFAULT = -1
_ALL_REPLICAS = -1


class Entry(NamedTuple):
    key: bytes | None
    value: bytes | None  # None deletes the key


class Journal:
    """With a `config`, the topic is created if it is absent."""

    def __init__(self, cluster: Cluster, topic: str, config: Mapping[str, str] | None) -> None:
        self.topic = topic
        self.offset = 0  # where `read` goes on
        self._cluster, self._config = cluster, config
        self._known: Partition | None = None

    def locate(self) -> Partition:
        """Ask the brokers afresh."""
        self._known = None
        try:
            partitions = list_partitions(self._cluster, [self.topic])
        except Missing:
            if self._config is None:
                raise
            self._create(self._config)
            time.sleep(RETRY_SECONDS)  # until the brokers know of it
            partitions = list_partitions(self._cluster, [self.topic])
        self._known = next(iter(partitions.values()))
        return self._known

    def offsets(self) -> range:
        """Those that the topic holds now."""
        partition = self.locate()
        ends = (log_offsets(self._cluster, [partition], end) for end in (OLDEST, NEWEST))
        return range(*(end[partition.stream] for end in ends))

    def append(self, entries: Iterable[Entry]) -> int:
        """The first one's offset, once all replicas have them. After an Outage, they still may."""
        batch = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=1 << 30)
        for key, value in entries:
            batch.append(timestamp=None, key=key, value=value)
        batch.close()
        Topic = ProduceRequest.TopicProduceData
        data = Topic.PartitionProduceData(index=0, records=batch.buffer())
        request = ProduceRequest(
            transactional_id=None,
            acks=_ALL_REPLICAS,
            timeout_ms=int(self._cluster.config.request_seconds * 1000),
            topic_data=[Topic(name=self.topic, partition_data=[data])],
            max_version=9,
        )
        answer = self._ask(request).responses[0].partition_responses[0]
        too_large = errors.MessageSizeTooLargeError, errors.RecordListTooLargeError
        if errors.for_code(answer.error_code) in too_large:
            raise StreamdpError(
                f"a message of {batch.size_in_bytes()} bytes is too large for the topic "
                f"{self.topic!r}; raise the topic's max.message.bytes"
            )
        self._check(answer.error_code)
        return int(answer.base_offset)

    def read(self, wait_seconds: float = 0) -> Iterator[Entry]:
        """From `offset` to the end. If `offset` is not in the topic, from its start."""
        while True:
            answer = self._fetch(wait_seconds)
            if answer.error_code == errors.OffsetOutOfRangeError.errno:
                self.offset = self.offsets().start
                continue
            self._check(answer.error_code)
            for batch in MemoryRecords(answer.records or b""):
                for record in () if batch.is_control_batch else batch:
                    if record.offset >= self.offset:
                        yield Entry(record.key, record.value)
                self.offset = max(self.offset, batch.next_offset)
            if self.offset >= answer.high_watermark or not answer.records:
                return

    def _fetch(self, wait_seconds: float) -> Any:
        Topic = FetchRequest.FetchTopic
        wanted = Topic.FetchPartition(
            partition=0,
            current_leader_epoch=(self._known or self.locate()).leader_epoch,
            fetch_offset=self.offset,
            partition_max_bytes=_FETCH_BYTES,
        )
        request = FetchRequest(
            max_wait_ms=int(wait_seconds * 1000),
            min_bytes=1,
            topics=[Topic(topic=self.topic, partitions=[wanted])],
            forgotten_topics_data=[],
            min_version=11,
            max_version=12,
        )
        response = self._ask(request)
        self._check(response.error_code)
        if not response.responses:
            raise Outage("a quota on the Kafka broker is holding back this client")
        return response.responses[0].partitions[0]

    def _ask(self, request: Any) -> Any:
        try:
            return self._cluster.ask(leader_of(self._known or self.locate()), request)
        except Outage:
            self._known = None
            raise

    def _check(self, code: int) -> None:
        if code:
            self._known = None
        check(code, f"the topic {self.topic!r}")

    def _create(self, config: Mapping[str, str]) -> None:
        Topic = CreateTopicsRequest.CreatableTopic
        topic = Topic(
            name=self.topic,
            num_partitions=1,
            replication_factor=_BROKER_DEFAULT,
            assignments=[],
            configs=[Topic.CreatableTopicConfig(name=k, value=v) for k, v in config.items()],
        )
        response = self._cluster.ask_any(
            lambda: CreateTopicsRequest(topics=[topic], timeout_ms=5000, validate_only=False)
        )
        if (code := response.topics[0].error_code) != errors.TopicAlreadyExistsError.errno:
            check(code, f"creating the topic {self.topic!r}")
