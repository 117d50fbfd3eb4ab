"""A group that learners, scorers and other consumers are given by mistake to share."""

from contextlib import closing, contextmanager

import confluent_kafka as rdkafka
import pytest

from streamdp.errors import PrivacyError
from streamdp.kafka.client.base import Membership, open_client
from streamdp.kafka.client.config import client_config
from streamdp.kafka.client.exceptions import with_retries
from streamdp.kafka.scorer_consumer import ScorerConsumer
from streamdp.kafka.source import UpdatesSource
from streamdp.sources.ledger import Ledger
from tests.kafka.pipeline import CLIENTS
from tests.kafka.rights import Rights
from tests.support import wait_for
from tests.workers.fleet import account, working

# Kafka itself keeps a classic consumer out of a group of kafka-python's.
STRANGERS = [("kafka-python", "consumer"), ("confluent", "consumer"), ("confluent", "classic")]
BRIEF = {"session.timeout.ms": "1000"}  # for how long `run` waits for a group to empty


@contextmanager
def scorer(fleet, topic, **login):
    """The part of `serve` that deals with the group."""
    kafka = fleet.settings(topics=(topic,), **login).kafka
    config = client_config(kafka)
    with (
        closing(open_client(config)) as client,
        closing(ScorerConsumer(config, client, kafka)) as inbox,
    ):
        with_retries(inbox.begin, 30)
        yield inbox


@contextmanager
def stranger(fleet, protocol):
    options = {"group.id": fleet.group, "group.protocol": protocol, "enable.auto.commit": False}
    with closing(rdkafka.Consumer(fleet.client | options)) as consumer:
        consumer.subscribe([fleet.topic])
        yield consumer


@pytest.mark.slow
@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("same_topic", "live"),
    [
        pytest.param(True, False, id="stopped before its first score"),
        pytest.param(False, False, id="stopped, on another topic"),
        pytest.param(True, True, id="live, with its offsets reset"),
    ],
)
def test_no_learner_starts_in_the_scorers_group(fleet, client, same_topic, live):
    fleet.kafka_client, scored = client, fleet.topic if same_topic else f"{fleet.topic}-other"
    for topic in {fleet.topic, scored}:
        fleet.create(topic=topic)
    with scorer(fleet, scored) as inbox:
        if live:
            fleet.set_group_offset(0)
            inbox.take()
        with pytest.raises(PrivacyError, match="must hold them all" if live else "a --group each"):
            fleet.source(properties=BRIEF).start(Ledger(), None)
        learner = UpdatesSource(fleet.settings(updates_topic=fleet.updates_topic))
        with closing(learner), pytest.raises(PrivacyError, match="a --group each"):
            learner.start(Ledger(), None)
        with working(fleet) as worker:
            assert "a --group each" in str(wait_for(lambda: worker.failure, 20))
            assert worker.failure.exit_status == 3
        assert fleet.claims_topic not in fleet.admin.list_topics(timeout=30).topics


@pytest.mark.slow
@pytest.mark.parametrize(("client", "protocol"), STRANGERS)
def test_a_worker_stops_for_a_stranger_and_tells_what_it_then_skips(
    fleet, caplog, client, protocol
):
    fleet.kafka_client = client
    fleet.create(2)
    rights = Rights(fleet)  # those that docs/kafka.md lists, for both together
    written = fleet.model_topic, fleet.updates_topic, fleet.claims_topic
    topics = {fleet.topic: "read"} | dict.fromkeys(written, "read write create")
    rights.grant(topics, dict.fromkeys((fleet.group, f"{fleet.group}.learner"), "read"))
    learner, worker = fleet.learner(*rights.flags), fleet.worker(*rights.flags)
    worker.until(lambda: worker.metric("worker_partitions") == 2)
    with stranger(fleet, protocol) as consumer:
        wait_for(lambda: consumer.poll(0.05) or worker.process.poll() is not None, 20)
        assert worker.exit_status() == 3 and "another consumer has joined" in worker.log
    fleet.produce(30)
    fleet.set_group_offset(10)  # as the stranger's commit would
    with working(fleet):
        assert account(learner, 30)["lost"] == 10
    assert "moved the group's offset; skipping offsets 0 to 9" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("client", "protocol"), STRANGERS)
def test_so_does_a_scorer(fleet, caplog, client, protocol):
    fleet.kafka_client = client
    fleet.create(2)
    with scorer(fleet, fleet.topic) as inbox:
        inbox.take()
        refused = pytest.raises(PrivacyError, match="another consumer has joined")
        with stranger(fleet, protocol) as consumer, refused:
            wait_for(lambda: consumer.poll(0.05) or inbox.take(), 20)
        inbox.close()
    fleet.produce(30)
    fleet.set_group_offset(10)
    with scorer(fleet, fleet.topic) as inbox:
        assert wait_for(inbox.take).chunk.offsets[0] == 10
    assert "offset 10, which no scorer has committed" in caplog.text


@pytest.mark.parametrize("client", CLIENTS)
def test_a_scorer_stays_out_of_a_group_whose_workers_hide_their_offsets(fleet, client):
    fleet.kafka_client = client
    fleet.create()
    rights = Rights(fleet)
    rights.grant({fleet.topic: "read"}, {fleet.group: "read"})
    with closing(open_client(client_config(fleet.settings().kafka))) as other:
        worker = other.member(Membership(fleet.group, [fleet.topic], "workers"))
        with_retries(worker.join, 30)
        login = {"servers": rights.servers, "properties": rights.properties}
        with pytest.raises(PrivacyError, match="its workers'"), scorer(fleet, fleet.topic, **login):
            pass
        worker.leave()


@pytest.mark.parametrize("client", CLIENTS)
def test_a_learner_that_may_not_describe_the_group_leaves_it_to_the_workers(fleet, caplog, client):
    fleet.kafka_client = client
    fleet.create()
    rights = Rights(fleet)
    topics = {fleet.topic: "describe", fleet.updates_topic: "read create"}
    rights.grant(topics, {f"{fleet.group}.learner": "read"})
    login = {"servers": rights.servers, "properties": rights.properties}
    with closing(
        UpdatesSource(fleet.settings(updates_topic=fleet.updates_topic, **login))
    ) as source:
        source.start(Ledger(), None)
    assert "only the workers can check it" in caplog.text
