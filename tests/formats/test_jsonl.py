import math

import pytest

from streamdp.formats import reasons
from streamdp.formats.jsonl import JsonDecoder
from streamdp.limits import MAX_RECORD_BYTES
from streamdp.schema.fields.raw import RawField
from streamdp.schema.layout import Layout
from tests.formats.helpers import LAYOUT, outcomes

GOOD = b'{"age": 31, "y": 1}'


@pytest.mark.parametrize(
    ("payload", "rejection"),
    [
        (GOOD[:-3], reasons.NOT_JSON),
        (GOOD + GOOD, reasons.NOT_JSON),
        (b"", reasons.NOT_JSON),
        (b'{"city": "\xff", "y": 1}', reasons.NOT_UTF8),
        (b"[" * 100_000, reasons.TOO_DEEP),
        (b'{"age":' * 100_000, reasons.TOO_DEEP),
        (GOOD + b" " * MAX_RECORD_BYTES, reasons.TOO_LONG),
        (b"[1]", reasons.NOT_AN_OBJECT),
        (None, reasons.TOMBSTONE),
        (reasons.TOO_LONG, reasons.TOO_LONG),
    ],
    ids=range(10),
)
def test_a_bad_record_alone_is_rejected(payload, rejection):
    rows = JsonDecoder().decode([GOOD, payload, GOOD], LAYOUT)
    assert outcomes(rows) == [[31, None, 1], rejection, [31, None, 1]]


@pytest.mark.parametrize(
    ("text", "age"),
    [
        (b"NaN", None),
        (b"null", None),
        (b"1e200", 1e200),
        (b"1e999", math.inf),
        (b"-Infinity", -math.inf),
        (b"9" * 5000, math.inf),
        (b'" 31.2 "', 31.2),
        (b"true", 1),
    ],
    ids=range(8),
)
def test_numbers(text, age):
    rows = JsonDecoder().decode([b'{"age": %b, "y": 0}' % text], LAYOUT)
    assert outcomes(rows) == [[age, None, 0]]


def test_long_ids_stay_apart():
    ids = [2**53, 2**53 + 1, 10**30, 10**30 + 1]
    rows = JsonDecoder().decode([b'{"id": %d}' % key for key in ids], Layout((), person="id"))
    assert rows.people == list(map(str, ids))


def test_a_record_lists_its_own_unknown_fields_whatever_shape_came_before():
    layout = Layout((RawField("v.a"),), list_unknown=True)
    usual = [b'{"v": {"a": 1, "b": [2]}}'] * 30
    others = [b'{"v": {"a": 1, "b": []}}', b'{"v": {"b": [2, 3]}}', b'{"v.a": 1, "c": 2}']
    rows = JsonDecoder().decode(usual + others, layout)
    assert rows.unknown == [("v.b.0",)] * 30 + [(), ("v.b.0", "v.b.1"), ("c",)]
    assert outcomes(rows)[-4:] == [[1, 0], [1, 0], [None, 0], [1, 0]]
