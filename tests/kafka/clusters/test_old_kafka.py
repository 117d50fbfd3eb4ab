"""Real Kafka 3.7. It needs a second set of jars and more JVMs, so it runs at full size only."""

import json
from contextlib import closing

import pytest

from tests.kafka.clusters.old_kafka import tiered_broker, zookeeper_brokers
from tests.kafka.clusters.records import padded, segments
from tests.support import FULL_SIZE, wait_for
from tests.workers.fleet import Fleet, account

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not FULL_SIZE, reason="needs STREAMDP_TEST_FULL_SIZE=1"),
]


@pytest.fixture(scope="class")
def brokers(java):
    with zookeeper_brokers(2) as brokers:
        yield brokers


@pytest.fixture
def tiered(java, tmp_path):
    # A broker for each test, since a reader can spoil its index of the remote segments.
    with tiered_broker() as broker, closing(Fleet(broker, tmp_path)) as fleet:
        yield fleet


@pytest.mark.parametrize("node", [1, 2], ids=["controller", "other"])
class TestZooKeeper:
    @pytest.fixture
    def fleet(self, brokers, node, tmp_path):
        with closing(Fleet(brokers[node], tmp_path)) as fleet:
            assert fleet.admin.list_topics(timeout=30).controller_id == 1  # it started first
            fleet.create(2)
            for partition in (0, 1):
                fleet.produce(20, partition)
            yield fleet

    def test_run_creates_its_model_topic(self, fleet, client):
        daemon = fleet.run(*client, "--model-topic", fleet.model_topic)
        daemon.reach(40)
        daemon.until(lambda: any(json.loads(m.value())["records"] == 40 for m in fleet.published()))
        assert fleet.group_offsets() == {0: 20, 1: 20}

    def test_a_learner_and_a_worker_create_their_topics(self, fleet, client):
        learner = fleet.learner(*client)
        fleet.worker(*client)
        assert account(learner, 40)["lost"] == 0
        assert fleet.group_offsets() == {0: 20, 1: 20}


def test_it_learns_every_record_from_tiered_storage(tiered, client):
    count, partitions = 3000, range(3)
    tiered.create(
        len(partitions), remote_storage_enable="true", segment_bytes=1 << 20, local_retention_ms=1
    )
    for partition in partitions:
        tiered.produce(padded(count, 800 * (partition + 1)), partition, batch_size=16_384)

    def mostly_remote(partition):
        files = segments(tiered.broker, tiered.topic, partition)
        return files and int(files[0].stem) > count // 2  # named by its first offset

    # Kafka 3.7 deletes no segment in its first 30 seconds.
    wait_for(lambda: all(map(mostly_remote, partitions)), 120)
    tiered.learn(count * len(partitions), *client, batch=100)
    assert tiered.group_offsets() == dict.fromkeys(partitions, count)
