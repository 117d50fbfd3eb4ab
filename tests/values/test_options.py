"""How each option changes what one field reads, and what the field reads without it."""

import math

import pytest

from streamdp.config import make_settings
from streamdp.errors import SettingsError
from streamdp.formats.delimited import CsvDecoder
from streamdp.formats.readers import field_reader
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.listed import ListedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.times import TimeField
from streamdp.schema.layout import Layout
from streamdp.schema.spec import ModelSpec
from streamdp.values.notation import notation_for


def read(field, *values):
    cells = field_reader(field, field.own_notation(notation_for(2)), 0)
    return [None if math.isnan(cells[value]) else cells[value] for value in values]


@pytest.mark.parametrize(
    ("option", "value", "without", "with_it"),
    [
        ({"placeholders": (-999.0,)}, "-999.0", -999, None),
        ({"points_group": True}, "45.000", 45, 45_000),
        ({"points_group": True}, "$ 45.000", 45, 45_000),
        ({"points_group": True}, "45000.0", 45_000, 45_000),
        ({"points_group": True}, 45.125, 45.125, 45.125),
        ({"whole_units": True}, "72kg", 72_000, 72),
        ({"whole_units": True}, "5km/h", 5000, 5),
        ({"whole_units": True}, "5ML", 5e6, 5),
        ({"whole_units": True}, "5k€", 5000, 5000),
        ({"whole_units": True}, "$5MM", 5e6, 5e6),
        ({"whole_units": True}, "5M users", 5e6, 5e6),
        ({"truth_words": True}, "Yes", None, 1),
        ({"truth_words": True}, " OFF", None, 0),
    ],
)
def test_a_number(option, value, without, with_it):
    both = NumberField("a"), NumberField("a", **option)
    assert [read(field, value)[0] for field in both] == [without, with_it]


def test_points_group_in_a_table_of_plain_numbers():
    layout = Layout((NumberField("a", points_group=True),), "y", notation=notation_for(2))
    rows = CsvDecoder(["a", "y"], ";").decode([b"950;0", b"45.000;1"] * 40, layout)
    assert rows.cells[:, 0].tolist() == [950, 45_000] * 40


@pytest.mark.parametrize("kind", [HashedField, CategoryField])
def test_a_category(kind):
    assert read(kind("a", 8), "NA", "none") == [None, None]
    *values, empty, null = read(kind("a", 8, keeps_markers=True), "NA", "none", "", "NULL")
    assert len({*values} - {None}) == 2 and empty is null is None
    assert len({*read(kind("a", 8), "0389", "389", 389)}) == 1
    padded, text, number = read(kind("a", 8, keeps_zeros=True), "0389", "389", 389)
    assert padded != text == number
    truths = kind("a", 8, truth_words=True)
    assert read(truths, "Yes", "n", "t", "off") == read(truths, True, 0, "1", "false")


def test_listed_values_may_differ_only_in_zeros():
    def declared(*values):
        return ModelSpec(make_settings(epsilon=1, label="y", features={"a": values})).declared

    both = declared("0389", "389", "0555")
    assert read(*both.fields, "0389", "389", 389, 555, "0555") == [0, 1, 1, 2, 2]
    assert (both.model_format, declared("0389", "0555").model_format) == (3, 1)
    with pytest.raises(SettingsError, match="distinct"):
        declared("389", "389.0")


def test_listed_truths_match_in_any_spelling_but_countries_do_not():
    assert read(ListedField("a", ("No", "Yes")), True, 0, "y", "maybe") == [1, 0, 1, None]
    assert read(ListedField("a", ("true", "false")), "Yes", "N") == [0, 1]
    assert read(ListedField("a", ("NO", "SE", "DK")), False, "n") == [None, None]


@pytest.mark.parametrize(
    ("iso", "number", "early"),
    [
        ("2024-03-15", "45,366", False),
        ("2024-03-15", "45 366", False),
        ("2024-03-15 12:00", "45366,5", False),
        ("2024-03-15 12:00", "45.366,50", False),
        ("2024-03-15 12:00", 1710504000000, True),
        ("1925-03-15", 9206, True),
        ("1972-01-01", 63_072_000_000, True),
        ("1968-01-01", -63_158_400_000_000, True),
        ("0001-01-01", -62_135_596_800, True),
    ],
)
def test_a_time_is_the_same_as_a_number(iso, number, early):
    assert read(TimeField("a", early=early), number) == read(TimeField("a"), iso)


def test_only_options_that_change_a_reading_need_format_3():
    def format_of(**options):
        return Encoding([NumberField("a", **options)], reading=2).model_format

    assert (format_of(), format_of(truth_words=True), format_of(whole_units=True)) == (2, 2, 3)
