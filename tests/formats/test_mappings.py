import math
import pickle
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest

from streamdp.formats import reasons
from streamdp.formats.base import Rejection
from streamdp.formats.mappings import MappingDecoder
from streamdp.limits import MAX_FIELDS, MAX_NAME_LENGTH, MAX_NESTING
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.listed import ListedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.raw import RawField
from streamdp.schema.layout import Layout
from streamdp.values.scalars import category_code
from tests.formats.helpers import LAYOUT, outcomes


def decode(*records, layout=LAYOUT):
    return MappingDecoder().decode(records, layout)


class Broken:
    def __str__(self):
        raise RuntimeError("secret")


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize("missing", [None, "", "NaN", "NA", "?", math.nan, pd.NA, Broken()])
def test_a_missing_number_leaves_the_rest_of_the_record(missing):
    rows = decode({"age": missing, "city": "Oslo", "y": 1}, {"city": "Oslo", "y": 1})
    assert outcomes(rows) == [[None, category_code("Oslo"), 1]] * 2


@pytest.mark.parametrize("age", [2.5, "2.5", np.float32(2.5), Decimal("2.5"), Fraction(5, 2)])
def test_any_kind_of_number_is_read(age):
    assert outcomes(decode(MappingProxyType({"age": age, "y": 0}))) == [[2.5, None, 0]]


@pytest.mark.parametrize("age", ["Jane Roe 1984", [1, 2], {"years": 3}, object()])
def test_text_in_a_number_field_is_rejected_by_the_fields_name(age):
    assert outcomes(decode({"age": age, "y": 1})) == [Rejection("not a number", "age")]


def test_each_kind_of_column():
    hashed = HashedField("x", 8, text_only=True), HashedField("x", 8)
    layout = Layout((NumberField("x"), *hashed, ListedField("x", ("NA", "7"))))
    assert outcomes(decode({"x": 7.0}, {"x": "icu"}, {"x": "na"}, {}, layout=layout)) == [
        [7, None, category_code("7"), 1, 0],
        [None, category_code("icu"), category_code("icu"), None, 0],
        [None, None, None, 0, 0],
        [None, None, None, None, 0],
    ]


@pytest.mark.parametrize("classes", [None, ("0", "1"), ("no", "yes"), ("false", "true")])
def test_spellings_of_a_label_are_one_class(classes):
    labels = [1, 1.0, "1", True, " Yes", 0, "0.0", False, "NO"]
    rows = decode(*({"y": y} for y in labels), layout=replace(LAYOUT, classes=classes))
    assert rows.labels.tolist() == [1] * 5 + [0] * 4


def test_declared_classes_win_and_others_are_rejected():
    layout = Layout((), "y", ("none", ">50K"))
    assert outcomes(
        decode({"y": "None"}, {"y": ">50k."}, {"y": None}, {"y": 1}, layout=layout)
    ) == [
        [0],
        [1],
        Rejection("missing label", "y"),
        Rejection(reasons.NUMERIC_LABEL, "y"),
    ]


def test_objects_and_arrays_give_dotted_names():
    layout = Layout(
        (RawField("a.b"), RawField("v.1"), RawField("3")),
        label="meta.y",
        ignored=frozenset({"meta", "blob"}),
        list_unknown=True,
    )
    record = {"a": {"b": 1, "c": 0}, "v": np.array([0, 2]), 3: 3, "meta": {"y": 1, "id": 9}}
    rows = decode(record | {"blob": [0] * 10 * MAX_FIELDS}, layout=layout)
    assert outcomes(rows) == [[1, 2, 3, 1]]
    assert rows.unknown == [("a.c", "v.0")]


def test_a_rejected_slot_keeps_its_person_and_nothing_else():
    layout = replace(LAYOUT, person="id")
    rows = decode({"id": 42, "age": 1, "dx": 1}, {"id": "42", "y": 1}, {"y": 1}, layout=layout)
    assert rows.people == ["42", "42", None]
    assert rows.unknown == [(), (), ()]
    assert np.isnan(rows.cells[0]).all()


def test_limits():
    looped, shared = {}, []
    looped["a"] = looped
    for _ in range(25):
        shared = [shared] * 10
    within = [nested(MAX_NESTING), dict.fromkeys(map(str, range(MAX_FIELDS)))]
    assert not decode(*within, {"n" * MAX_NAME_LENGTH: 1}, layout=Layout(())).rejections
    beyond = [
        (nested(MAX_NESTING + 1), reasons.TOO_DEEP),
        (looped, reasons.TOO_DEEP),
        (dict.fromkeys(map(str, range(MAX_FIELDS + 1))), reasons.TOO_MANY_FIELDS),
        ({"a": shared}, reasons.LONG_PATHS),
        ({"n" * (MAX_NAME_LENGTH + 1): 1}, reasons.BAD_NAME),
        ({"\ud800": 1}, reasons.BAD_NAME),
        ({Broken(): 1}, reasons.NOT_AN_OBJECT),
        ([1], reasons.NOT_AN_OBJECT),
        (None, reasons.TOMBSTONE),
    ]
    assert outcomes(decode(*(record for record, _ in beyond))) == [why for _, why in beyond]


def test_a_pickle_is_the_same_whatever_was_read():
    before = pickle.dumps(decoder := MappingDecoder())
    decoder.decode([{"age": 1, "city": "Oslo", "dx_rare_77": 1, "y": 1}], LAYOUT)
    assert pickle.dumps(decoder) == before


def test_running_out_is_no_rejection_of_a_record():
    class Huge:
        def __float__(self):
            raise MemoryError

    with pytest.raises(MemoryError):
        MappingDecoder().decode([{"a": Huge()}], Layout((NumberField("a"),)))
