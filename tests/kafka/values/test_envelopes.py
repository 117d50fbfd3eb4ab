"""Kafka Connect's JSON and Debezium's changes, from values to the model. No broker is needed."""

import json
import logging

import pytest

from streamdp.check.dry_run import check_all
from streamdp.config import make_settings
from streamdp.errors import StreamdpError
from streamdp.formats import reasons
from streamdp.formats.base import Rejection
from streamdp.kafka.values import decoder as values
from streamdp.kafka.values import envelopes
from streamdp.kafka.values.keys import with_keys
from streamdp.pipeline import daemon_pipeline
from streamdp.privacy.people import CountsInMemory
from streamdp.quality.summary import summarise
from streamdp.schema.fields.raw import RawField
from streamdp.schema.layout import Layout
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.answers import Answerer
from streamdp.settings import ScoringSettings
from streamdp.sources.base import Chunk
from streamdp.sources.rejections import RejectionLog
from streamdp.training.learner import Learner
from tests.kafka.values.decoding import GOOD, ROW, decode, long, preparer
from tests.kafka.values.schema_registry import avro, framed, record_schema
from tests.support import streamdp

GOOD_ROW = {"x": 1, "y": 0}
OLD_KEY = [("__debezium.oldkey", b'{"id": 1}')]


def change(op, after=None):
    return {"op": op, "before": {"x": 9, "y": 0}, "after": after}


def wrapped(payload):
    return {"schema": {"type": "struct", "fields": []}, "payload": payload}


def encoded(*records):
    return [json.dumps(record).encode() for record in records]


def test_debezium_in_json():
    expected = [
        (change("r", GOOD_ROW), 1.0),
        (change("r", GOOD_ROW), envelopes.LATE_SNAPSHOT),
        (change("c", GOOD_ROW), 1.0),
        (wrapped(change("c", GOOD_ROW)), 1.0),
        (change("c", json.dumps(GOOD_ROW)), 1.0),
        (change("u", GOOD_ROW), envelopes.NOT_A_CREATE),
        (change("d"), envelopes.NOT_A_CREATE),
        (change("t"), envelopes.NOT_A_CREATE),
        ({"schema": None, "payload": None}, envelopes.AFTER_DELETE),
        (change("c"), envelopes.NOT_AN_ENVELOPE),
        (change("?", GOOD_ROW), envelopes.NOT_AN_ENVELOPE),
        (change([], GOOD_ROW), envelopes.NOT_AN_ENVELOPE),
        (GOOD_ROW, envelopes.NOT_AN_ENVELOPE),
        (wrapped(GOOD_ROW), envelopes.ONLY_CONNECT_JSON),
    ]
    payloads = encoded(*(envelope for envelope, _ in expected))
    outcomes = decode(preparer(debezium=True, snapshot_below=1), *payloads, reasons.TOMBSTONE)
    assert outcomes == [*(outcome for _, outcome in expected), envelopes.AFTER_DELETE]


def test_debezium_in_avro_with_a_referenced_schema(registry):
    registry.register(1, ROW, subject="row")
    reference = {"name": "Row", "subject": "row", "version": 1}
    envelope = record_schema("Envelope", after=["null", "Row"], op="string")
    registry.register(2, envelope, references=[reference])
    payloads = [framed(2, long(1) + GOOD[5:] + avro("string", op)) for op in "cu"]
    assert decode(preparer(registry.url, debezium=True), *payloads) == [2.0, envelopes.NOT_A_CREATE]


def test_connect_json():
    expected = [
        (wrapped(GOOD_ROW), 1.0),
        ({"schema": None, "payload": GOOD_ROW}, 1.0),
        ({"schema": {"type": "string"}, "payload": json.dumps(GOOD_ROW)}, 1.0),
        (GOOD_ROW | wrapped({"x": 5, "y": 1}), 1.0),
        (wrapped(None), reasons.TOMBSTONE),
        (wrapped([1]), reasons.NOT_AN_OBJECT),
        (wrapped({"x": 1}), Rejection(reasons.MISSING_LABEL, "y")),
        (wrapped(change("c", GOOD_ROW)), envelopes.NEEDS_DEBEZIUM),
    ]
    outcomes = decode(preparer(connect_json=True), *encoded(*(record for record, _ in expected)))
    assert outcomes == [outcome for _, outcome in expected]


@pytest.mark.parametrize("label", ["y", None], ids=["learner", "scorer"])
def test_without_its_setting_an_envelope_names_it(registry, label):
    registry.register(1, schema := record_schema("Envelope", after=ROW, op="string"))
    wide = {"type": "struct", "fields": [{"field": str(n), "type": "int8"} for n in range(3000)]}
    expected = [
        (wrapped(GOOD_ROW), envelopes.NEEDS_CONNECT_JSON),
        ({"schema": wide, "payload": GOOD_ROW}, envelopes.NEEDS_CONNECT_JSON),
        (change("d"), envelopes.NEEDS_DEBEZIUM),
        (wrapped(change("c", GOOD_ROW)), envelopes.NEEDS_DEBEZIUM),
        (GOOD_ROW | change("c"), 1.0),
    ]
    payloads, layout = encoded(*(each for each, _ in expected)), Layout((RawField("x"),), label)
    assert decode(preparer(), *payloads, layout=layout) == [outcome for _, outcome in expected]
    in_avro = framed(1, avro(schema, {"after": GOOD_ROW, "op": "c"}))
    assert decode(preparer(registry.url), in_avro, layout=layout) == [envelopes.NEEDS_DEBEZIUM]


def test_names_that_lead_into_the_payload_need_no_setting():
    layout = Layout((RawField("payload.x"),), "payload.y")
    assert decode(preparer(), *encoded(wrapped(GOOD_ROW)), layout=layout) == [1.0]


def test_a_good_record_is_not_parsed_again(monkeypatch):
    monkeypatch.delattr(values, "parse_object")
    assert decode(preparer(), *encoded(GOOD_ROW)) == [1.0]


@pytest.mark.parametrize("command", ["run", "check", "worker", "serve"])
def test_every_reader_of_a_topic_has_the_flag(command):
    assert "--connect-json" in streamdp(command, "--help").stdout


def test_a_change_of_key_adds_nothing():
    create, flattened = encoded(change("c", GOOD_ROW), GOOD_ROW)
    moved = [values.payload_of(value, OLD_KEY, 1000) for value in (create, flattened)]
    assert decode(preparer(debezium=True), moved[0], create) == [envelopes.KEY_CHANGE, 1.0]
    assert decode(preparer(), moved[1]) == [envelopes.KEY_CHANGE]


def test_so_does_one_that_sql_server_logs_as_a_delete_and_a_create():
    sources = [("sqlserver", 2), ("sqlserver", 1), ("postgresql", 2)]
    sources = [{"connector": name, "event_serial_no": number} for name, number in sources]
    payloads = encoded(*(change("c", GOOD_ROW) | {"source": each} for each in [*sources, "?"]))
    assert decode(preparer(debezium=True), *payloads) == [envelopes.KEY_CHANGE, 1.0, 1.0, 1.0]


def settings_with(**more):
    kafka = {"servers": "127.0.0.1", "topics": ["t"], "debezium": True}
    return make_settings(epsilon=4, label="y", seed=1, **kafka | more)


def prepared(settings, payloads, start=0):
    if settings.privacy.keys_are_ids:
        payloads = with_keys("t", [None] * len(payloads), payloads)
    chunk = Chunk("t:0", payloads, range(start, start + len(payloads)), "t")
    return values.Preparer(settings, None).prepare(chunk)


def learn(payloads, **more):
    settings, log = settings_with(features={"x": "raw"}, batch_size=100, **more), RejectionLog()
    learner = Learner(ModelSpec(settings))
    pipeline = daemon_pipeline(learner, log, CountsInMemory(bytes(32)), {})
    updates = []
    for start in range(0, len(payloads), 37):  # so that a batch joins several reads
        chunk = prepared(settings, payloads[start : start + 37], start)
        updates += [update for update, _ in pipeline.feed(chunk, values.ValueDecoder())]
    log.summarise()
    return updates


def rejected_share(updates):
    return summarise([w for each in updates for w in each.quality], ()).estimates["rejected"]


def test_a_change_that_the_connector_sends_again_counts_once(caplog):
    def gradient(*keys):
        payloads = encoded(*(change("c", GOOD_ROW | {"id": key}) for key in keys))
        (update,) = learn(
            payloads + encoded(change("u", GOOD_ROW)) * (100 - len(keys)), event_id="id"
        )
        return update.gradient.values.tolist()

    assert gradient(1, 2, 1, 2) == gradient(1, 2) != gradient(1, 2, 3)
    assert "rejected" not in caplog.text


def creates(count):
    rows = ({"x": n % 2 - 0.5, "y": n % 2, "who": n} for n in range(count))
    return encoded(*(change("c", row) for row in rows))


def among_changes(payloads):
    """Five records that hold no new row come before each of these, and are of its person."""
    mixed = []
    for who, payload in enumerate(payloads):
        row = {"x": 1, "y": 0, "who": who}
        update, delete, read, create = encoded(*(change(op, row) for op in "udrc"))
        moved = values.payload_of(create, OLD_KEY, 1000)
        mixed += [update, delete, reasons.TOMBSTONE, read, moved, payload]
    return mixed


def warnings(caplog):
    found = [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
    return [text for text in found if "seed" not in text]


@pytest.mark.parametrize("people", [{}, {"person": "who", "max_per_person": 1}])
def test_changes_keep_their_slots_add_zero_and_raise_no_alarm(caplog, people):
    caplog.set_level(logging.INFO)
    updates = learn(among_changes(creates(4000)), **people)
    assert sum(update.records for update in updates) == 24_000
    assert rejected_share(updates).value < 4 * rejected_share(updates).std < 0.3
    assert not warnings(caplog)
    assert caplog.text.count("passed over offset") == 4
    assert "20,000 records hold no new row" in caplog.text

    # With the same noise, they teach what unreadable records would, and use up no one's cap.
    junk = learn([each for create in creates(4000) for each in [b"?"] * 5 + [create]], **people)
    for one, other in zip(updates, junk, strict=True):
        assert one.gradient.values.tolist() == other.gradient.values.tolist()


def test_faults_among_changes_still_count(caplog):
    share = rejected_share(learn(among_changes([*creates(1), b"?"] * 1000)))
    assert share.value == pytest.approx(0.5, abs=4 * share.std)
    assert "1,000 of 2,000 records rejected: 1,000 invalid JSON" in warnings(caplog)


@pytest.fixture
def check_topic(monkeypatch, caplog):
    def check_topic(payloads, **more):
        caplog.set_level(logging.INFO)
        settings = settings_with(**more)
        found = values.ValueDecoder(), [prepared(settings, payloads)]
        monkeypatch.setattr("streamdp.kafka.check.sample", lambda *_: found)
        check_all(settings, (), 1000)

    return check_topic


def test_check_judges_the_new_rows_alone(check_topic, caplog):
    check_topic(among_changes(creates(100)))
    assert "100 of 100 records can be used" in caplog.text
    assert "most records lack it" not in caplog.text
    check_topic(encoded(change("r", GOOD_ROW)))
    assert "--snapshot-below" in caplog.text and "no record was left to try" in caplog.text
    assert not warnings(caplog)
    with pytest.raises(StreamdpError, match="every record was rejected: mostly invalid JSON"):
        check_topic(among_changes([b"?"]))


def test_check_names_the_missing_setting(check_topic):
    with pytest.raises(StreamdpError, match="set --debezium"):
        check_topic(creates(10), debezium=False)
    with pytest.raises(StreamdpError, match="set --connect-json"):
        check_topic(encoded(wrapped(GOOD_ROW)), debezium=False)


def test_a_scorer_answers_a_change_with_its_error():
    settings = settings_with(features={"x": "raw"})
    answerer = Answerer(Learner(ModelSpec(settings)).document(), ScoringSettings())
    payloads = prepared(settings, [*encoded(change("d")), reasons.TOMBSTONE]).payloads
    assert answerer.many(payloads, values.ValueDecoder()) == [
        {"error": "a Debezium change other than a create"},
        {"error": "tombstone"},
    ]
