"""What happens to a topic or a group in production, through real `streamdp run` processes."""

import json
import os
import re
import shutil
import signal
import time
from contextlib import closing

import confluent_kafka as rdkafka
import pytest
from kafka import KafkaProducer

from tests.kafka.pipeline import CLIENTS, values
from tests.kafka.values.schema_registry import avro, framed, record_schema
from tests.support import FULL_SIZE, sphere, wait_for

POINT = record_schema("Point", x0="double", x1="double", x2="double", y="int")
SHORT_SESSION = ("-X", "session.timeout.ms=6000")


def way_on(daemon):
    assert daemon.exit_status() == 3
    return re.search(r"--accept-new-log \S+", daemon.log)[0].split()


def test_it_learns_from_every_codec_and_a_tombstone_takes_its_slot(pipeline, each_client):
    pipeline.create(partitions=5)
    for partition, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
        pipeline.produce([*values(999), None], partition, compression_type=codec)
    daemon = pipeline.run("--model-topic", pipeline.model_topic, batch=250)
    model = daemon.reach(5000)
    daemon.stop()
    assert all(weight > 0 for weight in model["weights"][0][:3])
    assert "5 of 5,000 records rejected: 5 tombstone" in daemon.log
    assert pipeline.group_offsets() == dict.fromkeys(range(5), 1000)
    last = json.loads(pipeline.published()[-1].value())  # a stop adds the last measures of quality
    assert last == json.loads((pipeline.folder / "state" / "model.json").read_text())
    assert last["weights"] == model["weights"]


@pytest.mark.slow
def test_framed_values_wait_for_the_registry_and_only_an_unknown_id_is_rejected(pipeline, registry):
    registry.register(1234, POINT)
    registry.register(8, {"type": "object"}, schemaType="JSON")
    registry.down = True
    pipeline.create()
    pipeline.produce([framed(1234, avro(POINT, point)) for point in sphere(20)])
    daemon = pipeline.run("--schema-registry", registry.url)
    daemon.until(lambda: daemon.model() and daemon.status()["phase"] == "paused")
    pipeline.produce([framed(8, value) for value in values(19)] + [framed(99, b"\x02")])
    daemon.until(lambda: daemon.status()["source"] == {"up": False, "lag": 40})
    assert daemon.status()["reason"] == "cannot reach the schema registry"
    assert daemon.model()["records"] == 0

    registry.down = False
    daemon.reach(40)
    daemon.stop()
    assert "1 of 40 records rejected: 1 unknown schema id" in daemon.log
    assert [path.partition("?")[0] for path in registry.requests].count("/schemas/ids/1234") == 1


@pytest.mark.slow
def test_of_debezium_changes_only_creates_and_the_first_snapshot_train(pipeline):
    pipeline.create()
    changes = zip("rrrcudrrcc", sphere(10), strict=True)
    pipeline.produce([json.dumps({"op": op, "after": row}).encode() for op, row in changes])
    daemon = pipeline.run("--debezium", "--snapshot-below", 3)
    daemon.reach(10)
    daemon.stop()
    assert re.findall(r"passed over offset (\d)", daemon.log) == ["4", "6"]  # one of each kind
    assert "4 records hold no new row" in daemon.log and "rejected offset" not in daemon.log


def test_aborted_records_are_not_learned(pipeline):
    pipeline.create()
    daemon = pipeline.run()
    producer = pipeline.producer(transactional_id=pipeline.topic, enable_idempotence=True)
    producer.init_transactions(30)
    for end in producer.abort_transaction, producer.commit_transaction:
        producer.begin_transaction()
        for value in values(50):
            producer.produce(pipeline.topic, value)
        producer.flush()
        end(30)
    daemon.reach(50)
    daemon.until(lambda: daemon.status()["source"]["lag"] == 0)
    daemon.stop()
    assert "50 records read" in daemon.log
    assert pipeline.group_offsets() == {0: 101}


@pytest.mark.slow
def test_a_state_moves_between_the_clients(pipeline):
    pipeline.create(partitions=2)
    ids = set()
    for round, pipeline.kafka_client in enumerate([*CLIENTS, CLIENTS[0]], start=1):
        for partition in 0, 1:
            pipeline.produce(10, partition)
        ids.add(pipeline.learn(20 * round)["id"])
    assert len(ids) == 1 and pipeline.group_offsets() == {0: 30, 1: 30}


@pytest.mark.slow
def test_a_damaged_batch_pauses_it_between_turns(pipeline, each_client, broker):
    pipeline.create()
    for batch in values(10), [b"damaged"] * 10, values(10):
        pipeline.produce(batch, linger_ms=1000)
    (segment,) = (broker.folder / "data" / f"{pipeline.topic}-0").glob("*.log")
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(b"damaged"))
        file.write(b"D")
    daemon = pipeline.run()
    reason = f"{pipeline.topic}:0 has an unreadable batch of records"
    daemon.until(lambda: daemon.model() and daemon.status()["reason"] == reason)
    assert daemon.model()["records"] == 0
    daemon.stop()
    pipeline.set_group_offset(20)
    pipeline.learn(10)


@pytest.mark.slow
def test_a_header_name_that_is_not_utf8_stops_nothing(pipeline, each_client, broker):
    class NotUtf8(str):
        def encode(self, *_):
            return b"\xff\xfe"

    pipeline.create()
    with closing(KafkaProducer(bootstrap_servers=broker.address, linger_ms=1000)) as producer:
        for at, value in enumerate(values(10)):
            producer.send(
                pipeline.topic,
                value,
                headers=[("a", b""), (NotUtf8("h") if at == 4 else "h", b"v")],
            )
    daemon = pipeline.run()
    daemon.reach(10)
    assert "rejected" not in daemon.log


@pytest.mark.slow
def test_an_open_batch_outlasts_a_rebalance(pipeline):
    pipeline.kafka_client = "kafka-python"  # the other cannot keep a visitor from its partitions
    pipeline.create()
    pipeline.produce(60)
    daemon = pipeline.run(batch=100)
    daemon.until(lambda: daemon.model() and daemon.status()["source"]["lag"] == 0)

    shares = []
    visitor = rdkafka.Consumer(pipeline.client | {"group.id": pipeline.group})
    visitor.subscribe([pipeline.topic], on_assign=lambda _, share: shares.append(share))
    wait_for(lambda: visitor.poll(0.1) or shares)
    visitor.close()
    assert shares == [[]]

    pipeline.produce(40)
    assert daemon.reach(100)["step"] == 1
    daemon.stop()
    assert "100 records read" in daemon.log
    assert pipeline.group_offsets() == {0: 100}


@pytest.mark.slow
def test_it_resumes_from_its_state_when_the_groups_offsets_are_reset_or_deleted(pipeline):
    pipeline.create()
    pipeline.produce(30)
    first = pipeline.learn(30)
    pipeline.set_group_offset(0)
    pipeline.produce(10)
    pipeline.learn(40)
    pipeline.delete_group()
    assert pipeline.learn(40)["id"] == first["id"]
    assert pipeline.group_offsets() == {0: 40}


@pytest.mark.slow
def test_a_topic_that_is_made_again_stops_it_until_that_very_topic_is_accepted(
    pipeline, each_client
):
    pipeline.create(partitions=2)
    pipeline.produce(10, partition=0)
    pipeline.produce(10, partition=1)
    daemon = pipeline.run()
    daemon.reach(20)
    pipeline.delete()
    pipeline.create()
    pipeline.produce(50)
    accept = way_on(daemon)
    assert "deleted and made again" in daemon.log
    pipeline.learn(70, *accept)

    pipeline.delete()
    pipeline.create()
    assert way_on(pipeline.run(*accept)) != accept


@pytest.mark.slow
def test_a_truncated_log_stops_it_until_that_truncation_is_accepted(pipeline, own_broker):
    pipeline.create()
    pipeline.produce(20)
    (segment,) = (own_broker.folder / "data" / f"{pipeline.topic}-0").glob("*.log")
    size = segment.stat().st_size
    pipeline.produce(30)
    daemon = pipeline.run()
    daemon.reach(50)
    own_broker.kill()
    os.truncate(segment, size)
    own_broker.start()
    accept = way_on(daemon)
    assert "truncated" in daemon.log

    pipeline.produce(40)  # the log grows past the stored offset again
    assert way_on(pipeline.run()) == accept
    pipeline.learn(60, *accept)
    assert pipeline.group_offsets() == {0: 60}


@pytest.mark.slow
def test_it_skips_and_counts_what_retention_has_deleted(pipeline):
    pipeline.create()
    pipeline.produce(10)
    pipeline.learn(10)
    pipeline.produce(45)
    pipeline.delete_records_below(35)
    daemon = pipeline.run()
    daemon.reach(30)
    assert daemon.metric("skipped_records") == 25

    daemon.process.send_signal(signal.SIGSTOP)
    time.sleep(0.6)  # until its last fetch has come back empty
    pipeline.produce(17)
    pipeline.delete_records_below(62)
    daemon.process.send_signal(signal.SIGCONT)
    daemon.reach(40)
    assert daemon.metric("skipped_records") == 32


def test_lost_or_restored_state_uses_no_record_again(pipeline):
    pipeline.create()
    pipeline.produce(20)
    first = pipeline.learn(20)
    shutil.copytree(pipeline.folder / "state", pipeline.folder / "backup")
    pipeline.produce(30)
    pipeline.learn(50)

    pipeline.produce(10)
    restored = pipeline.learn(30, state="backup")
    pipeline.produce(10)
    fresh = pipeline.learn(10, state="empty")
    assert len({first["id"], restored["id"], fresh["id"]}) == 3
    assert pipeline.group_offsets() == {0: 70}


@pytest.mark.slow
@pytest.mark.parametrize("state", ["state", "another"])
def test_a_second_instance_is_refused_and_the_first_goes_on(pipeline, state):
    pipeline.create(partitions=2)
    pipeline.produce(15)
    first = pipeline.run()
    first.reach(10)
    assert pipeline.run(state=state).exit_status() == 3
    assert not (pipeline.folder / "another" / "model.json").exists()
    pipeline.produce(15, partition=1)
    first.reach(30)


def test_a_copy_of_the_state_takes_over_and_the_original_stops(pipeline):
    pipeline.create()
    pipeline.produce(15)
    original = pipeline.run()
    original.reach(10)
    shutil.copytree(pipeline.folder / "state", pipeline.folder / "copy")
    copy = pipeline.run(state="copy")
    copy.reach(10)
    pipeline.produce(5)
    copy.reach(20)
    assert original.exit_status() == 3
    assert json.loads((pipeline.folder / "state" / "model.json").read_text())["records"] == 10


@pytest.mark.slow
def test_a_frozen_instance_publishes_nothing_that_its_successor_used(pipeline):
    pipeline.create()
    pipeline.produce(15)
    frozen = pipeline.run(*SHORT_SESSION)
    before = frozen.reach(10)
    frozen.process.send_signal(signal.SIGSTOP)
    pipeline.produce(25)
    pipeline.learn(30, state="successor")

    frozen.process.send_signal(signal.SIGCONT)
    assert frozen.exit_status() == 3
    assert "may have used the same records" in frozen.log
    assert json.loads((pipeline.folder / "state" / "model.json").read_text()) == before
    pipeline.produce(10)
    assert pipeline.learn(20)["id"] != before["id"]
    assert pipeline.group_offsets() == {0: 50}


@pytest.mark.slow
def test_it_shows_an_outage_and_recovers_and_idle_is_healthy(pipeline, own_broker):
    pipeline.create()
    pipeline.produce(15)
    daemon = pipeline.run("--model-topic", pipeline.model_topic)
    pipeline.group += "-other"
    other = pipeline.run("--model-topic", f"{pipeline.model_topic}-other", state="other")
    daemon.reach(10)
    other.reach(10)
    idle_until = time.monotonic() + (60 if FULL_SIZE else 2)
    while time.monotonic() < idle_until:
        assert daemon.metric("source_up") == 1
        time.sleep(0.2)
    assert "warning" not in daemon.log

    own_broker.stop()
    daemon.until(lambda: daemon.metric("source_up") == 0)
    assert daemon.status()["phase"] == "paused"
    other.stop()  # though its last five records cannot be claimed
    assert json.loads((pipeline.folder / "other" / "model.json").read_text())["records"] == 10
    time.sleep(60 if FULL_SIZE else 0)

    own_broker.start()
    pipeline.produce(15)
    model = daemon.reach(30)
    daemon.until(lambda: daemon.metric("source_up") == 1)
    daemon.until(lambda: json.loads(pipeline.published()[-1].value()) == model)
    assert len(daemon.log.splitlines()) < 10


def test_it_starts_at_the_newest_record_and_reads_added_partitions_from_their_start(pipeline):
    pipeline.create()
    pipeline.produce(30)
    daemon = pipeline.run(from_beginning=False)
    daemon.reach(0)
    assert "starting at the newest record" in daemon.log
    daemon.kill()

    pipeline.produce(10)
    pipeline.grow(2)
    pipeline.produce(10, partition=1)
    daemon = pipeline.run(from_beginning=False)
    daemon.reach(20)
    pipeline.grow(3)
    pipeline.produce(10, partition=2)
    daemon.reach(30)
    assert pipeline.group_offsets() == {0: 40, 1: 10, 2: 10}


def test_an_unknown_topic_is_named_and_not_created(pipeline):
    daemon = pipeline.run()
    assert daemon.exit_status() == 2
    assert f"the topic {pipeline.topic!r} does not exist" in daemon.log
    assert pipeline.topic not in pipeline.admin.list_topics(timeout=30).topics


@pytest.mark.slow
def test_a_signal_stops_it_while_it_waits_for_a_broker_at_the_start(pipeline, broker):
    daemon = pipeline.run(servers=broker.listener("tls"))
    daemon.until(lambda: "serving" in daemon.log)
    daemon.stop()
    assert not (pipeline.folder / "state" / "model.json").exists()
