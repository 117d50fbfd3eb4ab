"""A worker's place in the consumer group. Kafka keeps the group, and its assignor divides."""

import uuid
from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.protocol.consumer import ConsumerProtocolSubscription

from streamdp.kafka.background import Outage
from streamdp.kafka.cluster import Cluster
from streamdp.kafka.group import Group
from streamdp.kafka.topics import Partition, by_topic, list_partitions


class WorkerGroup(Group):
    # Nobody else offers this name, so Kafka never lets workers share a group with other readers.
    assignor = "streamdp-workers"

    def __init__(self, cluster: Cluster, name: str) -> None:
        super().__init__(cluster, name, f"streamdp-worker-{uuid.uuid4().hex}")
        self._divided: set[str] = set()

    def share(self, partitions: dict[str, Partition]) -> dict[str, Partition]:
        """Join. Commits are accepted from now until someone else may hold any of the share."""
        if self._divided != partitions.keys():
            self.leave()  # or Kafka would hand back the old share, and divide nothing anew
        self._member = ""  # a commit that is still on its way can no longer land
        streams = self._take_share(partitions.values())
        self._divided = set(partitions)
        if not streams <= self._divided:
            raise Outage("the brokers do not agree on a topic's partitions yet")
        return {stream: partitions[stream] for stream in partitions if stream in streams}

    def _divide(self, members: Sequence[Any], partitions: Collection[Partition]) -> dict[str, Any]:
        subscribers = [
            SimpleNamespace(
                member_id=member.member_id,
                group_instance_id=member.group_instance_id,
                metadata=ConsumerProtocolSubscription.decode(member.metadata),
            )
            for member in members
        ]
        topics = {topic for subscriber in subscribers for topic in subscriber.metadata.topics}
        wanted = list_partitions(self._cluster, topics).values() if topics else ()
        numbers = dict(by_topic(wanted, lambda partition: partition.number))
        cluster = SimpleNamespace(partitions_for_topic=numbers.get)
        return dict(RoundRobinPartitionAssignor.assign(cluster, subscribers))

    def _shared(self) -> Exception:
        return Outage(
            f"the group {self._name!r} is full, or is held by something other than workers, "
            "such as a `streamdp run` without --updates-topic"
        )
