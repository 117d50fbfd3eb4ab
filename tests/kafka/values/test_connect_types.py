"""The decimals and times of Kafka Connect and Debezium, in JSON and Avro. No broker is needed."""

import base64
import json
import math
import time
from datetime import UTC, datetime

import pytest

from streamdp.formats import reasons
from streamdp.formats.base import Rejection
from streamdp.formats.kept import KeptFields
from streamdp.kafka.values.decoder import ValueDecoder
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.raw import RawField
from streamdp.schema.fields.times import TimeField
from streamdp.schema.layout import Layout
from streamdp.sources.base import Chunk
from streamdp.values.notation import notation_for
from tests.kafka.values.decoding import decode, preparer
from tests.kafka.values.schema_registry import avro, framed, record_schema

CONNECT, TIME = "org.apache.kafka.connect.data.", "io.debezium.time."
DECIMAL, VARIABLE = f"{CONNECT}Decimal", "io.debezium.data.VariableScaleDecimal"
NOON = datetime(2024, 3, 15, 12, tzinfo=UTC).timestamp()
JSON_TYPES = {int: "int64", str: "string", bytes: "bytes", dict: "struct"}
AVRO_TYPES = {int: "long", str: "string", bytes: "bytes"}


def unscaled(number):
    return number.to_bytes(number.bit_length() // 8 + 1, signed=True)


def with_schema(fields, payload):
    message = {"schema": {"type": "struct", "fields": fields}, "payload": payload}
    return json.dumps(message, default=lambda data: base64.b64encode(data).decode()).encode()


def layout_of(*fields, reading=2, **more):
    return Layout(fields, label="y", notation=notation_for(reading), **more)


@pytest.fixture(params=["Connect JSON", "Debezium JSON", "Connect Avro", "Debezium Avro"])
def message(request, registry):
    """Gives a preparer, and a value whose x has a schema of this name."""
    debezium = "Debezium" in request.param

    def as_json(name, x, parameters):
        fields = [{"field": "x", "type": JSON_TYPES[type(x)], "name": name} | parameters]
        row = {"x": x, "y": 1}
        if debezium:
            fields = [{"field": "after", "type": "struct", "fields": fields}]
            row = {"after": row, "op": "c"}
        return preparer(connect_json=not debezium, debezium=debezium), with_schema(fields, row)

    def as_avro(name, x, parameters):
        both = record_schema("VariableScaleDecimal", scale="int", value="bytes")
        kind = both if isinstance(x, dict) else {"type": AVRO_TYPES[type(x)]}
        kind |= {"connect.name": name, "connect.parameters": parameters.get("parameters", {})}
        schema, row = record_schema("Value", x=["null", kind], y="int"), {"x": x, "y": 1}
        if debezium:  # `after` refers to the type of `before`
            schema = record_schema("E", before=["null", schema], after="Value", op="string")
            row = {"before": None, "after": row, "op": "c"}
        registry.register(1, schema)
        return preparer(registry.url, debezium=debezium), framed(1, avro(schema, row))

    def make(name, x, scale=None):
        parameters = {} if scale is None else {"parameters": {"scale": str(scale)}}
        return (as_json if "JSON" in request.param else as_avro)(name, x, parameters)

    return make


def test_decimals_are_numbers_in_either_format(message):
    cases = [
        (DECIMAL, unscaled(1234), 2, 12.34),
        (DECIMAL, unscaled(-5), 3, -0.005),
        (DECIMAL, unscaled(12), -2, 1200),
        (DECIMAL, unscaled(10**100), -300, math.inf),
        (VARIABLE, {"scale": 1, "value": unscaled(-1234)}, None, -123.4),
    ]
    for *written, number in cases:
        for layout in layout_of(RawField("x"), reading=1), layout_of(NumberField("X")):
            assert decode(*message(*written), layout=layout) == [number]


TIMES = [
    (TimeField, f"{TIME}Date", 19_797, NOON - 43_200),
    (TimeField, f"{CONNECT}Date", -1, -86_400),
    (TimeField, f"{TIME}Timestamp", 86_400_000, 86_400),  # by its size it would be seconds
    (TimeField, f"{CONNECT}Timestamp", int(NOON) * 10**3, NOON),
    (TimeField, f"{TIME}MicroTimestamp", int(NOON) * 10**6 + 500_000, NOON + 0.5),
    (TimeField, f"{TIME}NanoTimestamp", -(10**12), -1000),
    (NumberField, f"{CONNECT}Time", 9_000_000, 9000),
    (NumberField, f"{TIME}Time", 9_000_000, 9000),
    (NumberField, f"{TIME}MicroTime", 30 * 3600 * 10**6, 30 * 3600),
    (NumberField, f"{TIME}NanoTime", 9 * 10**12, 9000),
    (NumberField, f"{TIME}MicroDuration", -1_500_000, -1.5),
    (NumberField, f"{TIME}Year", 2024, 2024),
]
TEXTS = [
    (TimeField, f"{TIME}ZonedTimestamp", "2024-03-15T13:00:00+01:00", NOON),
    (TimeField, f"{TIME}IsoTimestamp", "2024-03-15T12:00:00Z", NOON),
    (TimeField, f"{TIME}IsoDate", "2024-03-15Z", NOON - 43_200),
    (NumberField, f"{TIME}IsoTime", "02:30:00.5Z", 9000.5),
    (NumberField, f"{TIME}ZonedTime", "02:30:00Z", 9000),
    (NumberField, f"{TIME}Interval", "P1Y0M-1DT2H0M0.5S", 364.25 * 86_400 + 7200.5),
]


def test_times_are_read_by_their_schema(message):
    for field, name, x, seconds in TIMES + TEXTS:
        assert decode(*message(name, x), layout=layout_of(field("x"))) == [seconds], name


def test_format_1_and_declared_numbers_take_a_time_as_the_number_that_is_written(message):
    for layout in (
        layout_of(NumberField("x"), reading=1),
        layout_of(NumberField("x", declared=True)),
    ):
        for _, name, x, _ in TIMES:
            assert decode(*message(name, x), layout=layout) == [x], name


def test_infinity_and_the_zero_timestamp_are_missing(message):
    for name, x in ("Date", 2**31 - 1), ("MicroTimestamp", 2**63 - 1), ("Timestamp", 0):
        [cell] = decode(*message(TIME + name, x), layout=layout_of(TimeField("x")))
        assert math.isnan(cell)


def test_a_model_that_reads_the_parts_of_a_decimal_still_finds_them(message):
    written = message(VARIABLE, {"scale": 3, "value": b"\x01"})
    assert decode(*written, layout=layout_of(NumberField("x.scale"), reading=1)) == [3]


def opened(prepare, value):
    return prepare.prepare(Chunk("t:0", [value], [0])).payloads


def test_a_persons_key_keeps_the_spelling_under_which_a_state_has_counted_it():
    key = {"field": "id", "type": "bytes", "name": DECIMAL, "parameters": {"scale": "0"}}
    after = {"field": "after", "type": "struct", "fields": [key]}
    value = with_schema([after], {"op": "c", "after": {"id": b"\x2a", "y": 1}})
    for reading in 1, 2:
        layout = layout_of(reading=reading, person="id")
        rows = ValueDecoder().decode(opened(preparer(debezium=True), value), layout)
        assert rows.people == ["Kg=="]


def test_a_kept_field_is_decoded_and_a_long_id_stays_exact(message):
    [payload] = opened(*message(DECIMAL, unscaled(10**30 + 1), 0))
    kept = KeptFields(["x"]).of(ValueDecoder().open(payload))
    assert json.loads(bytes(kept["x"])) == 10**30 + 1


CENTS = {"type": "bytes", "name": DECIMAL, "parameters": {"scale": "2"}}


def test_decimals_are_found_in_structs_arrays_and_maps():
    prices = {"type": "map", "values": CENTS, "field": "prices"}
    items = {"field": "items", "type": "array", "items": {"type": "struct", "fields": [prices]}}
    value = with_schema([items], {"items": [None, {"prices": {"net": unscaled(250)}}], "y": 1})
    layout = layout_of(RawField("items.1.prices.net"))
    assert decode(preparer(connect_json=True), value, layout=layout) == [2.5]


def test_a_value_that_does_not_fit_its_schema_is_read_as_it_is_written():
    not_a_number = Rejection(reasons.NOT_A_NUMBER, "x")
    cases = [
        (CENTS, 12.5, 12.5),  # decimal.format=NUMERIC
        (CENTS, "12.50", 12.5),
        (CENTS, "secret!", not_a_number),
        (CENTS, bytes(500_000), not_a_number),
        (CENTS, [1], not_a_number),
        (CENTS | {"parameters": {"scale": "9" * 4000}}, b"\x01", not_a_number),
        (CENTS | {"parameters": {"scale": math.inf}}, b"\x01", not_a_number),
        (CENTS | {"parameters": []}, b"\x01", not_a_number),
        ({"name": VARIABLE}, {"scale": -(2**31), "value": b"\x01"}, not_a_number),
        ({"name": VARIABLE}, {}, not_a_number),
        ({"name": f"{TIME}Date"}, "secret", not_a_number),
        ({"name": f"{TIME}ZonedTime"}, 3, 3),
        ({"name": [], "type": {}}, 3, 3),
        ({"type": "struct", "fields": [3, {"field": []}, CENTS | {"field": "a"}]}, 3, 3),
        ({"type": "array", "items": CENTS}, 3, 3),
    ]
    values = [with_schema([schema | {"field": "x"}], {"x": x, "y": 1}) for schema, x, _ in cases]
    outcomes = decode(preparer(connect_json=True), *values, layout=layout_of(RawField("x")))
    assert outcomes == [outcome for *_, outcome in cases]


def test_a_long_array_of_a_wide_struct_is_rejected_quickly():
    wide = [{"field": str(n), "name": f"{TIME}Date"} for n in range(10_000)]
    array = {"field": "x", "type": "array", "items": {"type": "struct", "fields": wide}}
    value = with_schema([array], {"x": [{"1": 1}] * 40_000, "y": 1})
    began = time.process_time()
    assert decode(preparer(connect_json=True), value) == [reasons.TOO_MANY_FIELDS]
    assert time.process_time() - began < 2
