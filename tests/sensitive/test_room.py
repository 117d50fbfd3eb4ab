"""What a held batch keeps of a record is bounded, and depends on its position and on no other."""

import json
import tracemalloc

import numpy as np
import pytest

from streamdp.formats.jsonl import JsonDecoder
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.words import LengthField, TagsField
from streamdp.schema.layout import Layout
from streamdp.sensitive import room
from streamdp.values.notation import notation_for
from tests.formats.helpers import items_by_slot
from tests.harness import Run
from tests.sources.tables import SEEDED, answers, visits, write
from tests.support import jsonl, streamdp


def test_a_record_stays_raw_by_its_own_size_and_position(monkeypatch):
    monkeypatch.setattr(room, "HELD_RECORD_BYTES", 1200)
    payloads = [bytes(size) for size in (400, 301, 10, 200, 200)] + [(None, bytes(151)), {}]
    assert list(room.pieces(payloads, 2)) == [
        (0, 1, True),
        (1, 2, False),
        (2, 4, True),
        (4, 6, False),
        (6, 7, True),
    ]


def test_names_that_have_no_room_cast_no_vote(monkeypatch):
    monkeypatch.setattr(room, "HELD_NAME_BYTES", 4000)
    many, few = tuple(map(str, range(1000))), ("a", "é")
    packed = room.packed_names([many, (), many, few], 0)
    assert list(room.unpacked_names(packed)) == [many, (), (), few]


@pytest.mark.parametrize(("usual", "kept"), [(3, [96, 32]), (25, [150, 50]), (100, [600, 200])])
def test_a_late_record_keeps_a_part_of_each_fields_items(usual, kept):
    long = {"a": [f"t{i}" for i in range(600)], "b": [f"t{i}" for i in range(200)]}
    lines, fields = jsonl([{"a": ["x"]}, long, {"b": ["y"]}]), (TagsField(x, 8) for x in "ab")
    layout = Layout(tuple(fields), notation=notation_for(2))
    whole, rows = (JsonDecoder().decode(lines.splitlines(), layout) for _ in range(2))
    room.drop_spare_items(rows, Encoding([layout.fields[0], LengthField("a", usual)]), 200_000)
    for index, count in enumerate(kept):
        first, middle, last = items_by_slot(whole, index)
        assert items_by_slot(rows, index) == [first, middle[:count], last]


def test_long_records_are_let_go(monkeypatch):
    monkeypatch.setattr(room, "HELD_RECORD_BYTES", 1 << 20)
    run, noise = Run(JsonDecoder(), features={"x": "number"}, epsilon=1), np.random.default_rng(0)
    tracemalloc.start()
    try:
        for _ in range(300):
            run.feed([json.dumps({"x": 1, "scan": noise.bytes(50_000).hex(), "y": 1}).encode()])
        assert tracemalloc.get_traced_memory()[0] < 4 << 20
    finally:
        tracemalloc.stop()


def test_records_that_were_read_once_are_told_of_and_the_rest_is_learned(tmp_path, monkeypatch):
    monkeypatch.setattr(room, "HELD_RECORD_BYTES", 100_000)
    records = visits(20_000)
    done = streamdp("run", *SEEDED, write(tmp_path / "visits.jsonl", records))
    assert done.stderr.count("too long to be kept") == 2  # once at its place, and in the summary
    scored = answers(tmp_path, json.loads(done.stdout), write(tmp_path / "t.jsonl", records[:500]))
    right = [int(a["prediction"]) == r["y"] for a, r in zip(scored, records, strict=False)]
    assert np.mean(right) > 0.9
