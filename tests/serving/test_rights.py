"""The rights that docs/kafka.md gives a scorer, on the real broker's authorizer."""

import pytest

from tests.kafka.pipeline import choose
from tests.kafka.rights import Rights
from tests.serving.models import model, records
from tests.serving.test_kafka import Outputs, keyed, send


@pytest.mark.slow
def test_a_scorer_needs_only_the_documented_rights(pipeline, each_client, serve):
    pipeline.create()
    pipeline.create(topic=pipeline.model_topic)
    pipeline.produce([(b"learners", model(1))], topic=pipeline.model_topic)
    send(pipeline, pipeline.topic, keyed(records(5)))
    rights, scored = Rights(pipeline), Outputs(pipeline, 1)
    topics = {pipeline.topic: "read", pipeline.model_topic: "read", scored.topic: "write create"}
    rights.grant(topics, {pipeline.group: "read"})
    flags = "--model-topic", pipeline.model_topic, "--from-beginning", *choose(each_client)
    scorer = serve(*scored.flags, *rights.flags, *flags)
    scorer.until(lambda: pipeline.group_offsets() == {0: 5})
    scorer.until(lambda: len(scored.read()) == 5)
    scored.close()
