import pytest

from streamdp.formats import reasons
from streamdp.formats.base import Rejection
from streamdp.formats.delimited import CsvDecoder
from streamdp.schema.fields.raw import RawField
from streamdp.schema.layout import Layout
from streamdp.values.scalars import category_code
from tests.formats.helpers import LAYOUT, outcomes

COLUMNS = ("age", "city", "y")
AMBIGUOUS = Rejection(reasons.AMBIGUOUS_NUMBER, "age", whole=False)
NOT_A_NUMBER = Rejection(reasons.NOT_A_NUMBER, "age")


@pytest.mark.parametrize(
    ("cell", "delimiter", "decimal", "result"),
    [
        ("31,2", ";", None, 31.2),
        ("31.2", ";", None, 31.2),
        ("1,234", ";", None, 1.234),
        ("1.234,5", ";", None, 1234.5),
        ("1.234", ";", ",", 1234),
        ("1,234", ";", ".", 1234),
        ("31.2", ";", ",", NOT_A_NUMBER),
        ("1\u00a0234,5 €", ";", None, 1234.5),
        ("5,00E+05", ";", None, 5e5),
        ("31,2", "\t", None, 31.2),
        ("1,234", "\t", None, AMBIGUOUS),
        ('"1,234"', ",", None, AMBIGUOUS),
        ('"1,234"', ",", ".", 1234),
        ('"$1,234.50"', ",", None, 1234.5),
        ('"1,234,567"', ",", None, 1234567),
        ("1'234.5", ",", None, 1234.5),
        ("(12)", ",", None, -12),
        ("−12", ",", None, -12),
        ("15%", ",", None, 0.15),
        (' "31" ', ",", None, 31),
        ('="007"', ",", None, 7),
        ("TRUE", ",", None, 1),
        (" ?", ",", None, None),
        ("1.2.3", ",", None, NOT_A_NUMBER),
        ("12 34", ",", None, NOT_A_NUMBER),
        ("Jane Roe 1984", ",", None, NOT_A_NUMBER),
    ],
)
def test_numbers_as_spreadsheets_write_them(cell, delimiter, decimal, result):
    line = delimiter.join([cell, "", "1"]).encode()
    rows = CsvDecoder(COLUMNS, delimiter, decimal).decode([line], LAYOUT)
    assert rows.notices == ({0: result} if result is AMBIGUOUS else {})
    number = None if result is AMBIGUOUS else result
    assert outcomes(rows) == [result if result is NOT_A_NUMBER else [number, None, 1]]


@pytest.mark.parametrize(
    ("cell", "city"),
    [
        (b'"Paris, ""TX"""', 'Paris, "TX"'),
        (b"a\\nb", "a\\nb"),
        ("Š€".encode(), "Š€"),
        (b'"%b,"' % (b"x" * 200_000), "x" * 200_000 + ","),
    ],
    ids=range(4),
)
def test_text_cells(cell, city):
    rows = CsvDecoder(COLUMNS).decode([b"1,%b,1" % cell], LAYOUT)
    assert outcomes(rows) == [[1, category_code(city), 1]]


def test_a_line_that_is_not_utf_8_is_rejected():
    rows = CsvDecoder(COLUMNS).decode([b"1,a,1", "1,Š€,1".encode("cp1252")], LAYOUT)
    assert outcomes(rows) == [[1, category_code("a"), 1], reasons.NOT_UTF8]


@pytest.mark.parametrize(
    ("line", "rejection"),
    [
        (b'1,"Oslo,1', reasons.STRAY_QUOTE),
        (b'1,Os"lo,1', reasons.STRAY_QUOTE),
        (b'"1"2,Oslo,1', reasons.STRAY_QUOTE),
        (b'"1,Oslo",1', reasons.TOO_FEW_CELLS),
        (b"1,Os", reasons.TOO_FEW_CELLS),
        (b"1,5,Oslo,1", reasons.TOO_MANY_CELLS),
    ],
)
def test_a_bad_line_alone_is_rejected(line, rejection):
    rows = CsvDecoder(COLUMNS).decode([b"1,,1", line, b"2,,0,,"], LAYOUT)
    assert outcomes(rows) == [[1, None, 1], rejection, [2, None, 0]]


@pytest.mark.parametrize(
    ("delimiter", "line", "cells"),
    [
        (";", b"14.681;0,5", [14681, 0.5]),
        (";", b"14.681;0.5", [14.681, 0.5]),
        (";", b"14,681;0.5", [14681, 0.5]),
        (",", b'"14,681",0.5', [14681, 0.5]),
        (",", b'"14,681","0,5"', [14.681, 0.5]),
    ],
)
def test_a_records_own_numbers_show_its_decimal_mark(delimiter, line, cells):
    layout = Layout((RawField("a"), RawField("b")))
    assert outcomes(CsvDecoder("ab", delimiter).decode([line], layout)) == [[*cells, 0]]


def test_columns_match_in_any_case_and_the_rest_are_unknown():
    layout = Layout(
        (RawField("age"), RawField("absent")),
        ignored=frozenset({"id"}),
        list_unknown=True,
    )
    rows = CsvDecoder(("", "id", "AGE", "z", "b")).decode([b"0,9,31,x,y"], layout)
    assert outcomes(rows) == [[31, None, 0]]
    assert rows.unknown == [("b", "z")]
