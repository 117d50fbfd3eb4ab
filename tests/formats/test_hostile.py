"""In each format, one hostile record takes one slot, and every other row stays as it was."""

import csv
import io
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import fastavro
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from streamdp import DPClassifier
from streamdp.config import make_settings
from streamdp.formats.frames import FrameRow, frame_decoder
from streamdp.formats.jsonl import JsonDecoder
from streamdp.formats.mappings import MappingDecoder
from streamdp.kafka.values.avro import AvroSchema
from streamdp.kafka.values.decoder import Framed, Preparer, ValueDecoder
from streamdp.river.frames import split_rows
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.times import TimeField
from streamdp.schema.fields.words import TagsField, TextField
from streamdp.schema.layout import Layout
from streamdp.schema.shapes import ShapeProbe
from streamdp.sources.base import Chunk
from streamdp.values.notation import notation_for
from tests.formats.helpers import ODD_TEXTS, drain, items_by_slot, open_file, slots
from tests.support import jsonl, train

seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)

FIELDS = TagsField("tags", 8), NumberField("n"), CategoryField("c", 8), TextField("t", 8)
LAYOUT = Layout(
    (*FIELDS, TimeField("at"), ShapeProbe("n")),
    label="y",
    person="who",
    event_id="id",
    ignored=frozenset({"skip"}),
    list_unknown=True,
    notation=notation_for(2),
)
USUAL = [
    {"tags": "a|b", "n": i / 2, "c": f"c{i % 3}", "t": "so late", "at": "2024-03-15"}
    | {"who": f"p{i}", "id": f"e{i}", "y": i % 2, "skip": "x"}
    for i in range(24)
]
SECRET_KEY = "20.0\x1f"

pieces = [*ODD_TEXTS, *'",\n\r\0\x1a\x1c\x85\u2028²٣', "20.0", "e5", ",".join(USUAL[0]), "1,0\n"]
texts = st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=4).map("".join)
changes = st.dictionaries(st.sampled_from(list(USUAL[0])), texts, min_size=1, max_size=3)
places = st.integers(0, len(USUAL))
scalars = texts | st.none() | st.booleans() | st.floats() | st.integers()
trees = st.recursive(
    scalars, lambda x: st.lists(x, max_size=3) | st.dictionaries(texts, x, max_size=2), max_leaves=4
)
nested_changes = st.dictionaries(st.sampled_from([*USUAL[0], "new"]) | texts, trees, max_size=3)


def everything(rows):
    return list(zip(slots(rows), rows.event_ids, items_by_slot(rows, 0), strict=True))


def assert_alone(read, hostile, place, usual=USUAL):
    rows = everything(read([*usual[:place], hostile, *usual[place:]]))
    del rows[place]
    assert rows == everything(read(usual)) and len(rows) == len(usual)


def from_file(content):
    with tempfile.TemporaryDirectory() as folder:
        source = open_file(Path(folder), content, expected=["y", "who"])
        payloads = [payload for chunk in drain(source) for payload in chunk.payloads]
    return source.decoder().decode(payloads, LAYOUT)


@seeded
@given(
    changes, places, st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
)
@example(dict.fromkeys(USUAL[0], ""), 3, ",", csv.QUOTE_MINIMAL)
@example({"who": SECRET_KEY}, 3, ",", csv.QUOTE_MINIMAL)
def test_in_csv(change, place, delimiter, quoting):
    def read(records):
        writer = csv.DictWriter(
            text := io.StringIO(), USUAL[0], delimiter=delimiter, quoting=quoting
        )
        writer.writeheader()
        writer.writerows(records)
        return from_file(text.getvalue().encode())

    assert_alone(read, USUAL[0] | change, place)


@seeded
@given(nested_changes, places)
@example({"id": SECRET_KEY}, 3)
def test_in_json_lines(change, place):
    assert_alone(lambda records: from_file(jsonl(records)), USUAL[0] | change, place)


@seeded
@given(
    nested_changes | st.binary(max_size=20), places, st.sampled_from(["debezium", "connect_json"])
)
def test_in_a_change_stream(change, place, flag):
    def wrapped(row):
        envelope = {"op": "c", "after": row} if flag == "debezium" else row
        return json.dumps({"schema": None, "payload": envelope}).encode()

    def read(values):
        preparer = Preparer(make_settings(epsilon=1, **{flag: True}), None)
        chunk = preparer.prepare(Chunk("t:0", values, range(len(values)), "t"))
        return ValueDecoder().decode(chunk.payloads, LAYOUT)

    hostile = change if isinstance(change, bytes) else wrapped(USUAL[0] | change)
    assert_alone(read, hostile, place, list(map(wrapped, USUAL)))


@seeded
@given(changes | st.binary(max_size=40), places)
def test_in_avro(change, place):
    fields = [{"name": name, "type": ["long", "double", "string"]} for name in USUAL[0]]
    schema = {"type": "record", "name": "Row", "fields": fields}

    def written(record):
        fastavro.schemaless_writer(body := io.BytesIO(), schema, record)
        return body.getvalue()

    def read(bodies):
        reader = AvroSchema([json.dumps(schema)]).read
        return ValueDecoder().decode([Framed(reader, body) for body in bodies], LAYOUT)

    hostile = change if isinstance(change, bytes) else written(USUAL[0] | change)
    assert_alone(read, hostile, place, list(map(written, USUAL)))


@seeded
@given(nested_changes, places)
def test_in_dicts(change, place):
    assert_alone(lambda x: MappingDecoder().decode(x, LAYOUT), USUAL[0] | change, place)


@seeded
@given(nested_changes, places)
def test_in_a_frame(change, place):
    def read(records):
        rows = split_rows(pd.DataFrame(records), LAYOUT.identifiers)
        return frame_decoder().decode(list(map(FrameRow, rows)), LAYOUT)

    change.pop("n", None)  # which type a whole column is given is public: see docs/privacy.md
    assert_alone(read, USUAL[0] | change, place)


@pytest.mark.slow
@pytest.mark.parametrize("field", ["skip", "tags"])
def test_at_every_depth_up_to_the_parsers_own_limit(field):
    def read(lines):
        return JsonDecoder().decode(lines, replace(LAYOUT, fields=FIELDS[:2]))

    usual = jsonl({key: x[key] for key in ("n", "y", "who", "id")} for x in USUAL).splitlines()
    usual[:8] = [b"?"] * 8  # so that the next record is taken as the pattern for the rest
    for depth in 31, 33, 199, 201, *range(sys.getrecursionlimit() - 200, sys.getrecursionlimit()):
        deep = b'{"new": 1, "y": 1, "%b": %b}' % (field.encode(), b"[" * depth + b"]" * depth)
        assert_alone(read, deep, 8, usual)
        # Nor do the others decide how it is read, by the depth of the calls that they lead to.
        assert slots(read([*usual[:8], deep]))[8] == slots(read([deep]))[0]


@pytest.mark.parametrize("flags", [["--event-id", "id"], ["--person", "id", "--max-per-person", 1]])
def test_a_key_with_a_control_character_is_an_ordinary_key(flags):
    records = [{"id": key, "x": 1, "y": 1} for key in (SECRET_KEY, "b")]
    assert train("--epsilon", 1, "--label", "y", *flags, stdin=jsonl(records))["records"] == 2
    model = DPClassifier(1, event_id="id")
    model.learn_one(records[0], True)
    model.flush()
    assert model.to_model().records == 1
