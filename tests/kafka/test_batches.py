"""How the default learner sizes its batches on a topic, and what a crash does to one."""

import json

import pytest

from streamdp import Model
from tests.harness import accuracy
from tests.support import sphere

pytestmark = pytest.mark.slow


def test_a_live_topic_gives_a_model_soon_and_a_backlog_fills_one_batch(pipeline):
    pipeline.create(2)
    daemon = pipeline.run("--model-topic", pipeline.model_topic, batch=None)
    daemon.reach(0)
    for sent in range(400, 1201, 400):
        pipeline.produce(400)
        daemon.until(
            lambda n=sent: daemon.model()["records"] or daemon.metric("waiting_records") == n
        )
    first = daemon.until(lambda: daemon.model()["records"])
    assert 750 <= first <= 1200
    daemon.stop()

    for partition in range(2):
        pipeline.produce(15_000, partition)
    pipeline.learn(31_200, "--model-topic", pipeline.model_topic, batch=None)
    sizes = {json.loads(message.value())["records"] for message in pipeline.published()}
    assert sizes <= {0, first, 1200, 31_200}


def test_a_kill_among_a_batchs_steps_loses_nothing_and_uses_nothing_twice(pipeline):
    pipeline.configure(max_batch_size=5000, steps=1000)
    pipeline.create()
    pipeline.produce(10_000)
    daemon = pipeline.run(batch=None)
    first = daemon.reach(5000)
    daemon.until(lambda: daemon.metric("waiting_records") and not daemon.metric("source_lag"))
    daemon.kill()
    assert pipeline.group_offsets() == {0: 5000}

    pipeline.configure()
    model = pipeline.learn(10_000, batch=None)
    assert (model["id"], model["step"]) == (first["id"], first["step"] + 1)
    assert pipeline.group_offsets() == {0: 10_000}
    assert accuracy(Model.from_json(json.dumps(model)), sphere(1000, seed=1)) > 0.95
