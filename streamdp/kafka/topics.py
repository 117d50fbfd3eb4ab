"""What the brokers say about topics: their ids, partitions, leaders and offsets."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from kafka import errors
from kafka.protocol.consumer import ListOffsetsRequest, OffsetForLeaderEpochRequest
from kafka.protocol.metadata import MetadataRequest

from streamdp.errors import SettingsError
from streamdp.kafka.background import Outage
from streamdp.kafka.cluster import Cluster, Missing, check
from streamdp.kafka.config import Address
from streamdp.sources.ledger import stream_name

T = TypeVar("T")

OLDEST, NEWEST = -2, -1
NO_EPOCH = -1


class Partition(NamedTuple):
    topic: str
    number: int
    uuid: UUID | None  # the topic's
    leader: Address | None
    leader_epoch: int

    @property
    def stream(self) -> str:
        return stream_name(self.topic, self.number)

    @property
    def topic_id(self) -> str:
        """As Kafka's own tools print it. Empty if the broker gives topics no id."""
        return base64.urlsafe_b64encode(self.uuid.bytes).decode().rstrip("=") if self.uuid else ""


def list_partitions(cluster: Cluster, topics: Iterable[str]) -> dict[str, Partition]:
    """Every partition of these topics, by stream."""
    names = [MetadataRequest.MetadataRequestTopic(name=topic) for topic in sorted(set(topics))]
    metadata = cluster.ask_any(
        lambda: MetadataRequest(topics=names, allow_auto_topic_creation=False, min_version=9)
    )
    cluster.brokers = {node.node_id: Address(node.host, node.port) for node in metadata.brokers}
    partitions = []
    for topic in metadata.topics:
        if topic.error_code == errors.UnknownTopicOrPartitionError.errno:
            raise Missing(f"the topic {topic.name!r} does not exist")
        if topic.error_code == errors.InvalidTopicError.errno:
            raise SettingsError(f"{topic.name!r} is not a valid name for a topic")
        check(topic.error_code, f"the topic {topic.name!r}")
        for part in topic.partitions:
            leader = cluster.brokers.get(part.leader_id)
            partitions.append(
                Partition(
                    topic.name, part.partition_index, topic.topic_id, leader, part.leader_epoch
                )
            )
    return {partition.stream: partition for partition in sorted(partitions)}


def by_topic(
    partitions: Iterable[Partition], entry: Callable[[Partition], T]
) -> Iterable[tuple[str, list[T]]]:
    """An entry for each partition, grouped as requests want them."""
    entries = defaultdict(list)
    for partition in partitions:
        entries[partition.topic].append(entry(partition))
    return entries.items()


def leader_of(partition: Partition) -> Address:
    if partition.leader is None:
        raise Outage(f"the partition {partition.stream} has no leader")
    return partition.leader


def log_offsets(cluster: Cluster, partitions: Iterable[Partition], which: int) -> dict[str, int]:
    """The OLDEST or NEWEST offset of each partition."""
    Topic = ListOffsetsRequest.ListOffsetsTopic

    def entry(partition: Partition) -> Any:
        return Topic.ListOffsetsPartition(
            partition_index=partition.number,
            current_leader_epoch=partition.leader_epoch,
            timestamp=which,
        )

    offsets = {}
    for leader, led in _by_leader(partitions):
        topics = [Topic(name=name, partitions=entries) for name, entries in by_topic(led, entry)]
        request = ListOffsetsRequest(replica_id=-1, isolation_level=0, topics=topics, max_version=9)
        for topic in cluster.ask(leader, request).topics:
            for answer in topic.partitions:
                check(answer.error_code, f"the topic {topic.name!r}")
                offsets[stream_name(topic.name, answer.partition_index)] = answer.offset
    return offsets


def epoch_ends(cluster: Cluster, epochs: dict[Partition, int]) -> dict[str, int]:
    """Where each of these leader epochs ends in today's log; -1 if the log never had it."""
    Topic = OffsetForLeaderEpochRequest.OffsetForLeaderTopic

    def entry(partition: Partition) -> Any:
        return Topic.OffsetForLeaderPartition(
            partition=partition.number,
            current_leader_epoch=partition.leader_epoch,
            leader_epoch=epochs[partition],
        )

    ends = {}
    for leader, led in _by_leader(epochs):
        topics = [Topic(topic=name, partitions=entries) for name, entries in by_topic(led, entry)]
        asked = {partition.stream: epochs[partition] for partition in led}
        request = OffsetForLeaderEpochRequest(replica_id=-1, topics=topics)
        for topic in cluster.ask(leader, request).topics:
            for answer in topic.partitions:
                check(answer.error_code, f"the topic {topic.topic!r}")
                stream = stream_name(topic.topic, answer.partition)
                ends[stream] = answer.end_offset if answer.leader_epoch == asked[stream] else -1
    return ends


def _by_leader(partitions: Iterable[Partition]) -> Iterator[tuple[Address, list[Partition]]]:
    led = defaultdict(list)
    for partition in partitions:
        led[leader_of(partition)].append(partition)
    yield from led.items()
