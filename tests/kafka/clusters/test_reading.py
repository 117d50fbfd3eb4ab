"""Reading under a quota, from large batches, and behind an open transaction."""

import pytest

from streamdp.kafka.reader import TURN_RECORDS
from tests.kafka.clusters.frames import limit_fetching
from tests.kafka.clusters.records import batch_sizes, padded
from tests.kafka.pipeline import CLIENTS, choose, values

pytestmark = pytest.mark.slow

LARGE_BATCHES = {"batch_size": 1_000_000, "batch_num_messages": 100_000, "linger_ms": 10_000}


def test_under_a_quota_it_learns_the_same_model_whatever_the_lengths(broker, fleet, proxy):
    """With one seed, the weights are equal only if the records come in the same order."""
    count, daemons = TURN_RECORDS + 152, []
    for size in 3000, 100:
        fleet.create(2, topic := f"{fleet.topic}-{size}")
        fleet.produce(padded(count, size), 0, topic, batch_size=16_384)
        fleet.produce(values(count), 1, topic)
        for client in CLIENTS:
            fleet.group = f"{topic}-{client}"
            # Kafka averages over ten seconds, so the first 4 MB are free.
            limit_fetching(broker, fleet.group, 400_000)
            flags = *choose(client), "-X", f"client.id={fleet.group}", "--seed", 1
            daemons.append(fleet.run(*flags, topic=topic, state=fleet.group, batch=100))
    weights = [daemon.reach(2 * count, seconds=90)["weights"] for daemon in daemons]
    assert weights == [weights[0]] * 4 and any(weights[0][0])
    assert proxy.throttled_fetches


@pytest.mark.parametrize(
    "partitions",
    [[(9000, 100)] * 5, [(18_000, 100), (950, 1000), (50, 40_000)]],
    ids=["even", "uneven"],
)
def test_a_log_of_large_batches_is_fetched_about_once(broker, fleet, proxy, client, partitions):
    fleet.create(len(partitions))
    stored = 0
    for partition, (count, size) in enumerate(partitions):
        fleet.produce(padded(count, size), partition, **LARGE_BATCHES)
        sizes = batch_sizes(broker, fleet.topic, partition)
        assert max(sizes) > 900_000
        stored += sum(sizes)
    fleet.learn(sum(count for count, _ in partitions), *client, batch=1000)
    assert stored <= proxy.fetched_bytes < 1.5 * stored


def test_the_status_says_that_reading_waits_behind_an_open_transaction(fleet, client):
    fleet.create()
    fleet.produce(10)
    producer = fleet.producer(
        transactional_id=fleet.topic, enable_idempotence=True, transaction_timeout_ms=300_000
    )
    producer.init_transactions(30)
    daemon = fleet.run(*client)
    daemon.reach(10)
    assert daemon.status()["reason"] is None

    producer.begin_transaction()
    for value in values(10):
        producer.produce(fleet.topic, value, partition=0)
    assert producer.flush(30) == 0
    fleet.produce(10)
    daemon.until(lambda: "open transaction" in (daemon.status()["reason"] or ""))
    assert daemon.model()["records"] == 10

    producer.commit_transaction(30)
    daemon.reach(30)
    daemon.until(lambda: daemon.status()["reason"] is None)
