"""A value in a column gives what it gives alone, whatever the other records hold."""

import json
import math
import random
from datetime import datetime, timedelta

import numpy as np
import pytest

from streamdp.formats.frames import frame_decoder
from streamdp.formats.jsonl import JsonDecoder
from streamdp.formats.mappings import LABEL, labelled
from streamdp.formats.readers import field_reader
from streamdp.formats.rows import RowBuilder
from streamdp.limits import MAX_ITEMS
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.times import TimeField
from streamdp.schema.fields.words import TagsField, TextField
from streamdp.schema.layout import Layout
from streamdp.schema.shapes import ShapeProbe
from streamdp.values.notation import Notation, notation_for
from streamdp.values.scalars import SPECIAL_WORDS
from tests.formats.helpers import items_by_slot, slots

PIECES = [
    *map(chr, range(128)),
    *sorted(SPECIAL_WORDS),
    *map(str.upper, sorted(SPECIAL_WORDS)),
    *[" ", ",", ", ", ";", "|", "0", "1", "7", "e", "E", ".", "-", "+", "a", "Bc", "vpn"] * 8,
    *["True", "nUll", "12345", "007", "1e3", "1,5", "é", "ß", "\u00a0", "、", "\ud800", "x" * 600],
]
OTHERS = [None, True, False, 0, 1, 7, 1.0, 2.5, math.nan, math.inf, 10**400]
CLOCKS = ["", "T10:20", " 10:20:30", "T23:59:59.123456789", "T10", "T1020", "T10:20:30,5"]
ODD_TIMES = ["9999-12-31", "1900-01-01", "0001-01-01", "2024-02-30", "2024-03-15Z", "20240315"]
NOTATIONS = [None, notation_for(2), Notation(",", units=True), Notation(None, True, True)]


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.choice([1, 1, 2, 3, 4, 8])))


def anything(rng):
    return rng.choice(OTHERS) if rng.random() < 0.02 else text(rng)


def nearly_a_number(rng):
    marks = [*"0123456789.,-+e ", "", "", "1,234", "45.000", "nan", "inf", "NA", "null", "\\N"]
    return "".join(rng.choices(marks, k=rng.randint(1, 3)))


def ascii_text(rng):
    return text(rng).encode("ascii", "ignore").decode().replace("\0", "")[:50]


def texts_in_a_list(rng):
    return tuple(ascii_text(rng) for _ in range(rng.randrange(4)))


def any_list(rng):
    return rng.choice([texts_in_a_list(rng), (text(rng), text(rng)), anything(rng)])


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
    *[
        (field, make)
        for field in (
            NumberField("a"),
            NumberField("a", placeholders=(-1.0, 0.0, 9.0), truth_words=True),
            NumberField("a", points_group=True, whole_units=True),
            HashedField("a", 8, text_only=True),
            ShapeProbe("a"),
        )
        for make in (anything, nearly_a_number, epoch)
    ],
]


@pytest.mark.parametrize(("field", "make"), CASES)
def test_many_values_give_what_each_gives_alone(field, make):
    rng = random.Random(0)
    for notation in NOTATIONS:
        together = RowBuilder(Layout((field,), notation=notation), ["a"])
        read = field_reader(field, field.own_notation(notation), 0)
        for count in [1] * 200 + [2, 30, 300]:
            values = [make(rng) for _ in range(count)]
            rows = together.rows([[value] for value in values], [()] * count)
            alone = [read[value] for value in values]
            if field.many:
                assert items_by_slot(rows, 0) == list(map(list, alone))
            else:
                found = [
                    rows.problems.get(slot, cell) for slot, cell in enumerate(rows.cells[:, 0])
                ]
                np.testing.assert_equal(found, alone)


def test_a_long_text_gives_its_first_words_in_sorted_order():
    words, read = [f"w{i}" for i in range(3000)], field_reader(TextField("a", 8), None, 0)
    assert read[" ".join(words)] == read[" ".join(sorted(words)[:MAX_ITEMS] * 2)]
    assert len(read[" ".join(words)]) == MAX_ITEMS


def test_items_with_one_cell_count_once():
    class Initials(TextField, frozen=True):
        def reader(self, notation):
            return lambda word: ord(word[0])

    assert list(field_reader(Initials("a", 8), None, 0)["bee ant ape"]) == [65, 66]


def test_a_rejected_record_gives_no_items_among_many():
    layout = Layout((TextField("a", 8),), label="y", notation=notation_for(2))
    lines = [json.dumps({"a": f"w{i} v{i}", "y": i % 3}).encode() for i in range(90)]
    rows = JsonDecoder().decode(lines, layout)
    alone = [JsonDecoder().decode([line], layout) for line in lines]
    assert len(rows.items[0]) == 120
    assert rows.items[0].tolist() == [item for row in alone for item in row.items[0].tolist()]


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
