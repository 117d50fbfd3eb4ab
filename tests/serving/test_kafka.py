"""`streamdp serve` on the real broker: following a model topic, and scoring a topic."""

import json
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import confluent_kafka as rdkafka
import pytest
from confluent_kafka.admin import OffsetSpec

from streamdp import Model
from streamdp.clock import SYSTEM_CLOCK
from streamdp.http.status import Publication
from streamdp.kafka.background import Outage
from streamdp.kafka.client.base import Membership
from streamdp.kafka.reader import TURN_RECORDS
from streamdp.kafka.scorer_producer import ScorerProducer
from streamdp.serving.status import ScorerStatus
from streamdp.serving.topic import TopicScorer
from streamdp.settings import ScoringSettings
from tests.broker import PASSWORD
from tests.kafka.client.logins import sasl, tls
from tests.kafka.pipeline import choose
from tests.kafka.values.schema_registry import avro, framed, record_schema
from tests.serving.models import Load, assert_agrees, model, predicted, publish, reach_step, records
from tests.support import http, wait_for


def send(pipeline, topic, pairs):
    producer = pipeline.producer()
    producer.list_topics(topic)
    for key, value in pairs:
        producer.produce(topic, value, key)
    assert producer.flush(60) == 0


def keyed(some):
    return [(str(record["n"]), json.dumps(record)) for record in some]


class Outputs:
    """The scored topic, as librdkafka reads it."""

    def __init__(self, pipeline, partitions):
        self.topic, self.messages = f"{pipeline.topic}-scores", []
        self._consumer = rdkafka.Consumer(pipeline.client | {"group.id": "reader"})
        self._assignment = [rdkafka.TopicPartition(self.topic, n, 0) for n in range(partitions)]
        self.flags = ["--kafka", pipeline.broker.address, "--topic", pipeline.topic]
        self.flags += ["--output-topic", self.topic, "--group", pipeline.group]

    def read(self):
        if not self._consumer.assignment():
            self._consumer.assign(self._assignment)
        self.messages += [m for m in self._consumer.consume(10_000, 0.05) if not m.error()]
        return self.messages

    def keys(self):
        return {message.key() for message in self.read()}

    def values(self):
        return [json.loads(message.value()) for message in self.messages]

    def close(self):
        self._consumer.close()


@pytest.fixture
def outputs(pipeline):
    made = []
    yield lambda partitions=1: made.append(Outputs(pipeline, partitions)) or made[-1]
    for each in made:
        each.close()


def began(scorer):
    scorer.until(lambda: "streamdp: scoring '" in scorer.log)
    return scorer


@pytest.mark.slow
def test_nothing_is_dropped_through_model_swaps_and_a_broker_restart(
    own_broker, pipeline, serve, outputs, tmp_path
):
    models, some, scored = pipeline.model_topic, records(300), outputs(2)
    pipeline.create(2)
    scorer = serve("--model-topic", models, *scored.flags, "--keep", "n")
    scorer.until(lambda: "there is no topic" in scorer.log and "from now on" in scorer.log)
    assert models not in pipeline.admin.list_topics().topics  # the learner makes it, compacted
    pipeline.create(topic=models, cleanup_policy="compact")
    send(pipeline, pipeline.topic, keyed(some[:100]))
    send(pipeline, models, [("learner", model(0, scale=0))])
    reach_step(scorer, 0)
    send(pipeline, models, [("learner", model(1))])
    reach_step(scorer, 1)

    with Load(scorer.port, some) as load:

        def swap(step):
            send(pipeline, models, [("learner", model(step)), ("stranger", model(100 + step))])
            scorer.until(lambda: load.has_met(step))

        swap(2)
        send(pipeline, models, [("learner", b"{}")])
        scorer.until(lambda: scorer.metric("scorer_bad_models_total") == 1)
        swap(3)
        send(pipeline, pipeline.topic, keyed(some[100:200]))
        own_broker.stop()
        scorer.until(
            lambda: not (scorer.status()["source"]["up"] or scorer.status()["topic"]["up"])
        )
        own_broker.start()
        swap(4)
        send(pipeline, pipeline.topic, keyed(some[200:]))
        scorer.until(lambda: len(scored.keys()) == 300)
    assert not load.failures

    expected = {step: predicted(tmp_path, model(step), some) for step in (1, 2, 3, 4)}
    for place, answer in [*load.answers, *((value["n"], value) for value in scored.values())]:
        assert_agrees(answer, expected[answer["model"]["step"]][place])
    assert "another group now writes" in scorer.log
    scorer.until(lambda: scorer.status()["reason"] is None)
    scorer.stop()

    follower = ["--kafka", pipeline.broker.address, "--model-topic", models]
    undecided, decided = serve(*follower), serve(*follower, "--model-group", "stranger")
    assert undecided.exit_status() == 2
    assert "--model-group: 'learner', 'stranger'" in undecided.log
    reach_step(decided, 104)


@pytest.mark.slow
def test_every_input_has_an_output_after_ten_kills(pipeline, serve, outputs, tmp_path):
    pipeline.create(3)
    scored, stopping, chance = outputs(3), Event(), random.Random(0)
    flags = ["--model", publish(tmp_path / "model.json", model(1)), *scored.flags]
    flags += ["-X", "session.timeout.ms=1000", "--keep", "n"]
    scorer = began(serve(*flags))

    def feed():
        producer, count = pipeline.producer(enable_idempotence=True), 0
        while not stopping.wait(0.02):
            for key, value in keyed(records(10, count)):
                producer.produce(pipeline.topic, value, key)
            count += 10
        assert producer.flush(60) == 0
        return count

    with ThreadPoolExecutor(1) as pool:
        feeding = pool.submit(feed)
        try:
            for _ in range(10):
                scorer.until(lambda scorer=scorer: scorer.metric("scorer_outputs_total"))
                time.sleep(chance.uniform(0, 0.05))
                scorer.kill()
                scorer = serve(*flags)
        finally:
            stopping.set()
    count = feeding.result()
    scorer.until(lambda: sum(pipeline.group_offsets().values()) == count)
    scorer.until(lambda: len(scored.keys()) == count)
    assert [int(message.key()) for message in scored.messages] == [v["n"] for v in scored.values()]


@pytest.mark.slow
def test_its_progress_moves_by_turns_and_not_by_fetches(pipeline, serve, outputs, tmp_path):
    pipeline.create()
    count, seen = 2 * TURN_RECORDS + 100, set()
    pipeline.produce([json.dumps({"a": 1, "note": "n" * 4000})] * count)
    path = publish(tmp_path / "model.json", model(1))
    scorer = serve("--model", path, *outputs().flags, "--from-beginning")

    def finished():
        seen.update(
            [done := scorer.metric("scorer_outputs_total"), *pipeline.group_offsets().values()]
        )
        return done == count

    began(scorer).until(finished)
    assert seen <= {0, TURN_RECORDS, 2 * TURN_RECORDS, count}


def test_no_offset_is_committed_for_an_output_that_was_refused(pipeline, serve, outputs, tmp_path):
    pipeline.create()
    scored = outputs()
    pipeline.create(topic=scored.topic, max_message_bytes="100")
    pipeline.produce(5)
    path = publish(tmp_path / "model.json", model(1))
    scorer = serve("--model", path, *scored.flags, "--from-beginning")
    assert scorer.exit_status() == 1 and "raise its max.message.bytes" in scorer.log
    assert pipeline.group_offsets() == {0: 0}


def test_each_value_gets_its_answer_or_its_error_over_sasl_and_tls(
    pipeline, serve, outputs, registry, tmp_path
):
    schema = record_schema("Row", a="double", id="string")
    registry.register(1, schema)
    pipeline.create()
    scored = outputs()
    pipeline.create(topic=scored.topic, max_message_bytes="2000")
    values = [b'{"a": 2, "id": "json"}', framed(1, avro(schema, {"a": 2, "id": "avro"}))]
    values += [b'{"secret', None, framed(9, b"secret"), json.dumps({"id": "secret" * 500})]
    keys = [b"\xff\x00", None, b"", b"3", b"4", b"5"]
    aborting = pipeline.producer(transactional_id=pipeline.topic, enable_idempotence=True)
    aborting.init_transactions(60)
    aborting.begin_transaction()
    aborting.produce(pipeline.topic, b"{}", b"aborted")
    aborting.flush()
    aborting.abort_transaction(60)
    wait_for(lambda: pipeline.log_end() == 2)  # the broker writes the abort's marker later
    send(pipeline, pipeline.topic, zip(keys, values, strict=True))

    properties = tls(pipeline.broker) | sasl("SCRAM-SHA-256", "SASL_SSL")
    scorer = serve(
        *("--model", publish(tmp_path / "model.json", model(1)), *scored.flags),
        *("--kafka", pipeline.broker.listener("sasltls"), "--schema-registry", registry.url),
        *(f"-X{name}={value}" for name, value in properties.items()),
        *("--from-beginning", "--keep", "id"),
    )
    scorer.until(lambda: len(scored.read()) == 6)
    assert [message.key() for message in scored.messages] == keys
    origin = dict(scored.messages[0].headers())["streamdp.input"]
    assert origin == f"{pipeline.topic}:0:2".encode()
    first, second, *failed = scored.values()
    assert_agrees(first, predicted(tmp_path, model(1), [{"a": 2}])[0])
    assert (first["id"], second) == ("json", first | {"id": "avro"})
    assert [(answer["error"], answer["model"]["step"]) for answer in failed] == [
        ("invalid JSON", 1),
        ("tombstone", 1),
        ("unknown schema id", 1),
        ("the answer is too large for the output topic", 1),
    ]
    scorer.stop()
    assert "secret" not in json.dumps(failed) + scorer.log and PASSWORD not in scorer.log


@pytest.mark.parametrize(
    ("flags", "values", "error"),
    [
        (["--columns", "id,a"], [b"x,2\n", b"x"], "fewer cells than columns"),
        (
            ["--debezium"],
            [b'{"op": "c", "after": {"id": "x", "a": 2}}', b'{"op": "d"}'],
            "a Debezium change other than a create",
        ),
    ],
)
def test_csv_and_debezium_are_scored_from_now_on(
    pipeline, serve, outputs, tmp_path, flags, values, error
):
    pipeline.create()
    pipeline.produce(3)
    scored, path = outputs(), publish(tmp_path / "model.json", model(1))
    scorer = began(serve("--model", path, *scored.flags, *flags, "--keep", "id"))
    pipeline.produce(values)
    scorer.until(lambda: len(scored.read()) >= 2)
    good, bad = scored.values()
    expected = Model.from_json(model(1)).predict_proba_one({"a": 2})
    assert (good["id"], good["probabilities"], bad["error"]) == (
        "x",
        pytest.approx(expected),
        error,
    )


@pytest.mark.slow
def test_a_learners_group_is_refused_while_it_runs_and_afterwards(
    pipeline, serve, outputs, tmp_path
):
    pipeline.create()
    pipeline.produce(25)
    flags = ["--model", publish(tmp_path / "model.json", model(1)), *outputs().flags]

    def assert_refused():
        scorer = serve(*flags)
        assert scorer.exit_status() == 3 and "a --group of its own" in scorer.log

    learner = pipeline.run()
    learner.reach(20)
    assert_refused()
    learner.stop()
    offsets = pipeline.group_offsets()
    pipeline.produce(5)
    assert_refused()
    assert pipeline.group_offsets() == offsets

    pipeline.set_group_offset(10)  # which erases the mark of the learner's commits
    pipeline.create(topic=f"{pipeline.group}.claims")
    assert_refused()


def test_a_learner_refuses_a_scorers_offsets(pipeline, serve, outputs, tmp_path):
    pipeline.create()
    pipeline.produce(25)
    began(serve("--model", publish(tmp_path / "model.json", model(1)), *outputs().flags)).stop()
    learner = pipeline.run()
    assert learner.exit_status() == 3 and "a --group each" in learner.log


@pytest.mark.slow
def test_a_scorer_that_wakes_in_a_learners_group_moves_no_offset(
    pipeline, serve, outputs, tmp_path
):
    pipeline.create()
    flags = ["--model", publish(tmp_path / "model.json", model(1)), *outputs().flags]
    scorer = serve(*flags, "--from-beginning", "-X", "session.timeout.ms=1000")
    scorer.until(lambda: began(scorer) and b"lag_records{" in http(scorer.port, "/metrics")[1])
    scorer.process.send_signal(signal.SIGSTOP)
    try:
        groups = pipeline.admin.describe_consumer_groups
        wait_for(lambda: not groups([pipeline.group])[pipeline.group].result().members)
        pipeline.delete_group()  # or the learner would refuse it
        pipeline.produce(20)
        pipeline.learn(20)
        offsets = pipeline.group_offsets()
        pipeline.produce(5)
    finally:
        scorer.process.send_signal(signal.SIGCONT)
    assert scorer.exit_status() == 3 and pipeline.group_offsets() == offsets


@pytest.mark.slow
def test_scorers_share_a_group_with_each_other_and_with_no_learner(
    pipeline, serve, outputs, tmp_path
):
    pipeline.create(2)
    scored = outputs(2)
    flags = ["--model", publish(tmp_path / "model.json", model(1)), *scored.flags]
    scorers = [began(serve(*flags)) for _ in range(2)]
    for scorer in scorers:
        scorer.until(lambda s=scorer: http(s.port, "/metrics")[1].count(b"lag_records{") == 1)
    learner = pipeline.run()
    assert learner.exit_status() == 3
    send(pipeline, pipeline.topic, keyed(records(100)))
    scorers[0].until(lambda: sum(s.metric("scorer_outputs_total") for s in scorers) == 100)
    assert all(scorer.metric("scorer_outputs_total") for scorer in scorers)


def test_no_key_or_header_stops_the_scorer(pipeline, each_client, serve, outputs, tmp_path):
    pipeline.create()
    scored, value = outputs(), b'{"a": 1}'
    pipeline.create(topic=scored.topic, cleanup_policy="compact", max_message_bytes="500000")
    producer = pipeline.producer(compression_type="gzip", message_max_bytes=50 << 20)
    keys = [b"first", b"k" * 3_000_000, b"k" * 700_000, b"headers", None, b"last"]
    for key in keys:
        headers = [("h", b"h" * 3_000_000), *[("h", b"")] * 20_000] * (key == b"headers")
        producer.produce(pipeline.topic, value, key, headers=headers)
    assert producer.flush(60) == 0
    path = publish(tmp_path / "model.json", model(1))
    scorer = serve("--model", path, *scored.flags, "--from-beginning", *choose(each_client))
    scorer.until(lambda: pipeline.group_offsets() == {0: 6})
    scorer.until(lambda: len(scored.keys()) == 6)
    origins = [f"{pipeline.topic}:0:{offset}".encode() for offset in range(6)]
    found = {dict(m.headers())["streamdp.input"]: m for m in scored.messages}
    assert [found[origin].key() for origin in origins] == [
        *(b"first", *origins[1:3], b"headers", origins[4], b"last")
    ]
    errors = [json.loads(found[origin].value()).get("error") for origin in origins]
    assert errors == [None, *["the key is too large for the output topic"] * 2, None, None, None]


def test_a_scorer_that_was_away_from_its_group_repeats_no_output(
    pipeline, each_client, outputs, monkeypatch
):
    """Its output topic is away for longer than `max.poll.interval.ms`."""
    pipeline.create()
    scored, usual = outputs(), Membership.properties
    pipeline.create(topic=scored.topic)
    send(pipeline, pipeline.topic, keyed(records(100)))
    brief = {"max.poll.interval.ms": 1000}
    monkeypatch.setattr(Membership, "properties", lambda *given: usual(*given) | brief)
    status = ScorerStatus(SYSTEM_CLOCK, 0, Publication(model(1), 0))
    settings = pipeline.settings(properties={"session.timeout.ms": "1000"})
    scorer = TopicScorer(settings, ScoringSettings(output_topic=scored.topic), status)
    groups, failed = pipeline.admin.describe_consumer_groups, []

    def fail_slowly(*_):
        monkeypatch.setattr(ScorerProducer, "write", write)
        failed.append(
            wait_for(lambda: not groups([pipeline.group])[pipeline.group].result().members)
        )
        raise Outage("away")

    write = ScorerProducer.write
    monkeypatch.setattr(ScorerProducer, "write", fail_slowly)
    scorer.background.start()
    try:
        wait_for(lambda: scorer.background.raise_failure() or pipeline.group_offsets() == {0: 100})
    finally:
        scorer.background.stop(30)
    end = {rdkafka.TopicPartition(scored.topic, 0): OffsetSpec.latest()}
    assert failed and [
        each.result().offset for each in pipeline.admin.list_offsets(end).values()
    ] == [100]
    assert status.outputs == 100
