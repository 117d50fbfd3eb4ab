"""Rule 1 of the guarantee: a record takes one slot, and changes no other."""

import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdp.formats.base import REJECTED, Rejection
from streamdp.formats.delimited import CsvDecoder
from streamdp.formats.json_text import parse_object
from streamdp.formats.jsonl import JsonDecoder
from streamdp.formats.mappings import MappingDecoder
from streamdp.formats.row import RowReader
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.listed import ListedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.raw import RawField
from streamdp.schema.fields.times import TimeField
from streamdp.schema.fields.words import TagsField, TextField
from streamdp.schema.layout import Layout
from streamdp.schema.shapes import ShapeProbe
from streamdp.sources.lines import LineSplitter
from streamdp.values.notation import notation_for
from tests.formats.helpers import ODD_TEXTS, items_by_slot, outcomes, slots

seeded = settings(max_examples=400, derandomize=True, database=None, deadline=None)

NAMES = ["a", "b", "c", "n.a", "n.0", "y", "n", "n.*.a", "b.int"]
numbers = st.integers(-2, 2) | st.integers() | st.floats()
scalars = st.sampled_from([None, True, False, "\ud83d", *ODD_TEXTS]) | numbers
keys = st.sampled_from(["a", "A", "b", "c", "n", "n.a", "nA", "int", "y", "z", '"'])
flat = st.dictionaries(keys, scalars, max_size=2)
values = scalars | flat | flat.map(json.dumps) | st.lists(scalars | flat, max_size=2)
objects = st.dictionaries(keys, values, max_size=5) | st.dictionaries(keys, scalars, max_size=5)
json_lines = objects.map(lambda record: json.dumps(record).encode()) | st.binary(max_size=20)

fields = st.builds(
    lambda name, make: make(name),
    st.sampled_from(NAMES),
    st.sampled_from(
        [
            *[RawField, NumberField] * 2,
            lambda name: HashedField(name, 8),
            lambda name: HashedField(name, 8, text_only=True),
            lambda name: ListedField(name, ("x", "1", "NA")),
            lambda name: CategoryField(name, 8, text_only=True, any_case=True),
            lambda name: TagsField(name, 8),
            TimeField,
            ShapeProbe,
        ]
    ),
)
layouts = st.builds(
    Layout,
    st.lists(fields, max_size=4).map(tuple),
    label=st.sampled_from([None, None, "y"]),
    person=st.sampled_from([None, "c"]),
    ignored=st.frozensets(st.sampled_from(["n", "z", "b"])),
    list_unknown=st.booleans(),
    notation=st.sampled_from([None, notation_for(2), notation_for(2)]),
)

bare_cells = st.sampled_from(ODD_TEXTS) | numbers.map(str) | st.integers(0, 1).map(str)
cells = bare_cells | st.builds(
    str.format, st.sampled_from(['"{}"', '"{}"', ' "{}"', '"{}', '{}""', '"{}"1']), bare_cells
)


@st.composite
def csv_inputs(draw):
    delimiter = draw(st.sampled_from(",;\t"))
    columns = draw(st.lists(st.sampled_from(["a", "b", "c", "y"]), min_size=1, unique=True))
    row = st.lists(cells, min_size=len(columns), max_size=len(columns)) | st.lists(
        cells, max_size=5
    )
    line = row.map(lambda row: delimiter.join(row).encode())
    lines = draw(st.lists(line | st.binary(max_size=12), max_size=8))
    return (columns, delimiter, draw(st.sampled_from([None, ".", ","]))), lines


def variations(line, others):
    """The line without one of its keys, and with values of the others under its keys."""
    record, *others = (x if isinstance(x := parse_object(y), dict) else {} for y in (line, *others))
    changed = [{k: x for k, x in record.items() if k != key} for key in record]
    changed += [record | {key: x} for other in others for key, x in zip(record, other.values())]  # noqa: B905
    return [json.dumps(each).encode() for each in changed]


def values_one_by_one():
    return mock.patch.multiple(
        "streamdp.formats.rows", plain_numbers=lambda *_: None, holds_text=lambda *_: True
    )


def plain_readers_only():
    return mock.patch(
        "streamdp.formats.templates._screened", lambda lines: iter([b"?"] * len(lines))
    )


def assert_one_result_for_each_slot(rows, count, layout):
    assert rows.cells.shape == (count, len(layout.fields))
    assert len(rows.labels) == len(rows.unknown or rows.labels) == count
    for cells, label, rejection, unknown, _ in slots(rows):
        assert (label == REJECTED) == (rejection is not None)
        if rejection:
            assert set(cells) <= {None} and not unknown
            assert rejection.field in (None, *NAMES)


@seeded
@given(layouts, json_lines, st.lists(json_lines, max_size=6))
def test_json_is_read_as_the_plain_path_reads_each_record_alone(layout, usual, others):
    lines = [usual] * 2 + others + variations(usual, others)  # the first gives the template
    rows = JsonDecoder().decode(lines, layout)
    assert_one_result_for_each_slot(rows, len(lines), layout)
    with values_one_by_one():
        alone = [slots(MappingDecoder().decode([parse_object(x)], layout))[0] for x in lines]
    assert slots(rows) == alone


@pytest.mark.slow
@seeded
@given(layouts, keys, st.lists(st.lists(scalars, min_size=2, max_size=2), min_size=2, max_size=2))
def test_no_list_is_read_by_the_sample_of_another(layout, key, lists):
    """Text makes a list tags, and numbers a vector, which has other names."""
    odd, usual, vector = (json.dumps({key: x, "y": 1}).encode() for x in (*lists, [1, 2]))
    for lines in [odd] * 10 + [usual, vector], [usual] * 8 + [odd] + [vector] * 3:
        alone = [slots(MappingDecoder().decode([parse_object(x)], layout))[0] for x in lines]
        assert slots(JsonDecoder().decode(lines, layout)) == alone


@seeded
@given(layouts, csv_inputs())
def test_csv_is_read_as_the_plain_path_reads_each_record_alone(layout, csv_input):
    dialect, lines = csv_input
    layout = replace(layout, fields=tuple(c for c in layout.fields if c.name in dialect[0]))
    rows = CsvDecoder(*dialect).decode(lines, layout)
    assert_one_result_for_each_slot(rows, len(lines), layout)
    with (
        plain_readers_only(),
        values_one_by_one(),
    ):
        alone = [slots(CsvDecoder(*dialect).decode([line], layout))[0] for line in lines]
    assert slots(rows) == alone


@seeded
@given(layouts, csv_inputs(), st.lists(json_lines, max_size=4), json_lines)
def test_changing_one_line_changes_no_other_row(layout, csv_input, json_input, replacement):
    dialect, csv_lines = csv_input
    for decoder, lines in (CsvDecoder(*dialect), csv_lines), (JsonDecoder(), json_input * 4):
        before = slots(decoder.decode([b"{}", *lines], layout))
        after = slots(decoder.decode([replacement, *lines], layout))
        assert before[1:] == after[1:]


@seeded
@given(layouts, objects)
def test_scoring_reads_a_record_as_learning_does(layout, record):
    scored = tuple(field for field in layout.fields if type(field) is not ShapeProbe)
    layout = replace(layout, fields=scored, label=None, person=None)
    reader, rows = (
        RowReader(layout, (notices := []).append),
        MappingDecoder().decode([record], layout),
    )
    if isinstance(cells := reader.cells(record), Rejection):
        assert {0: cells} == rows.rejections
    else:
        assert outcomes(reader.rows(cells)) == outcomes(rows)
        np.testing.assert_equal(reader.rows(cells).items, rows.items)
        assert notices[:1] == list(rows.notices.values())


@seeded
@given(st.lists(st.text("a\r\n", max_size=5).map(str.encode), max_size=8))
def test_lines_do_not_depend_on_how_the_bytes_arrive(blocks):
    splitter = LineSplitter()
    pieces = [splitter.feed(block) for block in (b"header\n", *blocks, b"\n")]
    expected = [line.rstrip(b"\r") for line in b"".join(blocks).split(b"\n")]
    assert [text for piece in pieces for text in piece.texts][1:] == expected
    assert [n for piece in pieces for n in piece.numbers] == list(range(1, len(expected) + 2))


mostly_numbers = st.one_of(*[numbers.map(json.dumps)] * 5, bare_cells)
mostly_labels = st.one_of(*[st.sampled_from("01")] * 5, bare_cells)


@seeded
@given(st.lists(st.tuples(mostly_numbers, mostly_labels, mostly_numbers), max_size=3))
def test_blocks_of_numbers_are_read_as_the_plain_path_reads_them(records):
    columns = (RawField("b"), NumberField("a"))
    layout = Layout(columns, label="y", list_unknown=True)
    for make, form in [
        (JsonDecoder, '{"a": %s, "y": %s, "b": %s}'),
        (lambda: CsvDecoder(["a", "y", "b"]), "%s,%s,%s"),
    ]:
        lines = [(form % record).encode() for record in records]
        with plain_readers_only():
            plain = slots(make().decode(lines, layout))
        assert slots(make().decode(lines, layout)) == plain


def test_a_newline_inside_a_record_does_not_change_how_lines_end():
    splitter = LineSplitter()
    texts = splitter.feed(b'a,y\r"two\nlines",1\r3,0').texts + splitter.finish().texts
    assert texts == [b"a,y", b'"two lines",1', b"3,0"]


@seeded
@given(
    layouts, st.sampled_from([TagsField, TextField]), json_lines, st.lists(json_lines, max_size=6)
)
def test_a_record_keeps_its_own_items_whatever_the_others_hold(layout, kind, usual, others):
    layout, lines = replace(layout, fields=(kind("a", 8), *layout.fields)), [usual] * 10 + others
    rows = JsonDecoder().decode(lines, layout)
    alone = [MappingDecoder().decode([parse_object(line)], layout) for line in lines]
    assert slots(rows) == [slots(row)[0] for row in alone]
    assert items_by_slot(rows, 0) == [row.items[0].tolist() for row in alone]


@pytest.mark.parametrize("classes", [None, ("0", "1", "2"), ("true", "false"), ("01", str(2**53))])
@pytest.mark.parametrize(
    "label", ["0", "-0", "1", "-1", "2", "1.0", "01", "true", str(2**53), str(2**53 + 1), "9" * 25]
)
def test_a_label_among_numbers_is_read_as_the_plain_path_reads_it(classes, label):
    layout = Layout((NumberField("a"),), label="y", classes=classes, list_unknown=True)
    for make, form in [
        (JsonDecoder, '{"a": 2.5, "y": %s}'),
        (lambda: CsvDecoder(["a", "y", "z"]), "2.5,%s,x"),
    ]:
        lines = [(form % label).encode()] * 2
        with plain_readers_only():
            plain = slots(make().decode(lines, layout))
        assert slots(make().decode(lines, layout)) == plain
