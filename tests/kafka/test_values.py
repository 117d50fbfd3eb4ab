"""Values into rows: framing, Avro and Debezium. These tests need no broker."""

import json
from decimal import Decimal

import pytest

from streamdp.errors import SettingsError
from streamdp.formats import reasons
from streamdp.kafka import values
from streamdp.kafka.avro import NOT_AVRO
from streamdp.kafka.background import Outage
from streamdp.kafka.config import client_config
from streamdp.kafka.registry import UNKNOWN_SCHEMA, UNUSABLE_SCHEMA
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.raw import RawField
from streamdp.schema.fields.times import TimeField
from streamdp.schema.fields.words import TagsField
from streamdp.schema.layout import Layout
from streamdp.schema.notation import notation_for
from streamdp.settings import InputSettings, KafkaSettings, Settings
from streamdp.sources.base import Chunk
from tests.kafka.schema_registry import avro, framed, record_schema

LAYOUT = Layout((RawField("x"),), label="y")
ROW = record_schema("Row", x=["null", "double"], y="int")
GOOD = framed(1, avro(ROW, {"x": 2.0, "y": 1}))


def preparer(url=None, format="auto", **more):
    kafka = KafkaSettings(servers="127.0.0.1", schema_registry=url, **more)
    settings = Settings(input=InputSettings(format=format), kafka=kafka)
    return values.Preparer(settings, client_config(kafka).registry)


def decode(prepare, *payloads, layout=LAYOUT):
    """For each payload, its x or its rejection."""
    chunk = prepare.prepare(Chunk("t:0", payloads, range(len(payloads))))
    rows = values.ValueDecoder().decode(chunk.payloads, layout)
    return [rows.rejections.get(slot, cells[0]) for slot, cells in enumerate(rows.cells.tolist())]


def long(number):
    return avro("long", number)


def test_each_value_is_read_alone_whatever_its_neighbours_are(registry):
    registry.register(1, ROW)
    registry.register(2, {}, schemaType="JSON")
    registry.register(3, {}, schemaType="PROTOBUF")
    registry.register(4, "string")
    registry.register(5, record_schema("Broken", x="nonsense"))
    expected = {
        GOOD: 2.0,
        b'{"x": 3, "y": 0}': 3.0,
        framed(2, b'{"x": 4, "y": 0}'): 4.0,
        GOOD[:-1]: NOT_AVRO,
        GOOD + b"\x00": NOT_AVRO,
        framed(3, b""): UNUSABLE_SCHEMA,
        framed(4, b"\x00"): UNUSABLE_SCHEMA,
        framed(5, b"\x00"): UNUSABLE_SCHEMA,
        framed(6, b"\x00"): UNKNOWN_SCHEMA,
        framed(2**32 - 1, b"\x00"): UNKNOWN_SCHEMA,
        b"\x00\x00": reasons.NOT_JSON,
        b"": reasons.NOT_JSON,
        reasons.TOMBSTONE: reasons.TOMBSTONE,
    }
    prepare = preparer(registry.url)
    assert decode(prepare, *expected) == list(expected.values())
    assert [decode(prepare, value)[0] for value in expected] == list(expected.values())


def test_framed_json_needs_no_registry():
    payloads = framed(2, b'{"x": 4, "y": 0}'), GOOD
    assert decode(preparer(), *payloads) == [4.0, values.NEEDS_REGISTRY]


def test_formats(registry):
    registry.register(1, ROW)
    assert decode(preparer(registry.url, "avro"), GOOD, b"{}") == [2.0, values.NOT_FRAMED]
    assert decode(preparer(registry.url, "jsonl"), GOOD) == [UNUSABLE_SCHEMA]
    chunk = Chunk("t:0", [GOOD], [0])
    assert preparer(registry.url, "reports").prepare(chunk) == chunk
    for format in "avro", "csv":
        with pytest.raises(SettingsError):
            preparer(None, format)


def test_an_unknown_id_is_not_remembered(registry):
    prepare = preparer(registry.url)
    assert decode(prepare, GOOD, GOOD) == [UNKNOWN_SCHEMA] * 2
    registry.register(1, ROW)
    assert decode(prepare, GOOD) == decode(prepare, GOOD) == [2.0]
    assert len(registry.requests) == 2


def test_a_registry_that_cannot_answer_rejects_nothing(registry):
    registry.register(1, ROW)
    with pytest.raises(Outage, match="check its URL"):
        decode(preparer(f"{registry.url}/wrong"), GOOD)
    registry.login = b"al:p@ss"
    with pytest.raises(Outage, match="denies access"):
        decode(preparer(registry.url), GOOD)
    assert decode(preparer(registry.url.replace("//", "//al:p%40ss@")), GOOD) == [2.0]
    assert decode(preparer(registry.url, properties={"basic.auth.user.info": "al:p@ss"}), GOOD) == [
        2.0
    ]


def test_times_stay_numbers_and_decimals_are_scaled(registry):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    time = {"type": "long", "logicalType": "timestamp-millis"}
    payloads = []
    for number, (kind, x) in enumerate([(decimal, Decimal("12.34")), (time, 2**52)]):
        schema = record_schema("Row", x=kind, y="int")
        registry.register(number, schema)
        payloads.append(framed(number, avro(schema, {"x": x, "y": 1})))
    assert decode(preparer(registry.url), *payloads) == [12.34, 2**52]


@pytest.mark.parametrize(
    ("field", "kind", "x", "cell"),
    [
        (TimeField("X"), {"type": "int", "logicalType": "date"}, 19_797, 19_797 * 86_400),
        (TimeField("X"), {"type": "long", "logicalType": "timestamp-micros"}, 17 * 10**14, 1.7e9),
        (NumberField("X"), {"type": "int", "logicalType": "time-millis"}, 9_000_000, 9000),
        (NumberField("X"), "string", "$9,500.00", 9500),
        (TagsField("X", 8), {"type": "array", "items": "string"}, ["a", "b", "a"], 2),
    ],
)
def test_format_2_reads_avro_as_it_reads_json(registry, field, kind, x, cell):
    registry.register(1, schema := record_schema("Row", x=kind, y="int"))
    layout = Layout((field,), label="y", notation=notation_for(2))
    payload = framed(1, avro(schema, {"x": x, "y": 1}))
    assert decode(preparer(registry.url), payload, layout=layout) == [cell]


def test_arrays_and_maps_are_read(registry):
    numbers = {"type": "array", "items": {"type": "map", "values": ["null", "float", "string"]}}
    schema = record_schema("Row", more=numbers, x="double", y="boolean")
    registry.register(1, schema)
    record = {"more": [{"a": None, "b": 1.0}, {}, {"c": "text"}], "x": 5.0, "y": True}
    assert decode(preparer(registry.url), framed(1, avro(schema, record))) == [5.0]


@pytest.mark.parametrize(
    ("kind", "body", "rejection"),
    [
        ({"type": "array", "items": "null"}, long(2**60), reasons.TOO_MANY_FIELDS),
        ({"type": "array", "items": "null"}, long(-(2**60)) + long(0), reasons.TOO_MANY_FIELDS),
        ({"type": "map", "values": "null"}, long(2**60) + bytes(10**6), reasons.TOO_MANY_FIELDS),
        (["null", "Row"], b"\x02" * 10**6, reasons.TOO_DEEP),
        (["null", "Row"], b"\x01" * 10**6, NOT_AVRO),
        ("string", long(2**60), NOT_AVRO),
        ("long", b"\xff" * 10**6, NOT_AVRO),
        (
            {"type": "bytes", "logicalType": "decimal", "precision": 9},
            long(10**6) + b"\x7f" * 10**6,
            NOT_AVRO,
        ),
    ],
    ids=["nulls", "sized nulls", "keys", "nesting", "union", "string", "varint", "decimal"],
)
def test_hostile_avro_is_rejected_alone(registry, kind, body, rejection):
    registry.register(1, ROW)
    registry.register(2, record_schema("Row", x=kind))
    assert decode(preparer(registry.url), GOOD, framed(2, body), GOOD) == [2.0, rejection, 2.0]


def test_debezium_in_json():
    def change(op, after=None):
        return {"op": op, "before": {"x": 9, "y": 0}, "after": after}

    row = {"x": 1, "y": 0}
    expected = [
        (change("r", row), 1.0),
        (change("r", row), values.LATE_SNAPSHOT),
        (change("c", row), 1.0),
        ({"schema": {}, "payload": change("c", row)}, 1.0),
        (change("c", json.dumps(row)), 1.0),
        (change("u", row), values.NOT_A_CREATE),
        (change("d"), values.NOT_A_CREATE),
        (change("c"), values.NOT_AN_ENVELOPE),
        (row, values.NOT_AN_ENVELOPE),
    ]
    payloads = [json.dumps(envelope).encode() for envelope, _ in expected]
    outcomes = decode(preparer(debezium=True, snapshot_below=1), *payloads, reasons.TOMBSTONE)
    assert outcomes == [*(outcome for _, outcome in expected), reasons.TOMBSTONE]


def test_debezium_in_avro_with_a_referenced_schema(registry):
    registry.register(1, ROW, subject="row")
    reference = {"name": "Row", "subject": "row", "version": 1}
    envelope = record_schema("Envelope", after=["null", "Row"], op="string")
    registry.register(2, envelope, references=[reference])
    payloads = [framed(2, long(1) + GOOD[5:] + avro("string", op)) for op in "cu"]
    assert decode(preparer(registry.url, debezium=True), *payloads) == [2.0, values.NOT_A_CREATE]
