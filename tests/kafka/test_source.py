"""The source's own contract, at the moments that are too brief to hit with a signal."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import confluent_kafka as rdkafka
import pytest

from streamdp.errors import PrivacyError
from streamdp.formats import reasons
from streamdp.kafka.check import sample
from streamdp.kafka.reader import TURN_RECORDS
from streamdp.sources.ledger import Ledger, surviving
from tests.support import wait_for


def position(source, offsets):
    return source.annotate(Ledger(offsets, token=uuid.uuid4().hex))


def claim(source, offsets):
    claimed = position(source, offsets)
    wait_for(lambda: source.confirm(claimed))
    return claimed


def read(source, count):
    """(stream, offset, payload) for so many records."""
    records = []

    def enough():
        for chunk in source.poll(0.1):
            pairs = zip(chunk.offsets, chunk.payloads, strict=True)
            records.extend((chunk.stream, offset, payload) for offset, payload in pairs)
        return len(records) >= count

    wait_for(enough)
    return records


@pytest.fixture
def stream(pipeline):
    pipeline.create()
    pipeline.produce(50)
    return f"{pipeline.topic}:0"


@pytest.fixture
def first(pipeline, stream):
    source = pipeline.source()
    source.start(Ledger(), None)
    read(source, 50)
    return source


def test_its_own_unconfirmed_commit_is_kept_through_crash_after_crash(pipeline, stream, first):
    confirmed, unconfirmed = claim(first, {stream: 10}), claim(first, {stream: 30})
    for _ in range(3):
        source = pipeline.source()
        assert source.start(confirmed, unconfirmed) == ({stream: 30}, True, False)
        unconfirmed = position(source, {stream: 30})  # stored, and killed before the commit
    assert read(source, 20)[0][1] == 30


def test_a_position_that_never_reached_the_group_is_kept(pipeline, stream, first):
    confirmed, unconfirmed = claim(first, {stream: 10}), position(first, {stream: 30})
    assert pipeline.source().start(confirmed, unconfirmed) == ({stream: 30}, True, False)


@pytest.mark.parametrize("theirs", [20, 30, 40])
def test_an_unconfirmed_position_is_dropped_if_another_has_passed(pipeline, stream, first, theirs):
    confirmed, unconfirmed = claim(first, {stream: 10}), position(first, {stream: 30})
    first.close()
    other = pipeline.source()
    assert other.start(Ledger(), None) == ({stream: 10}, True, True)
    claim(other, {stream: theirs})
    other.close()
    assert pipeline.source().start(confirmed, unconfirmed) == ({stream: theirs}, False, True)


def test_an_unconfirmed_position_is_dropped_if_this_group_cannot_vouch(pipeline, stream, first):
    confirmed, unconfirmed = claim(first, {stream: 10}), position(first, {stream: 30})
    first.close()
    start = pipeline.source(group=f"{pipeline.group}-new").start(confirmed, unconfirmed)
    assert start == ({stream: 10}, False, False)

    other = f"{pipeline.topic}-other"
    pipeline.create(topic=other)
    start = pipeline.source(topics=(other,)).start(confirmed, unconfirmed)
    assert start == ({stream: 10, f"{other}:0": 0}, False, False)


@pytest.fixture
def twins(each_client, pipeline, stream):
    """The second has just taken the place of the first, from a copy of its state."""
    first, second = (pipeline.source(properties={"session.timeout.ms": "3000"}) for _ in range(2))
    first.start(Ledger(), None)
    second.start(claim(first, {stream: 10}), None)
    return first, second


def test_a_member_that_was_replaced_cannot_commit(pipeline, stream, twins):
    with pytest.raises(PrivacyError, match="copy of this state"):
        claim(twins[0], {stream: 30})
    assert pipeline.group_offsets() == {0: 10}


@pytest.mark.slow
@pytest.mark.parametrize("has_used_more", [False, True])
def test_a_fenced_member_goes_on_only_if_nobody_stays_and_nothing_was_used(
    pipeline, stream, twins, has_used_more
):
    first, second = twins
    if has_used_more:
        claim(second, {stream: 20})
    wait_for(lambda: [first.poll(0.05)] and "who holds" in (first.health.reason or ""))
    second.close()
    with (
        pytest.raises(PrivacyError, match="someone else moved") if has_used_more else nullcontext()
    ):
        claim(first, {stream: 30})
    assert pipeline.group_offsets() == {0: 20 if has_used_more else 30}


@pytest.mark.slow
def test_it_does_not_share_a_group_with_other_consumers(pipeline):
    pipeline.create(partitions=2)
    other = rdkafka.Consumer(
        pipeline.client | {"group.id": pipeline.group, "heartbeat.interval.ms": 100}
    )
    other.subscribe([pipeline.topic])
    wait_for(lambda: other.poll(0.1) or other.assignment())
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(pipeline.source().start, Ledger(), None)
        wait_for(lambda: other.poll(0.1) or starting.done())
    other.close()
    with pytest.raises(PrivacyError, match="must hold them all"):
        starting.result()


def test_an_offset_goes_down_only_to_the_end_of_an_accepted_log(pipeline, stream, first):
    confirmed = claim(first, {stream: 80})
    first.close()
    with pytest.raises(PrivacyError, match=f"{pipeline.topic}@80"):
        pipeline.source(accept_new_log=(pipeline.topic,)).start(confirmed, None)
    source = pipeline.source(accept_new_log=(f"{pipeline.topic}@80",))
    claim(source, source.start(confirmed, None).offsets)
    assert pipeline.group_offsets() == {0: 50}


@pytest.mark.slow
def test_neither_the_order_of_records_nor_the_lag_depends_on_their_sizes(pipeline, each_client):
    count, orders, lags = 2 * TURN_RECORDS + 100, [], set()
    for size in 1, 1500, 5000:
        topic = f"{pipeline.topic}-{size}"
        pipeline.create(partitions=2, topic=topic)
        pipeline.produce([b"x" * size] * count, 0, topic)
        pipeline.produce([b"x"] * count, 1, topic)
        source = pipeline.source(topics=(topic,), group=topic)
        source.start(Ledger(), None)
        order = []
        while len(order) < 2 * count:
            order += [(stream[-1], offset) for stream, offset, _ in read(source, 1)]
            lags.update(source.health.lag.values())
        orders.append(order)
    assert orders[0] == orders[1] == orders[2]
    assert sorted(orders[0]) == [(part, offset) for part in "01" for offset in range(count)]
    assert lags == {count, count - TURN_RECORDS, 100, 0}


def test_a_huge_value_is_rejected_alone(pipeline, each_client):
    pipeline.create()
    huge = [b"{}", b" " * (3 << 19), b" " * (20 << 20), b"{}"]
    pipeline.produce(huge, compression_type="zstd", message_max_bytes=1 << 25)
    source = pipeline.source()
    source.start(Ledger(), None)
    payloads = [payload for *_, payload in read(source, 4)]
    assert payloads == [b"{}", reasons.TOO_LONG, reasons.TOO_LONG, b"{}"]


def test_a_sample_leaves_the_group_alone(pipeline, stream):
    for from_beginning, first_offset in (True, 0), (False, 30):
        _, (chunk,) = sample(pipeline.settings(from_beginning=from_beginning), 10)
        assert chunk.offsets == list(range(first_offset, first_offset + 10))
    groups = pipeline.admin.list_consumer_groups().result().valid
    assert pipeline.group not in [group.group_id for group in groups]


def test_its_own_commit_that_it_had_to_drop_is_skipped_and_is_no_rollback(pipeline, stream, first):
    confirmed, unconfirmed = claim(first, {stream: 10}), claim(first, {stream: 30})
    first.close()
    other = f"{pipeline.topic}-other"
    pipeline.create(topic=other)
    source = pipeline.source(topics=(other,))
    assert source.start(confirmed, unconfirmed) == ({stream: 30, f"{other}:0": 0}, False, False)
    source.close()
    after_a_file = surviving(confirmed, unconfirmed, keep_unconfirmed=False)
    assert pipeline.source().start(after_a_file, None) == ({stream: 30}, True, False)


@pytest.mark.slow
def test_a_warm_start_in_a_new_group_skips_what_the_old_model_has_used(pipeline):
    pipeline.create()
    pipeline.produce(100)
    old = pipeline.learn(100)
    pipeline.produce(30)
    pipeline.group += "-new"
    new = pipeline.learn(30, "--warm-start", pipeline.folder / "state/model.json", state="new")
    assert new["id"] != old["id"] and new["offsets"] == {f"{pipeline.topic}:0": 130}


@pytest.mark.slow
def test_a_warm_start_does_not_rewind_a_group_that_has_lost_its_offsets(pipeline):
    pipeline.create()
    pipeline.produce(20)
    (early := pipeline.folder / "early.json").write_text(json.dumps(pipeline.learn(20)))
    pipeline.produce(40)
    pipeline.learn(60)
    pipeline.group += "-new"
    warm = {"state": "new", "from_beginning": False}
    refused = pipeline.run("--warm-start", early, **warm)
    assert refused.exit_status() == 3 and "no offsets for the topic" in refused.log
    pipeline.set_group_offset(60)
    pipeline.produce(10)
    assert pipeline.learn(10, "--warm-start", early, **warm)["offsets"][f"{pipeline.topic}:0"] == 70
