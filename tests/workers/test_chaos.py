"""No record enters two sums, whatever happens to the workers and the learner."""

import threading
from contextlib import contextmanager

import pytest

from tests.kafka.pipeline import values
from tests.workers.fleet import account, freeze, settle, thaw

pytestmark = pytest.mark.slow

PARTITIONS = 6
SMALL_BATCHES = "--max-batch-size", 1000  # or they would grow until each took minutes to fill


@contextmanager
def steady_traffic(fleet):
    """Gives a list that holds the number of records produced."""
    producer = fleet.producer(enable_idempotence=True)  # or a retry would add to the count
    records, produced, done = values(20), [0], threading.Event()

    def produce():
        while not done.wait(0.1):
            for partition in range(PARTITIONS):
                for value in records:
                    producer.produce(fleet.topic, value, partition=partition)
            produced[0] += PARTITIONS * len(records)
            producer.poll(0)  # or its queue would fill with delivery reports

    thread = threading.Thread(target=produce)
    thread.start()
    try:
        yield produced
    finally:
        done.set()
        thread.join()
    assert producer.flush(30) == 0


def busy(worker):
    sent = worker.metric("worker_sums")
    worker.until(lambda: worker.metric("worker_sums") > sent)


def test_ranges_never_overlap_and_every_gap_is_counted(fleet):
    fleet.create(PARTITIONS)
    learner = fleet.learner(*SMALL_BATCHES, batch=None)
    with steady_traffic(fleet) as produced:
        killed, frozen, leaver = (fleet.worker() for _ in range(3))
        settle([killed, frozen, leaver], PARTITIONS)
        busy(killed)
        killed.kill()
        freeze(frozen)
        joiner = fleet.worker()
        settle([leaver, joiner], PARTITIONS)  # so the frozen one's session has expired
        busy(joiner)
        thaw(frozen)
        settle([frozen, leaver, joiner], PARTITIONS)

        busy(frozen)
        learner.kill()
        learner = fleet.learner(*SMALL_BATCHES, batch=None)
        busy(leaver)
        leaver.stop()
        settle([frozen, joiner], PARTITIONS)
        busy(joiner)
        joiner.kill()
        last = [frozen, fleet.worker(), fleet.worker()]
        settle(last, PARTITIONS)

    model = account(learner, produced[0])
    spans = fleet.spans()
    assert len(spans) == PARTITIONS
    sent = sum(end - start for ranges in spans.values() for start, end in ranges)
    assert model["records"] <= sent <= produced[0]
    assert model["lost"] < produced[0] / 4
    assert learner.metric("lost_records_total") == model["lost"]
    assert min(model["weights"][0][:3]) > 0  # it has learned which side is which
