"""What streamdp/kafka/client/base.py promises, of each client, on the real broker."""

import base64
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import confluent_kafka as rdkafka
import pytest

from streamdp.errors import PrivacyError, SettingsError, StreamdpError
from streamdp.kafka.background import Outage
from streamdp.kafka.client.base import (
    SCORER_TOKEN,
    Entry,
    Membership,
    UsedOffset,
    has_role,
    open_client,
)
from streamdp.kafka.client.config import client_config
from streamdp.kafka.client.exceptions import (
    AccessDenied,
    GroupConflict,
    OffsetLost,
    Rebalance,
    TopicRejected,
    UnknownTopic,
    with_retries,
)
from tests.kafka.pipeline import CLIENTS
from tests.kafka.rights import Rights
from tests.support import wait_for


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def client(pipeline, each_client, stack):
    config = client_config(pipeline.settings(properties={"session.timeout.ms": "2000"}).kafka)
    return stack.enter_context(closing(open_client(config)))


@pytest.fixture
def two(pipeline, client):
    """The partitions of the test's topic."""
    pipeline.create(2)
    return list(client.partitions([pipeline.topic]).values())


@pytest.fixture
def member(pipeline, client, two, stack):
    def make(role="workers", instance=None):
        made = client.member(Membership(pipeline.group, [pipeline.topic], role, instance))
        stack.callback(made.leave)
        return made

    return make


def read_to(consumer, stream, end):
    """(offset, key, value, headers) of that stream's records."""
    found = []

    def arrived():
        for r in consumer.poll(0.05):
            assert r.stream == stream
            found.extend(
                zip(r.offsets, r.keys, r.values, [h or [] for h in r.headers], strict=True)
            )
        return consumer.position(stream) >= end

    wait_for(arrived)
    return found


def test_a_topic_is_made_described_and_never_made_by_a_look(pipeline, client):
    topic = pipeline.topic
    with pytest.raises(UnknownTopic):
        client.partitions([topic])
    with pytest.raises(SettingsError, match="not a valid name"):
        client.partitions(["a b"])
    with pytest.raises(TopicRejected, match=r"Invalid value x for configuration segment\.ms"):
        client.create_topic(topic, 1, {"segment.ms": "x"})
    assert topic not in pipeline.admin.list_topics(timeout=30).topics

    for _ in range(2):
        client.create_topic(topic, 11, {})
    found = with_retries(lambda: client.partitions([topic]), 30)
    assert list(found) == [f"{topic}:{number}" for number in range(11)]
    described = pipeline.admin.describe_topics(rdkafka.TopicCollection([topic]))[topic].result()
    expected = base64.b64decode(f"{described.topic_id}==")
    assert {base64.urlsafe_b64decode(f"{p.topic_id}==") for p in found.values()} == {expected}


def test_a_deleted_topic_is_not_made_again_by_its_reader(pipeline, client, two, stack):
    """The test broker makes any topic that a client asks it to, as brokers do by default."""
    consumer = stack.enter_context(closing(client.consumer({two[0]: 0})))
    pipeline.produce(1)
    read_to(consumer, two[0].stream, 1)
    pipeline.admin.delete_topics([pipeline.topic])[pipeline.topic].result()
    until = time.monotonic() + 1.5
    while time.monotonic() < until:
        with suppress(StreamdpError, Outage):
            consumer.poll(0.1)
    assert pipeline.topic not in pipeline.admin.list_topics(timeout=30).topics


def test_what_is_written_is_read_and_what_is_too_large_is_told(pipeline, client, two, stack):
    producer = stack.enter_context(closing(client.producer(retry=False)))
    entries = [Entry(b"k", b"v", [("h", b"\xff")]), Entry(None, b""), Entry(b"", None)]
    began = time.time()
    assert producer.send(pipeline.topic, entries, 1) == [0, 1, 2]
    assert producer.send(pipeline.topic, [Entry(None, bytes(2 << 20))], 1) == [None]

    consumer = stack.enter_context(closing(client.consumer({two[0]: 0, two[1]: 0})))
    expected = [(at, key, value, list(headers)) for at, (key, value, headers) in enumerate(entries)]
    assert read_to(consumer, two[1].stream, 3) == expected
    again = stack.enter_context(closing(client.consumer({two[1]: 2})))
    (records,) = wait_for(lambda: again.poll(0.05))
    assert (records.offsets, records.epochs) == ([2], [0])
    assert int(began) <= next(iter(records.milliseconds)) / 1000 <= time.time()


def test_only_committed_records_are_read_and_the_position_passes_markers(
    pipeline, client, two, stack
):
    producer = pipeline.producer(transactional_id=pipeline.topic, enable_idempotence=True)
    producer.init_transactions(30)
    for value, end in (b"kept", producer.commit_transaction), (b"no", producer.abort_transaction):
        producer.begin_transaction()
        producer.produce(pipeline.topic, value, partition=0)
        producer.flush()
        end(30)
    producer.begin_transaction()
    producer.produce(pipeline.topic, b"open", partition=0)
    producer.flush()
    stream = two[0].stream
    ends = [client.log_offsets(two, end)[stream] for end in ("oldest", "stable", "newest")]
    assert ends == [0, 4, 5]
    consumer = stack.enter_context(closing(client.consumer({two[0]: 0})))
    assert read_to(consumer, stream, 4) == [(0, None, b"kept", [])]
    assert consumer.position(stream) == 4


def test_the_position_never_passes_a_record_that_is_yet_to_come(pipeline, client, two, stack):
    pipeline.produce(3)
    consumer = stack.enter_context(closing(client.consumer({two[0]: 0})))
    time.sleep(1.5)  # so that the client meets the log's end before it is polled
    assert len(read_to(consumer, two[0].stream, 3)) == 3
    assert consumer.position(two[0].stream) == 3


@pytest.mark.slow
def test_pauses_lose_and_repeat_nothing(pipeline, client, two, stack):
    for number in 0, 1:
        pipeline.produce([bytes(1000)] * 12_000, number)
    consumer = stack.enter_context(closing(client.consumer(dict.fromkeys(two, 5))))
    seen = {partition.stream: [] for partition in two}

    def read_the_one_behind():
        consumer.pause_only([max(seen, key=lambda stream: len(seen[stream]))])
        for records in consumer.poll(0.05):
            seen[records.stream] += records.offsets
        assert all(consumer.position(stream) <= 5 + len(seen[stream]) for stream in seen)
        return all(offsets[-1:] == [11_999] for offsets in seen.values())

    wait_for(read_the_one_behind)
    assert all(offsets == list(range(5, 12_000)) for offsets in seen.values())


@pytest.mark.parametrize("offset", [2, 11])
def test_an_offset_outside_the_log_is_never_reset(pipeline, client, two, stack, offset):
    pipeline.produce(10)
    pipeline.delete_records_below(5)
    consumer = stack.enter_context(closing(client.consumer({two[0]: offset})))
    with pytest.raises(OffsetLost):
        wait_for(lambda: consumer.poll(0.05))


@pytest.mark.parametrize("token", ["0123456789abcdef" * 2, SCORER_TOKEN])
def test_a_token_is_read_as_either_client_wrote_it(pipeline, client, two, member, token):
    for partition, name in zip(two, CLIENTS, strict=True):
        with closing(
            open_client(client_config(pipeline.settings(kafka_client=name).kafka))
        ) as writer:
            writer.alter_offsets(pipeline.group, {partition: 0}, token)
    for _ in range(10):
        assert [commit.token for commit in client.commits(pipeline.group)] == [token, token]


def test_a_commit_is_tied_to_the_join_before_it(pipeline, client, two, member):
    client.alter_offsets(pipeline.group, {two[0]: 1}, "outside")
    first, second, streams = member(), member(), {partition.stream for partition in two}
    assert first.join() == streams
    first.commit({two[1]: 3}, "mine")
    expected = {UsedOffset(two[0].stream, 1, "outside"), UsedOffset(two[1].stream, 3, "mine")}
    with pytest.raises(Rebalance):
        client.alter_offsets(pipeline.group, {two[0]: 0}, "outside")

    with ThreadPoolExecutor() as pool:
        joining = pool.submit(second.join)
        with pytest.raises(Rebalance):
            wait_for(first.keep_alive)
    # The client has its place again, and Kafka would accept this.
    with pytest.raises(Rebalance):
        first.commit(dict.fromkeys(two, 9), "stale")
    assert set(client.commits(pipeline.group)) == expected
    mine, theirs = first.join(), joining.result()
    assert len(mine) == len(theirs) == 1 and mine | theirs == streams
    first.commit({two[0]: 9}, "new")
    assert UsedOffset(two[0].stream, 9, "new") in client.commits(pipeline.group)


def test_a_member_that_was_put_out_cannot_commit_to_the_empty_group(pipeline, client, two, member):
    original, copy = member("run", "one"), member("run", "one")
    original.join()
    copy.join()
    with pytest.raises(PrivacyError, match="took over"):
        original.commit({two[0]: 1}, "stale")
    copy.commit({two[0]: 7}, "copy")
    copy.leave()
    groups = pipeline.admin.describe_consumer_groups
    assert not groups([pipeline.group])[pipeline.group].result().members
    for _ in range(3):  # a refusal must not turn it into an outsider, whose commit would pass
        with pytest.raises((PrivacyError, Outage)):
            original.commit({two[0]: 1}, "stale")
    assert client.commits(pipeline.group) == [UsedOffset(two[0].stream, 7, "copy")]


def test_members_show_their_role_and_a_denied_group_is_never_taken_for_empty(
    pipeline, client, member, stack
):
    assert client.members(pipeline.group) is None
    member("scorers").join()
    assert [has_role(each, "scorers") for each in client.members(pipeline.group)] == [True]

    rights = Rights(pipeline)
    rights.grant({pipeline.topic: "read"})
    kafka = pipeline.settings(servers=rights.servers, properties=rights.properties).kafka
    limited = stack.enter_context(closing(open_client(client_config(kafka))))
    for ask in limited.commits, limited.members:
        with pytest.raises(AccessDenied):
            ask(pipeline.group)


def test_run_and_workers_never_share_a_group(member):
    run = member("run", "one")
    run.join()
    with pytest.raises(GroupConflict):
        member("workers").join()
    run.keep_alive()
