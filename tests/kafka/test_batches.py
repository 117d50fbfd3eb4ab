"""How the default learner sizes its batches on a topic."""

import json

import pytest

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
