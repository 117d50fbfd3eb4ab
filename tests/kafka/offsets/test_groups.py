"""What a missing ACL hides from streamdp might be a use of its records, so it stops."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from streamdp.errors import PrivacyError
from streamdp.kafka.client.base import open_client
from streamdp.kafka.client.config import client_config
from streamdp.kafka.client.exceptions import with_retries
from streamdp.kafka.source import KafkaSource
from streamdp.kafka.topics.claims import Claim, ClaimsTopic
from streamdp.settings import PrivacySettings
from streamdp.sources.ledger import KafkaEntry, Ledger
from tests.kafka.rights import Rights

TOKEN = "0123456789abcdef" * 2


@pytest.fixture
def rights(pipeline, each_client):
    """Those that docs/kafka.md lists for one process."""
    pipeline.create()
    pipeline.produce(30)
    rights = Rights(pipeline)
    topics = {pipeline.topic: "read", pipeline.model_topic: "write create"}
    rights.grant(topics, {pipeline.group: "read"})
    return rights


@pytest.fixture
def other(pipeline):
    """The client of another instance, which may do anything."""
    kafka = pipeline.settings(kafka_client="kafka-python").kafka
    with closing(open_client(client_config(kafka))) as client:
        yield client


def use(client, group, topic, offset):
    (partition,) = client.partitions([topic]).values()
    with_retries(lambda: client.alter_offsets(group, {partition: offset}, TOKEN), 30)
    return {topic: partition.topic_id}


def start(pipeline, rights, entry, **privacy):
    settings = pipeline.settings(servers=rights.servers, properties=rights.properties)
    with closing(KafkaSource(replace(settings, privacy=PrivacySettings(**privacy)))) as source:
        return source.start(Ledger({f"{pipeline.topic}:0": 10}, kafka=entry), None)


@pytest.mark.slow
def test_a_former_group_must_be_read(pipeline, rights, other):
    former = f"{pipeline.group}-old"
    pipeline.learn(30, "--group", former)
    pipeline.produce(20)
    use(other, former, pipeline.topic, 40)

    refused = pipeline.run(*rights.flags)
    assert refused.exit_status() == 3
    assert f"former group {former!r}" in refused.log and "Grant it Describe" in refused.log
    rights.grant(groups={former: "describe"})
    model = pipeline.learn(40, *rights.flags, "--model-topic", pipeline.model_topic)
    assert model["offsets"] == {f"{pipeline.topic}:0": 50} and pipeline.published()


def test_so_must_the_group_behind_a_warm_start(pipeline, rights, other):
    old = f"{pipeline.group}-old"
    origin = KafkaEntry(old, topic_ids=use(other, old, pipeline.topic, 20))
    with pytest.raises(PrivacyError, match=f"former group {old!r}"):
        start(pipeline, rights, KafkaEntry(origins=(origin,)))


def test_a_former_group_must_show_its_offsets_on_earlier_topics(pipeline, rights, other):
    old = earlier = f"{pipeline.topic}-old"
    pipeline.create(topic=earlier)
    entry = KafkaEntry(old, topic_ids=use(other, old, earlier, 7))
    rights.grant(groups={old: "describe"})
    with pytest.raises(PrivacyError, match=f"earlier topic {earlier!r}"):
        start(pipeline, rights, entry)
    rights.grant({earlier: "describe"})
    assert start(pipeline, rights, entry).offsets[f"{earlier}:0"] == 7


def test_its_own_group_must_show_them_only_if_keys_are_counted(pipeline, rights, other):
    earlier = f"{pipeline.topic}-old"
    pipeline.create(topic=earlier)
    entry = KafkaEntry(pipeline.group, topic_ids=use(other, pipeline.group, earlier, 7))
    for counted in {"person": "id"}, {"event_id": "id"}:
        with pytest.raises(PrivacyError, match=f"earlier topic {earlier!r}"):
            start(pipeline, rights, entry, **counted)
    assert not start(pipeline, rights, entry).rolled_back


@pytest.mark.parametrize("sign", ["the topic shows", "the state knows"])
def test_claims_must_be_read_if_there_were_workers(pipeline, rights, other, sign):
    ((stream, partition),) = other.partitions([pipeline.topic]).items()
    with closing(ClaimsTopic(other, pipeline.group, create=True)) as claims:
        claims.write(TOKEN, [Claim(stream, 20, partition.topic_id, 1)])
    topic, entry = f"{pipeline.group}.claims", KafkaEntry(workers=pipeline.group)
    if sign == "the topic shows":
        entry = KafkaEntry()
        rights.grant({topic: "describe"})
    with pytest.raises(PrivacyError, match=f"Read on the topic {topic!r}"):
        start(pipeline, rights, entry)
    rights.grant({topic: "read"})
    assert start(pipeline, rights, entry).offsets == {stream: 20}
