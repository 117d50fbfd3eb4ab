import math
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from streamdp.values.scalars import (
    canonical_text,
    category_code,
    class_indices,
    may_have_lost_digits,
    to_number,
)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1", [1, 1.0, "1", " 1.0 ", "+01", True, "TRUE", np.int8(1), np.True_, Decimal("1.00")]),
        ("0", [0, -0.0, "-0", "0.0e5", False, "false"]),
        ("0.00001", [1e-5, "1E-05", ".000010"]),
        ("500000", ["5.00E+05", 5e5]),
        ("9007199254740993", [2**53 + 1, "9007199254740993.0", np.int64(2**53 + 1)]),
        ("12e45678", ["12e45678"]),
        ("Zürich", [" Zürich\t", "Zu\u0308rich", "Zürich".encode()]),
        ("St. John's", ["St.\u00a0John’s", "Ｓｔ． John's"]),
        ("2024-01-31", [date(2024, 1, 31), np.datetime64("2024-01-31")]),
        (None, [None, "", " ? ", "NA", "n/a", "NULL", math.nan, pd.NA, pd.NaT, Decimal("NaN")]),
    ],
)
def test_spellings_of_one_value_agree(text, values):
    assert [canonical_text(value) for value in values] == [text] * len(values)


def test_a_code_is_the_standard_crc32():
    assert category_code(123456789) == 0xCBF43926
    assert math.isnan(category_code("NA"))


@pytest.mark.parametrize(
    ("value", "number"),
    [
        (" 31.2 ", 31.2),
        ("5.00E+05", 5e5),
        ("１２", 12),
        (True, 1),
        ("False", 0),
        ("1e999", math.inf),
        ("-Infinity", -math.inf),
        (-(10**400), -math.inf),
        (Decimal("2.5"), 2.5),
        ("Jane Roe 1984", None),
        ("1_000", None),
        ("١٢", None),
    ],
    ids=lambda value: str(value)[:15],
)
def test_numbers(value, number):
    assert to_number(value) == number


def test_yes_and_no_stand_for_digits_only_where_that_is_clear():
    assert class_indices(("0", "1"))["yes"] == 1
    assert class_indices(("Yes", "No"))["0"] == 1
    assert "yes" not in class_indices(("0", "1", "2"))
    assert "yes" not in class_indices(("1", "2"))
    assert class_indices(("a.", "a")) == {"a.": 0, "a..": 0, "a": 1}


@pytest.mark.parametrize(
    ("key", "rounded"),
    [
        *((key, True) for key in [2.0**53, -1e18, np.float32(2**24), "1.23457E+11", f"{2**60}.0"]),
        *(
            (key, False)
            for key in [2**60, str(2**60), 2.0**53 - 1, "42.0", "1.25e2", "12e45", "a.b"]
        ),
    ],
)
def test_a_key_that_went_through_a_float_may_have_lost_digits(key, rounded):
    assert may_have_lost_digits(key) == rounded
