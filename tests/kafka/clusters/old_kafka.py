"""Kafka 3.7, in the two forms that differ most from today's: on ZooKeeper, and tiered."""

from contextlib import ExitStack, contextmanager

from tests.broker import HOST, Broker

PROFILE = "kafka-3.7"
KRAFT = ("process.roles", "node.id", "controller.listener.names", "controller.quorum.voters")


class ZooKeeper(Broker):
    main_class = "org.apache.zookeeper.server.ZooKeeperServerMain"
    started = b"Using checkIntervalMs"

    def _format(self, cluster_id):
        pass

    def _settings(self):
        return {
            "dataDir": str(self.folder / "data"),
            "clientPortAddress": HOST,
            "clientPort": self.address.rpartition(":")[2],
            "admin.enableServer": "false",
        }


class ZooKeeperBroker(Broker):
    started = b"] started"

    def __init__(self, node, zookeeper):
        super().__init__(node=node, profile=PROFILE)
        own = {"broker.id": str(node), "zookeeper.connect": zookeeper.address}
        own["auto.create.topics.enable"] = "false"
        self.configure(dict.fromkeys(KRAFT) | self.without_controller() | own)

    def _format(self, cluster_id):
        pass  # it takes the cluster's id from ZooKeeper


@contextmanager
def zookeeper_brokers(count):
    """By node id."""
    with ExitStack() as stack:
        zookeeper = stack.enter_context(ZooKeeper(profile=PROFILE))
        nodes = range(1, count + 1)
        yield {node: stack.enter_context(ZooKeeperBroker(node, zookeeper)) for node in nodes}


def tiered_broker():
    """It moves closed segments to a folder at once, and is quick to delete its own copies."""
    broker = Broker(profile=PROFILE)
    (broker.folder / "remote").mkdir()
    store = "org.apache.kafka.server.log.remote.storage.LocalTieredStorage"
    broker.configure(
        {
            # Before 3.9 a controller's listener may not be advertised.
            "advertised.listeners": f"PLAIN://{broker.address}",
            "remote.log.storage.system.enable": "true",
            "remote.log.storage.manager.class.name": store,
            "remote.log.storage.manager.impl.prefix": "rsm.config.",
            "rsm.config.dir": str(broker.folder / "remote"),
            "remote.log.metadata.manager.listener.name": "PLAIN",
            "remote.log.metadata.manager.impl.prefix": "rlmm.config.",
            "rlmm.config.remote.log.metadata.topic.replication.factor": "1",
            "rlmm.config.remote.log.metadata.topic.num.partitions": "1",
            "remote.log.manager.task.interval.ms": "500",
            "log.retention.check.interval.ms": "500",
        }
    )
    return broker
