"""Values into rows: framing, headers, Avro and the registry. These tests need no broker."""

from contextlib import closing
from decimal import Decimal

import pytest
from confluent_kafka.serialization import MessageField, SerializationContext

from streamdp.errors import SettingsError
from streamdp.formats import reasons
from streamdp.kafka.background import Outage
from streamdp.kafka.values import decoder as values
from streamdp.kafka.values.avro import NOT_AVRO
from streamdp.kafka.values.registry import (
    FORBIDDEN_SCHEMA,
    HUGE_SCHEMA,
    INVALID_SCHEMA,
    PROTOBUF,
    UNKNOWN_SCHEMA,
    UNUSABLE_SCHEMA,
)
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.raw import RawField
from streamdp.schema.fields.times import TimeField
from streamdp.schema.fields.words import TagsField
from streamdp.schema.layout import Layout
from streamdp.schema.shapes import Shape, ShapeProbe
from streamdp.settings import InputSettings, Settings
from streamdp.sources.base import Chunk
from streamdp.values.notation import notation_for
from tests.kafka.client.logins import sasl
from tests.kafka.values.decoding import GOOD, LAYOUT, ROW, decode, long, preparer
from tests.kafka.values.schema_registry import SchemaRegistry, avro, framed, guid, record_schema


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
        framed(3, b""): PROTOBUF,
        framed(4, b"\x00"): UNUSABLE_SCHEMA,
        framed(5, b"\x00"): INVALID_SCHEMA,
        framed(6, b"\x00"): UNKNOWN_SCHEMA,
        framed(2**32 - 1, b"\x00"): UNKNOWN_SCHEMA,
        b"\x00\x00": reasons.NOT_JSON,
        b"": reasons.NOT_JSON,
        reasons.TOMBSTONE: reasons.TOMBSTONE,
    }
    assert "Protobuf" in PROTOBUF.reason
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
    with pytest.raises(SettingsError):
        preparer(None, "avro")


def test_an_unknown_id_is_not_remembered(registry):
    prepare = preparer(registry.url)
    assert decode(prepare, GOOD, GOOD) == [UNKNOWN_SCHEMA] * 2
    registry.register(1, ROW)
    assert decode(prepare, GOOD) == decode(prepare, GOOD) == [2.0]
    assert len(registry.requests) == 2


def test_each_topic_finds_its_schemas_in_its_own_context(registry):
    registry.register(1, record_schema("Row", y="int", x="int"))
    registry.register(3, record_schema("Part", x="string"), subject="part")
    registry.register_in("eu", 1, ROW, "a-value")
    registry.register_in("eu", 3, ROW | {"name": "Part"}, "part")
    references = [{"name": "Part", "subject": "part", "version": 1}]
    registry.register_in("eu", 2, "Part", "a-value", references=references)
    prepare = preparer(registry.url)
    assert decode(prepare, GOOD, framed(2, GOOD[5:]), topic="a") == [2.0, 2.0]
    assert decode(prepare, framed(1, long(1) + long(7)), topic="b") == [7]
    assert decode(preparer(registry.url), framed(2, GOOD[5:]), topic="b") == [UNKNOWN_SCHEMA]


def test_a_schema_whose_subject_is_not_the_topics_is_found(registry):
    registry.register(1, ROW)
    answer = registry._answer
    refusal = 404, {"error_code": 40403}
    registry._answer = lambda path, login: refusal if "subject=" in path else answer(path, login)
    assert decode(preparer(registry.url), GOOD, topic="a") == [2.0]


def allow_only(registry, *paths):
    """As in Redpanda with ACLs, what does not exist is forbidden too. Returns what is allowed."""
    allowed, answer = set(paths), registry._answer
    refusal = 403, {"error_code": 40301, "message": "User is denied operation Read"}
    registry._answer = lambda path, login: answer(path, login) if path in allowed else refusal
    return allowed


LATEST, OWN_ID = "/subjects/a-value/versions/latest", "/schemas/ids/1?subject=a-value"


def test_a_forbidden_id_is_rejected_where_the_topics_own_schema_is_allowed(registry):
    registry.register(1, ROW, "a-value")
    registry.register(2, ROW, "b-value")
    allow_only(registry, LATEST, OWN_ID)
    strangers = [framed(number, GOOD[5:]) for number in (2, 99)]
    found = decode(preparer(registry.url), *strangers, GOOD, topic="a")
    assert found == [FORBIDDEN_SCHEMA, FORBIDDEN_SCHEMA, 2.0]


@pytest.mark.parametrize("paths", [(), (LATEST,)], ids=["nothing", "no ids"])
def test_a_login_without_the_right_pauses_and_loses_nothing(registry, paths):
    registry.register(1, ROW, "a-value")
    prepare, allowed = preparer(registry.url), allow_only(registry, *paths)
    with pytest.raises(Outage, match="right to read"):
        decode(prepare, GOOD, topic="a")
    allowed.add(OWN_ID)
    assert decode(prepare, GOOD, topic="a") == [2.0]


def test_a_right_that_is_granted_between_two_requests_loses_nothing(registry):
    registry.register(1, ROW, "a-value")
    allowed, answer = allow_only(registry, LATEST), registry._answer

    def granting(path, login):
        if path == LATEST:
            allowed.add(OWN_ID)
        return answer(path, login)

    registry._answer = granting
    assert decode(preparer(registry.url), GOOD, topic="a") == [2.0]


def test_a_schema_is_found_without_the_right_to_the_topics_subject(registry):
    registry.register(1, ROW)
    allow_only(registry, "/schemas/ids/1")
    assert decode(preparer(registry.url), GOOD, topic="a") == [2.0]


def test_a_flood_of_unknown_ids_gets_through_a_rate_limit(registry):
    registry.register(1, ROW)
    prepare, flood = preparer(registry.url), [framed(n, b"") for n in range(2, 52)] * 2
    for registry.allowance in 30, 60, 90:
        with pytest.raises(Outage, match="429"):
            decode(prepare, *flood, GOOD, topic="a")
    registry.allowance = 120
    assert decode(prepare, *flood, GOOD, topic="a") == [UNKNOWN_SCHEMA] * 100 + [2.0]


def test_many_known_ids_get_through_a_rate_limit(registry):
    for n in range(300):
        registry.register(n, {}, schemaType="JSON")
    prepare = preparer(registry.url)
    payloads = [framed(n, b'{"x": 4, "y": 0}') for n in range(300)]
    registry.allowance = 280
    with pytest.raises(Outage, match="429"):
        decode(prepare, *payloads)
    registry.allowance += 30
    assert decode(prepare, *payloads) == [4.0] * 300


def test_a_huge_schema_rejects_its_own_records_and_is_fetched_once(registry):
    registry.register(1, ROW)
    registry.register(2, ROW | {"doc": "x" * (3 << 20)})
    references = [{"name": name, "subject": name, "version": 1} for name in "abcdef"]
    for name in "abcdef":
        registry.register(9, record_schema(name) | {"doc": "x" * 900_000}, subject=name)
    registry.register(3, ROW, references=references)
    prepare, payloads = preparer(registry.url), [framed(n, GOOD[5:]) for n in (1, 2, 3)]
    for _ in range(2):
        assert decode(prepare, *payloads) == [2.0, HUGE_SCHEMA, HUGE_SCHEMA]
    assert len(registry.requests) == 3 + 3


def test_the_registry_may_inherit_the_sasl_login(registry):
    registry.register(1, ROW)
    registry.login = b"al:p@ss"
    inherit = {"basic.auth.credentials.source": "SASL_INHERIT"}
    login = sasl("PLAIN", password="p@ss") | {"sasl.username": "al"}
    assert decode(preparer(registry.url, properties=login | inherit), GOOD) == [2.0]
    with pytest.raises(SettingsError, match="SASL_INHERIT needs a SASL password"):
        preparer(registry.url, properties=inherit)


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
        (TimeField("X"), {"type": "long", "logicalType": "timestamp-millis"}, 50_000, 50),
        (
            TimeField("X"),
            {"type": "long", "logicalType": "local-timestamp-micros"},
            -(10**13),
            -1e7,
        ),
        (NumberField("X"), {"type": "long", "logicalType": "timestamp-millis"}, 50_000, 50_000),
        (ShapeProbe("X"), {"type": "long", "logicalType": "timestamp-millis"}, 50_000, Shape.TIME),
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


@pytest.mark.parametrize("logical", ["date", "time-millis"])
def test_a_date_out_of_range_does_not_reject_its_record(registry, logical):
    registry.register(
        1, record_schema("Row", x="double", until={"type": "int", "logicalType": logical}, y="int")
    )
    payload = framed(1, avro("double", 2.0) + long(2**31 - 1) + long(1))
    layout = Layout((NumberField("x"),), label="y", notation=notation_for(2))
    assert decode(preparer(registry.url), payload, layout=layout) == [2.0]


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
        ({"type": "array", "items": "null"}, long(30_000) + long(0), reasons.TOO_MANY_FIELDS),
        ({"type": "enum", "name": "E", "symbols": ["A" * 257]}, long(0), INVALID_SCHEMA),
        ("long", b"\xff" * 10**6, NOT_AVRO),
        (
            {"type": "bytes", "logicalType": "decimal", "precision": 9},
            long(10**6) + b"\x7f" * 10**6,
            NOT_AVRO,
        ),
    ],
    ids=[
        "nulls",
        "sized nulls",
        "keys",
        "nesting",
        "union",
        "string",
        "few",
        "enum",
        "varint",
        "decimal",
    ],
)
def test_hostile_avro_is_rejected_alone(registry, kind, body, rejection):
    registry.register(1, ROW)
    registry.register(2, record_schema("Row", x=kind))
    assert decode(preparer(registry.url), GOOD, framed(2, body), GOOD) == [2.0, rejection, 2.0]


def headed(value, schema_id, *others):
    return values.payload_of(value, [*others, ("__value_schema_id", schema_id)], 1000)


def by_guid(schema_id):
    return b"\x01" + guid(schema_id).bytes


def test_only_headers_that_matter_are_carried():
    assert values.payload_of(b"{}", [("trace", b"1"), ("__key_schema_id", by_guid(1))], 2) == b"{}"
    assert values.payload_of(b"{}", None, 2) == headed(b"{}", None) == b"{}"
    assert headed(None, by_guid(1)) == reasons.TOMBSTONE
    assert headed(bytes(1001), by_guid(1)) == reasons.TOO_LONG


def test_the_header_that_confluents_serializer_writes_is_read(registry):
    # The oldest confluent-kafka that streamdp supports does not write this header.
    serde = pytest.importorskip("confluent_kafka.schema_registry.common.serde")
    from confluent_kafka.schema_registry import header_schema_id_serializer

    registry.register(1, ROW)
    context = SerializationContext("t", MessageField.VALUE, headers=[])
    value = header_schema_id_serializer(GOOD[5:], context, serde.SchemaId("AVRO", 1, str(guid(1))))
    payload = values.payload_of(value, context.headers, 1000)
    for format in "auto", "avro":
        assert decode(preparer(registry.url, format), payload, GOOD) == [2.0, 2.0]


def test_with_an_id_in_a_header_nothing_of_the_value_reaches_the_registry(registry):
    registry.register(1, schema := record_schema("Row", no=["null", "int"], x="double", y="int"))
    value = avro(schema, {"no": None, "x": 0.1, "y": 1})
    assert value[0] == 0  # as a prefix begins
    expected = {
        by_guid(1): 0.1,
        framed(1, b""): 0.1,
        by_guid(2): UNKNOWN_SCHEMA,
        by_guid(2) + b"\x00": UNKNOWN_SCHEMA,  # Protobuf's message indexes follow
        by_guid(1)[:-1]: values.BAD_HEADER,
        b"1": values.BAD_HEADER,
        b"": values.BAD_HEADER,
    }
    payloads = [headed(value, each, ("__value_schema_id", by_guid(3))) for each in expected]
    assert decode(preparer(registry.url), *payloads) == list(expected.values())
    asked = [f"/schemas/guids/{guid(1)}", "/schemas/ids/1", f"/schemas/guids/{guid(2)}"]
    assert registry.requests == asked
    assert decode(preparer(), payloads[0]) == [values.HEADER_NEEDS_REGISTRY]


def test_json_is_read_whatever_its_header_says(registry):
    registry.register(1, ROW)
    registry.register(2, pair := record_schema("Row", y="int", x="int"))
    payloads = [headed(b'{"x": 3, "y": 0}', each) for each in (by_guid(1), by_guid(9), b"?")]
    assert decode(preparer(registry.url), *payloads) == decode(preparer(), *payloads) == [3.0] * 3
    assert avro(pair, {"y": -62, "x": -63}) == b"{}"
    unlabelled = Layout((RawField("x"),))
    assert decode(preparer(registry.url), headed(b"{}", by_guid(2)), layout=unlabelled) == [-63]


def test_a_guid_does_not_hold_up_a_registry_that_is_too_old_for_it(registry):
    registry.register(1, ROW)
    registry.knows_guids = False
    payload = headed(GOOD[5:], by_guid(1))
    assert decode(preparer(registry.url), payload, GOOD) == [UNKNOWN_SCHEMA, 2.0]
    with pytest.raises(Outage, match="check its URL"):
        decode(preparer(f"{registry.url}/wrong"), payload)


def test_reports_and_csv_are_given_values_without_their_headers():
    chunk = Chunk("t:0", [headed(b"5,1\n", by_guid(1)), reasons.TOMBSTONE], [0, 1])
    assert preparer(None, "reports").prepare(chunk).payloads == [b"5,1\n", reasons.TOMBSTONE]
    settings = Settings(input=InputSettings(columns=("x", "y")))
    prepare, decoder = values.scorer_decoding(settings, None)
    rows = decoder.decode(prepare(chunk).payloads, LAYOUT)
    assert (rows.cells[0, 0], rows.rejections) == (5, {1: reasons.TOMBSTONE})


def test_a_union_at_the_top_is_read(registry):
    other = record_schema("Other", y="int", x="long")
    registry.register(1, ["null", ROW, other, "bytes"])
    expected = {
        long(1) + GOOD[5:]: 2.0,
        long(2) + avro(other, {"x": 7, "y": 0}): 7.0,
        long(0): reasons.TOMBSTONE,
        long(3) + avro("bytes", b'{"x": 3, "y": 0}'): reasons.NOT_AN_OBJECT,
        long(4): NOT_AVRO,
    }
    payloads = [framed(1, body) for body in expected]
    assert decode(preparer(registry.url), *payloads) == list(expected.values())


@pytest.mark.parametrize(
    ("top", "branch"),
    [(["null", "a.Row"], long(1)), ("a.Row", b""), ({"type": "a.Row"}, b"")],
)
def test_the_top_may_refer_to_other_subjects(registry, top, branch):
    registry.register(1, ROW | {"namespace": "a"}, subject="row")
    registry.register(2, top, references=[{"name": "a.Row", "subject": "row", "version": 1}])
    assert decode(preparer(registry.url), framed(2, branch + GOOD[5:])) == [2.0]


@pytest.mark.parametrize(
    ("kind", "default", "written"),
    [
        ("string", None, b"\x00"),
        ("int", "0", b"\x00"),
        ({"type": "map", "values": "string"}, {"type": "enum", "of": "size"}, b"\x00"),
        (["null", "int"], "null", b"\x00"),
        ({"type": "double", "doc": ""}, 0, bytes(8)),
        ({"type": "array", "items": "int"}, None, b"\x00"),
        ({"type": "enum", "name": "E", "symbols": ["A"], "default": "B"}, None, b"\x00"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 1, "scale": -2}, 0, b"\x02\x01"),
    ],
)
def test_what_java_lets_pass_in_a_schema_is_read(registry, kind, default, written):
    odd = {"name": "odd", "type": kind, "default": default}
    registry.register(1, ROW | {"fields": [*ROW["fields"], odd]})
    assert decode(preparer(registry.url), GOOD + written) == [2.0]


def test_of_several_urls_the_one_that_answers_is_used(registry):
    with closing(SchemaRegistry()) as second:
        second.login = b"al:a,b"
        for number in range(1, 5):
            registry.register(number, ROW)
            second.register(number, ROW)
        prepare = preparer(f"{registry.url}/, {second.url.replace('//', '//al:a,b@')},")
        registry.down = True
        assert decode(prepare, GOOD) == [2.0]
        registry.down = False
        assert decode(prepare, framed(2, GOOD[5:]), framed(9, b"")) == [2.0, UNKNOWN_SCHEMA]
        assert registry.requests == []
        second.down = True
        assert decode(prepare, framed(3, GOOD[5:])) == [2.0]
        registry.login = b"someone:else"
        with pytest.raises(Outage, match=r"denies access.*cannot reach"):
            decode(prepare, framed(4, GOOD[5:]))
