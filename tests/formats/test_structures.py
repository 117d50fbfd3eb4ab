"""Records whose fields are wrapped, respelled, pooled or written as JSON in a text."""

import json
import math

import pytest

from streamdp.formats.delimited import CsvDecoder
from streamdp.formats.jsonl import JsonDecoder
from streamdp.formats.mappings import MappingDecoder
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.words import TagsField, TextField
from streamdp.schema.layout import Layout
from streamdp.values.notation import notation_for
from tests.formats.helpers import items_by_slot, outcomes, slots


def read(record, *fields, reading=2, **options):
    """As a dict and as JSON, which must agree, also once the line has given a template."""
    layout = Layout(fields, list_unknown=True, notation=notation_for(reading), **options)
    rows = MappingDecoder().decode([record], layout)
    assert slots(JsonDecoder().decode([json.dumps(record).encode()] * 2, layout)) == slots(rows) * 2
    return rows


def number(record, name, **options):
    cell = read(record, NumberField(name, declared=options.pop("declared", False)), **options).cells
    return None if math.isnan(cell[0, 0]) else cell[0, 0]


def items(value, name="f", kind=TagsField):
    return items_by_slot(read({"f": value}, kind(name, 8)), 0)[0]


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(
    "wrapped",
    [
        *[{key: 2.5} for key in ("double", "float", "value", "doubleValue", "number_value")],
        *[{key: "2.5"} for key in ("string", "N", "$numberDecimal")],
        {"$date": {"$numberLong": "2.5"}},
    ],
)
def test_a_wrapper_that_only_names_a_type_is_taken_off(wrapped, declared):
    assert number({"f": wrapped}, "f", declared=declared) == 2.5


@pytest.mark.parametrize(
    ("record", "name", "expected"),
    [
        ({"f": 2.5}, "f.double", 2.5),
        ({"f": {"com.acme.Card": {"age": {"int": 3}, "x": 1}}}, "f.age", 3),
        ({"f": {"M": {"age": {"N": "3"}}}}, "f.age", 3),
        ({"f": [2.5]}, "f", 2.5),
        ({"f": [2.5, 1]}, "f", None),
        ({"f": {"cents": 250}}, "f", None),
        ({"f": {"value": 5, "unit": "lb"}}, "f", None),
        ({"geo": {"lat": 1, "long": 2}}, "geo", None),
        ({"size": {"M": 1}}, "size.S", None),
        ({"orderTotal": 2}, "order_total", 2),
        ({"order_total": 2}, "OrderTotal", 2),
        ({"card_age": 2}, "card.age", 2),
        ({"myCard": {"value": 2, "unit": "lb"}}, "my_card.value", 2),
        ({"x11": 2}, "x1_1", None),
        ({"orderTotal": 1, "Order Total": 2}, "order_total", 2),
        ({"orderTotal": 1, "order_total": None}, "order_total", None),
    ],
)
def test_names_match_only_where_they_plainly_mean_the_same(record, name, expected):
    assert number(record, name) == expected


def test_a_loose_spelling_of_two_fields_is_neither_and_an_ignored_one_is_not_read():
    rows = read({"ab": 1}, NumberField("a_b"), NumberField("a.b"))
    assert (outcomes(rows), rows.unknown) == ([[None, None, 0]], [("ab",)])
    assert number({"user_id": 1}, "userId", ignored=frozenset({"user_id"})) is None
    assert read({"userId": {"n": 1}}, ignored=frozenset({"user_id"})).unknown == [()]


@pytest.mark.parametrize("record", [{"orderTotal": 1}, {"order_total": {"int": 1}}])
def test_a_model_of_format_1_keeps_its_exact_names(record):
    assert number(record, "order_total", reading=1) is None


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('{"total": 2.5}', "f.total"),
        (" {'ok': True, 'who': \"O'Neil\", 'say': '\"None\"', 'total': 2.5, 'n': nan}", "f.total"),
        (json.dumps({"in": json.dumps({"total": 2.5})}), "f.in.total"),
        ("[0.5, 2.5]", "f.1"),
        ('[{"price": 1}, {"price": 1.5}]', "f.+.price"),
    ],
)
def test_json_in_a_text_gives_its_fields(text, name):
    assert number({"f": text}, name) == 2.5
    layout = Layout((NumberField(name), NumberField("z")), notation=notation_for(2))
    line = '"{}",7'.format(text.replace('"', '""')).encode()
    assert outcomes(CsvDecoder(["f", "z"]).decode([line], layout)) == [[2.5, 7, 0]]


@pytest.mark.parametrize(
    "text", ['{"total": ', "[" * 5000, json.dumps({"n" * 300: 1}), "{'" * 9999]
)
def test_broken_json_in_a_text_is_only_missing(text):
    rows = read({"f": text, "z": 1}, NumberField("f.total"), NumberField("z"))
    assert outcomes(rows) == [[None, 1, 0]]


def test_a_field_of_the_record_wins_over_one_in_its_text():
    for record in {"f.total": 1, "f": '{"total": 2}'}, {"f": '{"total": 2}', "f.total": 1}:
        assert number(record, "f.total") == 1


def test_a_list_of_objects_is_pooled_unless_the_model_reads_a_position():
    lines = [{"sku": "hat", "price": 1.5, "id": 7}, None, {"sku": "map", "price": "$2.25"}]
    assert read({"f": lines}).unknown == [("f.*.id", "f.*.sku", "f.+.id", "f.+.price")]
    assert items(lines, "f.*.sku") == items(lines[::-1], "f.*.sku") == items(["hat", "map"])
    assert items([{"sku": "hat", "n": 2}, {"sku": "map", "n": "3"}]) == items(["hat", "map"])
    assert number({"f": lines}, "f.+.price") == 3.75
    assert number({"f": lines}, "f.0.price") == 1.5


def test_an_object_under_a_name_of_tags_gives_its_keys():
    assert items({"sku1": 2, "sku2": {"n": 1}, "gone": 0, "no": None}) == items(["sku1", "sku2"])
    assert items({"array": ["sku1"]}) == items(["sku1"]) != []


def test_a_script_without_spaces_gives_pairs_of_characters():
    def unspaced(name, buckets):
        return TextField(name, buckets, unspaced=True)

    assert items("请退款。ok好", kind=unspaced) == items("请退 退款 。 ok 好", kind=TextField)
    assert len(items("请退款", kind=TextField)) == 1


@pytest.mark.parametrize("gap", [None, math.nan])
@pytest.mark.parametrize("held", [{"x": 5}, '{"x": 5}'])
def test_a_gap_that_another_row_brought_about_hides_no_value(gap, held):
    for record in {"f": held, "f.x": gap}, {"f.x": gap, "f": held}:
        assert number(record, "f.x") == 5


def test_a_text_stays_a_text_where_its_json_is_read_too():
    both = read({"f": '{"x": 5}'}, TextField("f", 8), NumberField("f.x"))
    assert both.cells[0, 1] == 5
    assert items_by_slot(both, 0) == [items('{"x": 5}', kind=TextField)]
