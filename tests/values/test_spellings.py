"""Values as people and programs write them, read by the rules of model format 2."""

import datetime as dt
import json
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from streamdp.formats.delimited import CsvDecoder
from streamdp.formats.jsonl import JsonDecoder
from streamdp.formats.mappings import MappingDecoder
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.times import TimeField
from streamdp.schema.layout import Layout
from streamdp.schema.shapes import Shape, shape_of
from streamdp.settings import InputSettings
from streamdp.values.notation import notation_for
from streamdp.values.scalars import tidy
from streamdp.values.words import joined, tags_of, words_of

NOTATION = notation_for(2)


def read(field, value, **settings):
    """The cell, or the reason why there is none. Text must read alike in every format."""
    layout = Layout((field,), notation=notation_for(2, InputSettings(**settings)))
    forms = [(MappingDecoder(), {"F": value})]
    if isinstance(value, str):
        forms += [(JsonDecoder(), json.dumps({"f": value}).encode())]
        forms += [(CsvDecoder([" f"]), f'"{value}"'.encode())]
    results = []
    for decoder, payload in forms:
        rows = decoder.decode([payload], layout)
        cell = rows.cells[0, 0]
        results.append(rows.problems[0].reason if rows.problems else None if cell != cell else cell)
    assert len(set(results)) == 1, results
    return results[0]


NUMBERS = {
    9500: [
        *["$9,500.00", "$9,500", "USD 9500", "9500.00 usd", "USD $9,500.00", "9.500,00 €"],
        *["9.500 €", "CHF 9'500.-", "9500,- €", "9 500 kr", "Rp 9.500", "RM9,500.00", "R 9 500,00"],
        *["9.500,00 TL", "£9.5k", "$9,500/mo", "9500 sq ft", "9500 m2", "９５００", Decimal(9500)],
    ],
    -12.5: ["($12.50)", "$(12.50)", "-$12.50", "$-12.50", "12.50-", "−12,5", "-12.5 °C"],
    0.155: ["15.5%", "15,5 %"],
    2.5: ["2.5 kg", "2.5m", "2.50 €", "2.5 mg/dL", "€2.500", "2,5 km/h"],
    2.5e6: ["£2.5m", "$2.5M", "2.5 million", "₹25,00,000"],
    2.5e9: ["$2.5B", "2.5bn"],
    9000: ["2:30", "02:30:00", "2:30 AM", "PT2H30M", "2h 30m", dt.time(2, 30)],
    95_400: [dt.timedelta(hours=26.5), pd.Timedelta("26.5h"), np.timedelta64(1590, "m"), "1d2h30m"],
    259_200: ["P3D"],
    None: ["4WD", "200 OK", "12B", "R2", "A-17", "1.2.3", "10-20", "12 High St", "P", "1/2"],
}


@pytest.mark.parametrize(
    ("value", "number"), [(v, n) for n in NUMBERS for v in NUMBERS[n]], ids=str
)
def test_numbers(value, number):
    assert read(NumberField("f"), value) == pytest.approx(number)


def test_a_comma_that_may_be_read_in_two_ways_is_never_guessed():
    assert "set decimal" in read(NumberField("f"), "1,234")
    assert read(NumberField("f"), "1,234", decimal=",") == 1.234
    assert read(NumberField("f", decimal="."), "1,234") == 1234


MOMENT = dt.datetime(2024, 3, 15, 14, 30, tzinfo=dt.UTC)
SECONDS = int(MOMENT.timestamp())
MOMENTS = [
    *["2024-03-15T14:30:00Z", "2024-03-15 14:30", "2024-03-15T16:30:00.000+02:00", "20240315T1430"],
    *["2024-03-15 09:30:00 -0500", "2024-03-15 14:30:00 UTC", "2024-03-15 15:30:00+01"],
    *["2024/03/15 2:30 PM", "15/03/2024 14:30", "3/15/24 2:30:00 pm", "15.03.2024, 14.30"],
    *[
        "Fri, 15 Mar 2024 14:30:00 GMT",
        "March 15th, 2024 at 2:30 p.m.",
        "15/Mar/2024:14:30:00 +0000",
    ],
    *["Fri Mar 15 10:30:00 EDT 2024", "Fri Mar 15 14:30:00 IST 2024", "15-MAR-24 02.30.00 PM"],
    *["Mar 15, 2024 @ 14:30:00.000", "15/03/2024 02:30:00 p. m.", "20240315 14:30:00"],
    *["2024-03-15-14.30.00.000000", "Mar 15 2024 02:30:00:000PM", f"/Date({SECONDS}000)/"],
    *["2024-03-15 14:30:00 America/New_York", "2024年3月15日 14時30分", "2024-03-15 오후 2:30:00"],
    *["Freitag, 15. März 2024 um 14:30", "15 de marzo de 2024 14:30", 202403151430, 20240315143000],
    *(SECONDS * 1000**power for power in range(4)),
    *[str(SECONDS), 45366 + 14.5 / 24, MOMENT, MOMENT.replace(tzinfo=None)],
    *[pd.Timestamp(MOMENT).tz_convert("Asia/Tokyo"), np.datetime64("2024-03-15T14:30", "ns")],
]
DAYS = ["2024-03-15", "15 March 2024", "Mar. 15, 2024", "15.3.2024", "Freitag, 15.03.2024"]
DAYS += ["2024-W11-5", 20240315, 45366, MOMENT.date(), np.datetime64("2024-03-15")]
NO_DATES = ["", "never", "0000-00-00 00:00:00", 0, pd.NaT, math.inf, "9999-12-31", "1900-01-01"]
NO_DATES += ["0001-01-01T00:00:00Z", "1753-01-01", 99991231]


@pytest.mark.parametrize(
    ("value", "seconds"),
    [(v, SECONDS) for v in MOMENTS]
    + [(v, SECONDS - 52_200) for v in DAYS]
    + [(v, None) for v in NO_DATES],
    ids=str,
)
def test_times(value, seconds):
    assert read(TimeField("f"), value) == seconds


def test_the_order_of_day_and_month_is_never_guessed():
    april, march = (read(TimeField("f"), day) for day in ("2024-04-03", "2024-03-04"))
    assert "set date_order" in read(TimeField("f"), "03/04/2024")
    assert read(TimeField("f", "dmy"), "03/04/2024") == april
    assert read(TimeField("f", "mdy"), "03/04/2024") == march
    assert read(TimeField("f", "mdy"), "03/04/2024", date_order="dmy") == april
    assert "set date_order" in read(TimeField("f", "mdy"), "15/03/2024")


@pytest.mark.parametrize("value", ["2024-02-30", "31/31/2024", "15 Smarch 2024", "1.2.10"])
def test_a_broken_date_is_an_error(value):
    assert read(TimeField("f"), value) == "not a date"


@pytest.mark.parametrize(
    "value",
    ["vpn,3ds", "3DS; VPN", "vpn|3ds|vpn", "3ds vpn", "['vpn', '3ds']", "{vpn,3ds}", "vpn、3ds"],
)
def test_tags_are_the_same_however_they_are_joined(value):
    assert tags_of(value) == tags_of(joined(["vpn", None, "3ds"])) == ["3DS", "VPN"]


def test_a_tag_of_two_words_is_kept_beside_its_words():
    assert tags_of("red socks, hat") == ["HAT", "RED", "RED SOCKS", "SOCKS"]
    assert tags_of(joined(["hat", "red socks"])) == tags_of("red socks, hat")
    assert tags_of(joined(["red socks"])) == tags_of("red socks")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Win £100, win! Call 0871234", ["!", ",", "0000000", "100", "CALL", "WIN", "£"]),
        ("Возврат денег. возврат", [".", "ВОЗВРАТ", "ДЕНЕГ"]),
        ("पैसे वापस।", ["पैसे", "वापस", "।"]),
        ("cafe\u0301 CAFÉ", ["CAFÉ"]),
    ],
)
def test_words(text, words):
    assert sorted(set(words_of([text])[0])) == words


@pytest.mark.parametrize(
    ("shape", "values"),
    [
        (Shape.WORD, ["Oslo", "--", "0000-00-00 00:00:00"]),
        (Shape.PHRASE, ["New York", "12 High St"]),
        (Shape.TEXT, ["please send it back", "order ref fuel #12345"]),
        (Shape.TAGS, ["a,b", "E11;I10;J45", "[12, 7]", "12|7|130", joined(["a"])]),
        (Shape.FIGURES, ["c1234", "2.544,57 XQ", "30 Foo 2026 14:44:47"]),
        (Shape.JSON, ["[7.842, 0.5]", '{"a": 1}', "[{'a': 1}]"]),
        (Shape.PADDED, ["01234", " " * 500 + "007"]),
        (Shape.EITHER_FIRST_TIME, ["1/2/2024 10:00"]),
    ],
)
def test_shapes(shape, values):
    assert [shape_of(NOTATION, False, value) for value in values] == [shape] * len(values)


def test_a_long_text_is_normalised_as_a_short_one_is_and_no_run_of_marks_is_sorted_whole():
    assert tidy("cafe\u0301 " * 5000) == ("café " * 5000).strip()
    marks = tidy("a" + "\u0301" * 20_000 + "\u0316" * 20_000)
    assert marks.index("\u0316") > 19_000
