"""A value that is read in bulk gives what it gives alone, whatever the other records hold."""

import json
import math
import random
from datetime import datetime, timedelta

import numpy as np
import pytest

from streamdp.formats import mappings
from streamdp.formats.field_readers import field_reader
from streamdp.formats.frames import frame_decoder
from streamdp.formats.jsonl import JsonDecoder
from streamdp.formats.mappings import LABEL, labelled, packed
from streamdp.limits import MAX_CHARACTERS, MAX_ITEMS
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.times import TimeField
from streamdp.schema.fields.words import TagsField, TextField
from streamdp.schema.layout import Layout
from streamdp.values import bulk
from streamdp.values.notation import Notation, notation_for
from streamdp.values.scalars import SPECIAL_WORDS
from tests.formats.helpers import slots

PIECES = [
    *map(chr, range(128)),
    *sorted(SPECIAL_WORDS),
    *map(str.upper, sorted(SPECIAL_WORDS)),
    *[" ", ",", ", ", ";", "|", "0", "1", "7", "e", "E", ".", "-", "+", "a", "Bc", "vpn"] * 8,
    *["True", "nUll", "12345", "007", "1e3", "1,5", "é", "ß", "\u00a0", "、", "\ud800", "x" * 600],
]
OTHERS = [None, True, False, 0, 1, 7, 1.0, 2.5, math.nan, math.inf, 10**400, np.int64(3)]
CLOCKS = ["", "T10:20", " 10:20:30", "T23:59:59.123456789", "T10", "T1020", "T10:20:30,5"]
ODD_TIMES = ["9999-12-31", "1900-01-01", "0001-01-01", "2024-02-30", "2024-03-15Z", "20240315"]
NOTATIONS = [None, notation_for(2), Notation(",", units=True), Notation(None, True, True)]


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.choice([1, 1, 2, 3, 4, 8])))


def anything(rng):
    return rng.choice(OTHERS) if rng.random() < 0.02 else text(rng)


def ascii_text(rng):
    return text(rng).encode("ascii", "ignore").decode().replace("\0", "")[:50]


def texts_in_a_list(rng):
    return tuple(ascii_text(rng) for _ in range(rng.randrange(4)))


def any_list(rng):
    return rng.choice([texts_in_a_list(rng), (anything(rng), anything(rng)), anything(rng)])


def iso(zones, odd=()):
    def make(rng):
        day = datetime(1850, 1, 1) + timedelta(days=rng.randrange(200_000))
        clock = rng.choice(CLOCKS[bool(zones[0]) :])
        usual = f"{day:%Y-%m-%d}{clock}{rng.choice(zones) if clock else ''}"
        return rng.choice(odd) if odd and rng.random() < 0.01 else usual

    return make


def epoch(rng):
    number = rng.choice([1, 1, -1]) * 10 ** rng.uniform(0, 20)
    return rng.choice([number, int(number), 202403151020, 20240315102030, 0, -1, math.nan])


TIMES = [iso([""]), iso(["Z", "+01:00", "-0530"]), iso(["", "Z"]), iso([""], ODD_TIMES + OTHERS)]
CASES = [
    *[
        (field, make)
        for field in (HashedField("a", 8), CategoryField("a", 8, any_case=True))
        for make in (anything, ascii_text)
    ],
    *[
        (kind("a", 8), make)
        for kind in (TagsField, TextField)
        for make in (anything, ascii_text, texts_in_a_list, any_list)
    ],
    *[(TimeField("a"), make) for make in (*TIMES, epoch, anything)],
]


@pytest.mark.parametrize(("field", "make"), CASES)
def test_many_values_give_what_each_gives_alone(field, make):
    rng = random.Random(0)
    for notation in NOTATIONS:
        together, alone = (field_reader(field, notation, size) for size in (50_000, 0))
        for count in 30, 100, 100, 600:
            values = [make(rng) for _ in range(count)]
            expected, found = list(map(alone.one, values)), together.many(values)
            if field.many:
                counts, items = found
                assert counts.tolist() == list(map(len, expected))
                assert items.tolist() == [item for held in expected for item in held]
            else:
                np.testing.assert_array_equal(found, expected)


def test_long_texts_give_what_each_gives_alone():
    rng, field = random.Random(0), TextField("a", 8)
    lengths = [1, 300, MAX_ITEMS - 1, MAX_ITEMS, MAX_ITEMS + 1, 3000]
    values = [" ".join(f"w{i}" for i in range(length)) for length in lengths * 3]
    values += ["".join(ascii_text(rng) for _ in range(300)) for _ in range(12)]
    values += ["7" * 5000, "0" * 5000 + "1", "1." + "0" * 5000, " " * 2000 + "null", "!" * 2000]
    values += ["x" * (MAX_CHARACTERS - 2) + " yz", " " * MAX_CHARACTERS + "late"]
    counts, items = field_reader(field, None, 50_000).many(values)
    expected = list(map(field_reader(field, None, 0).one, values))
    assert counts.tolist() == list(map(len, expected))
    assert items.tolist() == [item for held in expected for item in held]
    assert set(bulk.word_codes(values[:6])[0].tolist()) == {0, 1, 2, 3}


def test_usual_values_are_read_in_bulk():
    assert np.isfinite(bulk.category_codes(["c46943", "8e93183-0", " 120 ", "New York"])).all()
    assert bulk.word_codes(["order ref #42140", "Hi, you"])[0].tolist() == [0] * 4 + [1] * 3
    assert bulk.tag_codes([("vpn", "3ds"), "a, b;c"])[0].tolist() == [0, 0, 1, 1, 1]
    for same in ["2026-01-01T01:00:06.5+01:00"], ["2026-01-01 00:00:06.500"], [1767225606500]:
        assert bulk.seconds_since_1970(same).tolist() == [1767225606.5]


def test_a_record_whose_names_are_too_large_to_join_keeps_its_slot(monkeypatch):
    class Full(str):
        def join(self, names):
            raise MemoryError

    monkeypatch.setattr(mappings, "_NAME_END", Full("\0"))
    assert packed({"a": 1}, 0) == {"a": 1, LABEL: 0}


def test_items_with_one_cell_count_once():
    class Initials(TextField, frozen=True):
        def reader(self, notation):
            return lambda word: ord(word[0])

    assert list(field_reader(Initials("a", 8), None, 0).one("bee ant ape")) == [65, 66]


def test_a_rejected_record_gives_no_items_among_many():
    layout = Layout((TextField("a", 8),), label="y", notation=notation_for(2))
    lines = [json.dumps({"a": f"w{i} v{i}", "y": i % 3}).encode() for i in range(90)]
    rows = JsonDecoder().decode(lines, layout)
    alone = [JsonDecoder().decode([line], layout) for line in lines]
    assert len(rows.items[0]) == 120
    assert rows.items[0].tolist() == [item for row in alone for item in row.items[0].tolist()]


@pytest.mark.parametrize(
    "odd",
    [
        {"a": 1.0, "b": "x"},
        {"b": 1.0, "a": "x"},
        {"A": 2, "b": "x", "note": 3},
        {"a": 2, "A": None, "b": "x", LABEL: 0},
        {"a": [1], "b": None},
        {"a": 1, "b": 2, "c": None},
        {"a": 1, 2: 2},
        {"a\0b": 1},
        {"a": np.float32(0.1), "b": np.float64(2)},
        {"a": 1, "b": 1, "x" * 300: 1},
        {},
    ],
)
@pytest.mark.parametrize("others", [0, 1])
def test_flat_dicts_are_read_together_as_they_are_alone(odd, others):
    fields, ignored = (NumberField("a"), HashedField("b", 8)), frozenset({"note"})
    layout = Layout(fields, LABEL, ignored=ignored, list_unknown=True, notation=notation_for(2))
    records = [{"a": "$5", "b": 1}] * others + [odd] * 40
    together = frame_decoder().decode([packed(x, 1) for x in records], layout)
    alone = [frame_decoder().decode([labelled(x, 1)], layout) for x in records]
    assert slots(together) == [slots(rows)[0] for rows in alone]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [(np.float32(2.0**90), 2**90 + 2**61 - 1), (np.float64(1), 1 + (2**61 - 1) * 10**400)],
    ids=["equal", "too large to compare"],
)
def test_a_numpy_float_does_not_change_how_an_int_of_the_same_hash_is_read(first, second, nested):
    layout = Layout((HashedField("b", 8),), LABEL, notation=notation_for(2))

    def second_after(value):
        records = [{"b": each} | ({"c": {}} if nested else {}) for each in (value, second)]
        return slots(frame_decoder().decode([labelled(x, 1) for x in records], layout))[1]

    assert hash(first) == hash(second)
    assert second_after(first) == second_after(0)
