"""Reading under a quota, from large batches, and behind an open transaction."""

import pytest

from tests.clusters.quota import limit_fetching
from tests.clusters.records import batch_sizes, padded
from tests.kafka.pipeline import values

LARGE_BATCHES = {"batch_size": 1_000_000, "batch_num_messages": 100_000, "linger_ms": 10_000}


def test_it_learns_every_record_under_a_quota(broker, fleet, proxy, client):
    # Kafka averages over ten seconds, so the first 4 MB are free.
    fleet.create()
    fleet.produce(padded(2200, 3000), batch_size=16_384)
    limit_fetching(broker, fleet.group, 400_000)
    daemon = fleet.run(*client, "-X", f"client.id={fleet.group}", batch=100)
    daemon.reach(2200, seconds=90)
    daemon.stop()
    assert fleet.group_offsets() == {0: 2200}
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
