"""Neighbouring frames for `learn_many`, where one row changes the columns or dtypes of all."""

import io
import math
from functools import partial

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamdp.formats.frames import FrameRow, frame_decoder
from streamdp.river.frames import split_rows
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.layout import Layout
from streamdp.schema.shapes import ShapeProbe
from streamdp.values.notation import notation_for
from tests.formats.helpers import slots
from tests.sensitive import drivers
from tests.sensitive.pairs import CROWD, FAR, Scene
from tests.sensitive.questions import FIELDS

FRAMES = {
    "pandas": pd.DataFrame,
    "polars": partial(pl.DataFrame, infer_schema_length=None, strict=False),
    "pyarrow": pa.Table.from_pylist,
}
PLACE = 200
# As integers, flags and long integers, each of which another row can widen.
NARROW = (
    {"x0": 3, "x1": True, "x2": 2**53 + 1, "y": 1},
    {"x0": 0, "x1": False, "x2": -7, "y": 0},
)


def scene(make_frame, crowd, **settings):
    drive = partial(drivers.learn_many, make_frame=make_frame)
    return Scene({"epsilon": 16} | settings, drive, crowd, length=300)


def assert_only_its_own_sums_move(bill):
    """A change to the other rows would move some sum by far more than one row may."""
    assert bill.total > 0 and "gradient" in bill.entered


@pytest.mark.parametrize("library", FRAMES)
@pytest.mark.parametrize("filler", [math.nan, None, 0])
def test_a_row_adds_a_column(library, filler):
    def make_frame(rows):
        blank = {name: filler for row in rows for name in row}
        return FRAMES[library]([blank | row for row in rows])

    # "Rare" sorts first, so it would displace a name on every other row's ballot.
    pair = CROWD[2], CROWD[3] | {"Rare": 1}
    assert_only_its_own_sums_move(scene(make_frame, CROWD).spend(pair, PLACE))


def test_a_row_adds_a_raw_column_that_the_others_fill_with_zeros():
    def make_frame(rows):
        return pd.DataFrame(rows).fillna(0)

    features = dict.fromkeys([*FIELDS, "rare"], "raw")
    bill = scene(make_frame, NARROW, features=features).spend(
        (NARROW[0], NARROW[0] | {"rare": 1}), PLACE
    )
    assert bill.costs["histograms"] > 0


@pytest.mark.parametrize("name", ["X0", "_x0_", "x1"])
def test_a_row_adds_another_spelling_of_a_known_name(name):
    crowd = tuple({key.replace("x1", "X1"): value for key, value in r.items()} for r in CROWD)
    layout = Layout(tuple(map(NumberField, FIELDS)), list_unknown=True, notation=notation_for(2))
    read = []
    for extra in {}, {name: 5}:
        rows = split_rows(pd.DataFrame([crowd[2] | extra, *crowd]).fillna(0))
        read.append(slots(frame_decoder().decode(list(map(FrameRow, rows)), layout))[1:])
    assert read[0] == read[1] and read[0][0][0] == [FAR] * 3


@pytest.mark.parametrize("dtype", [None, "category"])
def test_a_text_cell_gives_no_other_row_a_leading_zero_or_takes_one_away(dtype):
    layout, shapes = Layout((ShapeProbe("zip"),), notation=notation_for(2)), []
    for first in "033", "unknown":
        frame = pd.read_csv(io.StringIO(f"zip\n{first}\n011\n22\n"))
        rows = split_rows(frame.astype(dtype) if dtype else frame)
        shapes.append(slots(frame_decoder().decode(list(map(FrameRow, rows)), layout))[1:])
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("features", [None, dict.fromkeys(FIELDS, "category")])
@pytest.mark.parametrize(
    ("library", "value"), [("pandas", 2.5), ("pandas", None), ("pandas", "text"), ("polars", 2.5)]
)
def test_a_row_changes_the_dtypes(library, value, features):
    pair = NARROW[0], dict.fromkeys(FIELDS, value) | {"y": 0}
    bill = scene(FRAMES[library], NARROW, features=features).spend(pair, PLACE)
    assert_only_its_own_sums_move(bill)


# A category of integers beyond 2^53 that turns into text is among the limits in docs/python.md.
@pytest.mark.parametrize("features", [None, {"x0": "category", "x1": "category", "x2": "number"}])
@pytest.mark.parametrize("name", FIELDS)
def test_a_row_turns_a_polars_column_into_text(name, features):
    pair = NARROW[0], NARROW[0] | {name: "text"}
    bill = scene(FRAMES["polars"], NARROW, features=features).spend(pair, PLACE)
    assert_only_its_own_sums_move(bill)


@pytest.mark.parametrize("label", [None, 0.5, "maybe"])
def test_a_row_changes_the_dtype_of_the_labels(label):
    pair = NARROW[0], NARROW[0] | {"y": label}
    assert_only_its_own_sums_move(scene(pd.DataFrame, NARROW).spend(pair, PLACE))
