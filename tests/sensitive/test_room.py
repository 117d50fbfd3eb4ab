"""What a held batch keeps of a record is bounded, and depends on its position and on no other."""

import json
import re
import tracemalloc

import numpy as np
import pytest

from streamdp.formats.jsonl import JsonDecoder
from streamdp.privacy.entropy import Entropy
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.words import LengthField, TagsField
from streamdp.schema.layout import Layout
from streamdp.schema.queries import Reading
from streamdp.sensitive import room
from streamdp.sensitive.held import HeldBatch
from streamdp.sensitive.slots import Context
from streamdp.sources.base import Chunk
from streamdp.sources.rejections import RejectionLog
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
    assert rows.notices == ({} if sum(kept) == 800 else {1: room.SPARE_ITEMS})


@pytest.fixture
def small_rooms(monkeypatch):
    """Each of them runs out within 40 records like those of `note`."""
    monkeypatch.setattr(room, "HELD_RECORD_BYTES", 4000)
    monkeypatch.setattr(room, "HELD_NAME_BYTES", 1500)
    monkeypatch.setattr(room, "HELD_ITEMS", 100)
    monkeypatch.setattr(room, "FEWEST_ITEMS", 4)
    monkeypatch.setattr(room, "PIECE_BYTES", 1000)
    monkeypatch.setattr(room, "SHORTEST_PIECE", 2)


def note(size):
    names = {f"k{at * 7919}": 1 for at in range(size)}
    return {"tags": [f"t{at}" for at in range(size)], "x": size, "y": size % 2} | names


def held_after_two_readings(records, cut):
    run, lines = Run(), jsonl(records).splitlines()
    held = HeldBatch(Context(run.spec, None, Entropy(1), RejectionLog(), None, None, lambda: None))
    fields, chunk = [TagsField("tags", 8)], Chunk("", lines, range(len(lines)))
    held.read_by(Reading(Encoding(fields, reading=2)))
    for part in chunk.part(0, cut), chunk.part(cut, len(lines)):
        held.add(part, JsonDecoder())
    held.read_by(Reading(Encoding([*fields, NumberField("X")], reading=2)))
    return held


def kept_of_each(records, cut):
    held = held_after_two_readings(records, cut)
    slots = [range(held.size)]
    slab = held.slab(slots, [TagsField("tags", 8), NumberField("X")])
    voted = held.unknown_names(slots)
    ballots = [next(voted) if count else () for count in slab.unknown]
    assert next(voted, None) is None
    cells = np.nan_to_num(slab.cells.T, nan=-1).tolist()
    return [*zip(cells, items_by_slot(slab.rows, 0), ballots, slab.unknown, strict=True)]


NOTES = [note(size) for size in np.random.default_rng(0).integers(0, 20, 40).tolist()]


@pytest.mark.usefixtures("small_rooms")
@pytest.mark.parametrize("place", [0, 17, 39])
@pytest.mark.parametrize("other", [note(0), note(500), {"y": "maybe"}], ids=["small", "big", "bad"])
def test_no_record_changes_what_is_kept_of_another(place, other):
    usual = kept_of_each(NOTES, 1)
    changed = kept_of_each([*NOTES[:place], other, *NOTES[place + 1 :]], 23)
    assert changed.pop(place) != usual.pop(place)
    assert changed == usual


@pytest.mark.usefixtures("small_rooms")
def test_the_log_tells_of_items_and_names_that_had_no_room(monkeypatch, caplog):
    monkeypatch.setattr(room, "HELD_RECORD_BYTES", 1 << 20)
    held = held_after_two_readings([note(1)] * 20 + [note(10), note(40) | {"tags": []}], 1)
    held.end_stretch()
    assert all(each.reason in caplog.text for each in (room.SPARE_ITEMS, room.NO_VOTE))


@pytest.mark.usefixtures("small_rooms")
def test_a_record_that_was_read_once_votes_for_no_spelling_of_a_known_name():
    (_, x), _, ballot, _ = kept_of_each([note(0), note(1) | {"k0": "long" * 1000}], 1)[1]
    assert (x, ballot) == (-1, ("k0",))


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
    assert re.search(rf"records rejected: [\d,]+ {room.NOT_READ.reason}", done.stderr)
    assert "with its absence" not in done.stderr
    scored = answers(tmp_path, json.loads(done.stdout), write(tmp_path / "t.jsonl", records[:500]))
    right = [int(a["prediction"]) == r["y"] for a, r in zip(scored, records, strict=False)]
    assert np.mean(right) > 0.9
