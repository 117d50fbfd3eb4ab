"""Publishing to the model topic, on the real broker."""

import pytest
from confluent_kafka.admin import ConfigResource

from streamdp.config import make_settings
from streamdp.errors import StreamdpError
from streamdp.http.metrics import DaemonCollector
from streamdp.http.status import DaemonStatus
from streamdp.kafka.topics.models import ModelTopic
from streamdp.schema.spec import ModelSpec
from tests.support import wait_for


def test_a_large_model_reaches_a_new_compacted_topic(pipeline, each_client):
    models = ModelTopic(pipeline.settings(model_topic=pipeline.model_topic).kafka)
    document = b"7" * (12 << 20)
    models.publish(document)
    (message,) = wait_for(pipeline.published)
    models.close()
    assert (message.key().decode(), message.value() == document) == (pipeline.group, True)
    (config,) = pipeline.admin.describe_configs([ConfigResource("topic", message.topic())]).values()
    assert config.result()["cleanup.policy"].value == "compact"


def test_a_model_that_its_topic_cannot_hold_is_an_error(pipeline):
    pipeline.create(topic=pipeline.model_topic, max_message_bytes="1000")
    models = ModelTopic(pipeline.settings(model_topic=pipeline.model_topic).kafka)
    with pytest.raises(StreamdpError, match=r"max\.message\.bytes"):
        wait_for(lambda: models.publish(b"7" * 2000))


@pytest.mark.slow
def test_a_model_topic_that_cannot_be_reached_shows_in_a_metric(pipeline, own_broker):
    settings = make_settings(
        epsilon=1, servers=own_broker.address, model_topic=pipeline.model_topic
    )
    models = ModelTopic(settings.kafka)
    status = DaemonStatus(ModelSpec(settings), model_topic_outage=lambda: models.outage)

    def failing():
        metrics = {metric.name: metric for metric in DaemonCollector(status).collect()}
        return metrics["streamdp_model_topic_failing"].samples[0].value

    assert not failing()
    own_broker.stop()
    models.publish(b"{}")
    wait_for(failing)
    own_broker.start()
    wait_for(lambda: not failing())
    models.close()
    assert [message.value() for message in pipeline.published()] == [b"{}"]
