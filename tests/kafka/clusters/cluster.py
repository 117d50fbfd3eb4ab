"""Three real brokers that keep three copies, and a controller of its own."""

import contextlib
import time

import confluent_kafka as rdkafka
from confluent_kafka import admin
from kafka.protocol.consumer import OffsetFetchRequest, OffsetFetchResponse
from kafka.protocol.metadata import MetadataRequest, MetadataResponse

from tests.broker import HOST, Broker, free_ports, new_cluster_id
from tests.kafka.clusters.frames import ask
from tests.support import wait_for

CONTROLLER = 9
OFFSETS_TOPIC = "__consumer_offsets"
REPLICATED = {
    "default.replication.factor": "3",
    "offsets.topic.replication.factor": "3",
    "min.insync.replicas": "2",
    "auto.create.topics.enable": "false",
}


def poll(condition):
    """Wait for a condition that is costly to check, without starving the brokers."""
    return wait_for(lambda: condition() or time.sleep(0.2))


class Cluster:
    """Stands in for a Broker in a Pipeline: `address` names all three."""

    def __init__(self):
        cluster_id, quorum = new_cluster_id(), f"{HOST}:{free_ports(1)[0]}"
        shared = REPLICATED | {"controller.quorum.voters": f"{CONTROLLER}@{quorum}"}
        listeners = dict.fromkeys(("listeners", "advertised.listeners"), f"CONTROLLER://{quorum}")
        role = {"process.roles": "controller"} | listeners
        self._controller = Broker(properties=shared | role, node=CONTROLLER, cluster_id=cluster_id)
        self.brokers = {}
        for node in (1, 2, 3):
            broker = self.brokers[node] = Broker(node=node, cluster_id=cluster_id)
            broker.configure(shared | {"process.roles": "broker"} | broker.without_controller())
        self.address = ",".join(broker.address for broker in self.brokers.values())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in (*self.brokers.values(), self._controller):
            server.close()

    def start(self):
        """Brings back whatever is down, with every copy in sync and leaders where they began."""
        servers = self._controller, *self.brokers.values()
        for server in servers:
            server.launch()
        for server in servers:
            server.start()
        poll(lambda: all(len(part.isr_nodes) == 3 for part in self._partitions()))
        # Kafka would do this itself, but only after five minutes.
        client = admin.AdminClient({"bootstrap.servers": self.address, "log_level": 0})
        client.elect_leaders(rdkafka.ElectionType.PREFERRED).result(30)
        wait_for(
            lambda: all(part.leader_id == part.replica_nodes[0] for part in self._partitions())
        )

    def counts_on(self, broker):
        return any(broker.node in part.isr_nodes for part in self._partitions())

    def leaders(self, topic):
        return {
            self.brokers[part.leader_id] for part in self._partitions(topic) if part.leader_id > 0
        }

    def coordinator(self):
        """Of every group, as their offsets share a partition. None before the first group."""
        return next(iter(self.leaders(OFFSETS_TOPIC)), None)

    def committed(self, group):
        """The group's offset in each partition. Empty while its coordinator is moving."""
        request = OffsetFetchRequest(group_id=group, topics=None, version=5)
        for answer in self._ask_each(request, OffsetFetchResponse):
            if not answer.error_code:
                parts = (part for topic in answer.topics for part in topic.partitions)
                return {part.partition_index: part.committed_offset for part in parts}
        return {}

    def _partitions(self, topic=None):
        """As each broker that is up sees them, since they do not hear of a change at once."""
        return [
            part
            for answer in self._ask_each(MetadataRequest(topics=None, version=1), MetadataResponse)
            for found in answer.topics
            if topic in (None, found.name)
            for part in found.partitions
        ]

    def _ask_each(self, request, response_class):
        # A bare request to a dead broker fails at once, where an admin client would wait for it.
        for broker in self.brokers.values():
            with contextlib.suppress(ConnectionError):
                yield ask(broker.address, request, response_class)
