"""A record past a limit is rejected after a bounded amount of work, by every route."""

import json

import pytest

from streamdp.formats import reasons
from streamdp.formats.frames import FrameRow, frame_decoder
from streamdp.formats.jsonl import JsonDecoder
from streamdp.formats.mappings import MappingDecoder
from streamdp.formats.matching import Matcher
from streamdp.limits import MAX_FIELDS, MAX_NAMES, MAX_VALUES
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.words import TagsField
from streamdp.schema.layout import Layout
from streamdp.values.notation import notation_for

LAYOUT = Layout((), ignored=frozenset({"skip"}), list_unknown=True, notation=notation_for(2))
ROUTES = {
    "json": lambda record: JsonDecoder().decode([json.dumps(record).encode()], LAYOUT),
    "dict": lambda record: MappingDecoder().decode([record], LAYOUT),
    "frame": lambda record: frame_decoder().decode([FrameRow(record)], LAYOUT),
}
LISTS = MAX_VALUES // MAX_FIELDS


def tag_lists(count, length):
    return {f"k{at}": ["a"] * length for at in range(count)}


@pytest.fixture
def names_looked_at(monkeypatch):
    names, role = [], Matcher._role
    monkeypatch.setattr(Matcher, "_role", lambda self, name: names.append(name) or role(self, name))
    return names


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("value", "reason", "most_names"),
    [
        ([[]] * 50_000, reasons.TOO_MANY_FIELDS, 1),
        ([1] * 250_000, reasons.TOO_MANY_FIELDS, 1),
        ([{}] * 50_000, reasons.TOO_MANY_FIELDS, 1),
        (dict.fromkeys(map(str, range(50_000)), 1), reasons.TOO_MANY_FIELDS, 1),
        ([[[]] * 400] * 100, reasons.TOO_MANY_FIELDS, MAX_VALUES),
        (tag_lists(LISTS, MAX_FIELDS), reasons.TOO_MANY_VALUES, LISTS + 1),
        ([dict.fromkeys("abcdefghijklmnopq", 1)] * 4000, reasons.TOO_MANY_VALUES, MAX_NAMES),
        ({"k" * 200: [1] * MAX_FIELDS}, reasons.LONG_PATHS, MAX_FIELDS // 2),
    ],
    ids=[
        "empty lists",
        "numbers",
        "empty objects",
        "keys",
        "a table",
        "tags",
        "order lines",
        "a long path",
    ],
)
def test_a_large_value_is_rejected_early(route, value, reason, most_names, names_looked_at):
    assert ROUTES[route]({"v": value}).rejections == {0: reason}
    assert len(set(names_looked_at)) <= most_names


@pytest.mark.parametrize("route", ROUTES)
def test_what_is_within_the_limits_or_ignored_is_read(route):
    wrapped = {f"k{at}": {"double": 1.5} for at in range(MAX_FIELDS)}
    lines = {"v": [dict.fromkeys("abcdefghij", 1)] * 4000}
    for record in wrapped, lines, tag_lists(LISTS - 1, MAX_FIELDS), {"skip": [[1, 2, 3]] * 60_000}:
        assert not ROUTES[route](record).rejections


@pytest.mark.parametrize("name", ["v", "skip"])
def test_a_megabyte_of_empty_lists_is_not_parsed(name, monkeypatch):
    line = b'{"%b":[%b[]]}' % (name.encode(), b"[]," * 340_000)
    monkeypatch.delattr("msgspec.json.decode")
    assert JsonDecoder().decode([line], LAYOUT).rejections == {0: reasons.TOO_MANY_VALUES}


def test_a_long_record_of_huge_numbers_goes_to_the_parser_that_is_quick_with_them(monkeypatch):
    layout, usual = Layout((NumberField("x"),)), b'{"x": 1e300}'
    line = b'{%b"x": 2e300}' % (b'"x": 1e300, ' * 5000)
    decoder = JsonDecoder()
    decoder.decode([usual], layout)  # which gives it a template
    monkeypatch.setattr("streamdp.formats.json_text._LENIENT_JSON.decode", lambda _: {"x": 7})
    assert decoder.decode([usual, line], layout).cells.tolist() == [[1e300], [7]]


def test_a_template_takes_no_line_that_would_be_rejected_alone():
    fields = tuple(TagsField(name, 8) for name in tag_lists(LISTS, 0))
    lines = [json.dumps(tag_lists(LISTS, length)).encode() for length in (2, MAX_FIELDS)]
    layout = Layout(fields, notation=LAYOUT.notation)
    assert JsonDecoder().decode(lines, layout).rejections == {1: reasons.TOO_MANY_VALUES}
