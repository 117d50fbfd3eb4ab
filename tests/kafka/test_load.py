"""Crashes of the daemon and restarts of the broker, under load."""

import itertools
import json
import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.kafka.pipeline import values
from tests.support import FULL_SIZE, http

pytestmark = pytest.mark.slow

KILLS = 30 if FULL_SIZE else 12
BATCH = 50
PARTITIONS = 4


def produce_until(pipeline, done):
    """Returns how many records were written, each of them once."""
    producer = pipeline.producer(enable_idempotence=True)
    batch, outcomes = values(BATCH), []
    partitions = itertools.cycle(range(PARTITIONS))
    while not done.wait(0.005 if FULL_SIZE else 0.025):
        for value in batch if len(producer) < 50_000 else []:
            producer.produce(
                pipeline.topic,
                value,
                partition=next(partitions),
                on_delivery=lambda error, _: outcomes.append(error),
            )
        producer.poll(0)
    assert producer.flush(60) == 0 and not any(outcomes)
    return len(outcomes)


@pytest.mark.timeout(600)
def test_no_record_is_lost_or_used_twice_and_no_step_has_two_values(pipeline, own_broker):
    pipeline.create(PARTITIONS)
    seen = defaultdict(set)

    def note(document):
        model = json.loads(document)
        seen[model["id"], model["step"]].add(document.strip())
        return model["records"]

    def served(daemon):
        status, body, _ = http(daemon.port, "/v1/model")
        return note(body) if status == 200 else -1

    def start():
        return pipeline.run("--model-topic", pipeline.model_topic, batch=BATCH)

    def crash(restart_broker):
        daemon = start()
        daemon.until(lambda: served(daemon) >= 0)
        if restart_broker:
            own_broker.restart()
            before = served(daemon)
            daemon.until(lambda: served(daemon) > before)
        # Some kills land before the first new step, and most in the middle of things.
        deadline = time.monotonic() + random.uniform(0, 2 if FULL_SIZE else 0.4)
        daemon.until(lambda: served(daemon) >= 0 and time.monotonic() > deadline)
        daemon.kill()

    done = threading.Event()
    with ThreadPoolExecutor() as pool:
        producing = pool.submit(produce_until, pipeline, done)
        try:
            for kill in range(KILLS):
                crash(restart_broker=kill in (KILLS // 3, 2 * KILLS // 3))
        finally:
            done.set()
    produced = producing.result()

    daemon = start()
    daemon.reach(produced, seconds=300)  # the slower the machine, the longer the backlog
    daemon.stop()
    assert f"{produced:,} records read" in daemon.log
    assert sum(pipeline.group_offsets().values()) == produced
    counts = [note(message.value()) for message in pipeline.published()]
    assert counts[-1] == produced and len(counts) > KILLS
    assert len({model_id for model_id, _ in seen}) == 1
    assert all(len(documents) == 1 for documents in seen.values())
