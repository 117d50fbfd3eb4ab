"""What one row does to a frame must not reach what the other rows add."""

import datetime as dt
import json
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import feature_extraction, preprocessing

from streamdp import DPClassifier, PrivacyError, check_pipeline
from tests.harness import raw
from tests.marks import slow_cases
from tests.support import sphere

RARE = "dx_rare_77"
BIG = 2**60 + 1  # no float holds it


def polars_frame(rows):
    return pl.DataFrame(rows, infer_schema_length=None, strict=False)


def split(records):
    return [{k: v for k, v in r.items() if k != "y"} for r in records], [r["y"] for r in records]


def published(model):
    model.flush()
    return model.to_model().to_json()


def weights(model):
    return json.loads(published(model))["weights"][0]


FILLED_WITH = {
    "nan": pd.DataFrame,
    "none": lambda rows: pd.DataFrame(rows).astype(object).replace({np.nan: None}),
    "na": lambda rows: pd.DataFrame(rows).convert_dtypes(),
    "zero": lambda rows: pd.DataFrame(rows).fillna(0),
    "false": lambda rows: pd.DataFrame(rows).astype(object).fillna(False),
    "empty text": lambda rows: pd.DataFrame(rows).astype(object).fillna(""),
    "sparse": lambda rows: pd.DataFrame(rows).fillna(-1).astype(pd.SparseDtype(float, -1)),
    "polars null": polars_frame,
    "polars zero": lambda rows: polars_frame(rows).fill_null(0),
    "arrow null": lambda rows: polars_frame(rows).to_arrow(),
}


@pytest.mark.parametrize("fill", FILLED_WITH)
def test_a_name_that_one_row_holds_is_not_published(fill):
    rows, labels = split(sphere(600))
    rows[5][RARE] = 1
    model = DPClassifier(1, 1e-6, seed=1)
    model.learn_many(FILLED_WITH[fill](rows), labels)
    assert RARE not in published(model)
    assert model.to_model()._document.encoder.names == ["x0", "x1", "x2"]


@pytest.mark.parametrize("fill", ["nan", "none", "na"])
def test_nor_is_it_when_a_frame_with_missing_cells_is_given_row_by_row(fill):
    rows, labels = split(sphere(600))
    rows[5][RARE] = 1
    model = DPClassifier(1, 1e-6, seed=1)
    for x, y in zip(FILLED_WITH[fill](rows).to_dict("records"), labels, strict=True):
        model.learn_one(x, y)
    assert RARE not in published(model) and "x0" in published(model)


@pytest.mark.parametrize(
    "odd", [{"k" * 300: 1}, {f"k{i}": 1 for i in range(5000)}], ids=["long name", "many names"]
)
def test_an_unreadable_row_of_such_a_frame_rejects_no_other(odd):
    rows, labels = split(sphere(40))
    rows[5] |= odd
    results = []
    for records in rows, pd.DataFrame(rows).to_dict("records"):
        model = DPClassifier(8, 1e-6, features=raw(3), batch_size=10, seed=1)
        for x, y in zip(records, labels, strict=True):
            model.learn_one(x, y)
        results.append(weights(model))
    assert results[0] == results[1]


@pytest.mark.parametrize("frame", [polars_frame, pa.Table.from_pylist, pd.json_normalize])
@pytest.mark.parametrize("wrap", [lambda inner: inner, lambda inner: [inner]])
def test_nor_is_one_inside_a_struct(frame, wrap):
    rows, labels = split(sphere(600))
    rows[5][RARE] = 1
    model = DPClassifier(1, 1e-6, seed=1)
    model.learn_many(frame([{"vitals": wrap(row)} for row in rows]), labels)
    assert RARE not in published(model) and "x0" in published(model)


def texts(count):
    labels = [i % 2 for i in range(count)]
    return [f"hello {['dull', 'great'][label]} day" for label in labels], labels


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_a_word_that_one_row_holds_is_not_published(series):
    words, labels = texts(4000)
    words[5] += f" {RARE}"
    check_pipeline(feature_extraction.BagOfWords() | DPClassifier(4))
    pipeline = feature_extraction.BagOfWords() | (model := DPClassifier(4, seed=1))
    pipeline.learn_many(series(words), series(labels))
    assert RARE not in published(model)
    assert pipeline.predict_many(series(words[:4])).to_list() == [False, True] * 2


@pytest.mark.slow
def test_a_sparse_frame_teaches_what_its_rows_teach_one_by_one():
    words, labels = texts(3000)
    model = DPClassifier(4, batch_size=1000, seed=1)
    one, many = (feature_extraction.BagOfWords() | model.clone() for _ in range(2))
    for text, label in zip(words, labels, strict=True):
        one.learn_one(text, label)
    for start in range(0, 3000, 3):
        many.learn_many(pd.Series(words[start : start + 3]), pd.Series(labels[start : start + 3]))
    assert published(many["DPClassifier"]) == published(one["DPClassifier"])


def test_so_does_a_frame_from_rivers_one_hot_encoder():
    wards = ["icu", "er", "day"] * 500
    encoder = preprocessing.OneHotEncoder(categories={"ward": set(wards)})
    features = {f"ward_{ward}": "number" for ward in wards}
    one, many = (
        encoder | DPClassifier(4, features=features, batch_size=600, seed=1) for _ in range(2)
    )
    for ward in wards:
        one.learn_one({"ward": ward}, ward == "icu")
    many.learn_many(pd.DataFrame({"ward": wards}), pd.Series(wards) == "icu")
    assert published(many["DPClassifier"]) == published(one["DPClassifier"])


def test_a_dummy_that_one_row_holds_is_not_published():
    wards = pd.Series(["icu", "er"] * 1000)
    wards[5] = RARE
    model = DPClassifier(4, seed=1)
    model.learn_many(pd.get_dummies(wards), wards == "icu")
    assert RARE not in published(model)
    assert sorted(model.to_model()._document.encoder.names) == ["er", "icu"]


COLUMNS = {
    "int": [3, 0, -7],
    "big int": [BIG, BIG + 4096, 5],
    "float": [0.25, 0.0, 1e20],
    "bool": [True, False, True],
    "text": ["a", "", "7"],
    "time": [dt.datetime(2024, 1, day, 9, 30) for day in (1, 2, 3)],
    "numpy time": [np.datetime64(f"2024-01-0{day}T09:30") for day in (1, 2, 3)],
    "duration": [dt.timedelta(days=day) for day in (0, 1, 2)],
    "struct": [{"a": 1}, {"a": 0}, {"a": BIG}],
}
ODD_VALUES = [None, np.nan, 0.5, "text", True, 2**63, 1j, Decimal("1.5"), [1], {"a": 0.5, "b": 1}]
ODD_ROWS = [{"v": value} for value in ODD_VALUES]
ODD_ROWS += [{}, {"v.a": 1}, {2.5: 1}, {"n" * 300: 1}]
WIDE_ROW = dict.fromkeys(map(str, range(5000)), 1)


def learned_with(last, column, kind, fill=False):
    """The last row has no label and adds nothing, so any difference comes from the other rows."""
    features = {"v": kind, "v.a": kind, 1: "raw"} if column != "struct" else {"v.a": kind}
    model = DPClassifier(50, features=features, seed=1)
    rows = [{"v": value, 1: 0.5} for value in COLUMNS[column]]
    frame = pd.DataFrame([*rows, last])
    model.learn_many(frame.fillna(0) if fill else frame, [True, False, True, None])
    return published(model)


@pytest.mark.slow
@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("kind", ["category", *slow_cases(["number"])])
def test_a_row_that_widens_a_dtype_or_adds_a_column_changes_no_other_row(column, kind):
    usual = {"v": COLUMNS[column][0], 1: 0.5}
    expected = learned_with(usual, column, kind)
    assert not [odd for odd in ODD_ROWS if learned_with(odd, column, kind) != expected]
    assert learned_with(usual | ODD_ROWS[-1], column, kind, fill=True) == expected


@pytest.mark.parametrize(
    ("column", "kind"), [("big int", "category"), ("time", "number"), ("struct", "number")]
)
def test_nor_does_one_that_adds_too_many_columns(column, kind):
    usual = {"v": COLUMNS[column][0], 1: 0.5}
    expected = learned_with(usual, column, kind)
    assert learned_with(WIDE_ROW, column, kind) == expected
    assert learned_with(usual | WIDE_ROW | ODD_ROWS[-1], column, kind, fill=True) == expected


@pytest.mark.parametrize(
    ("column", "odd"),
    [
        *product(["int", "float", "bool"], [None, 0.5, "text", 7]),
        *product(["big int"], [None, 0.5]),
    ],
)
def test_nor_does_one_in_polars(column, odd):
    models = [DPClassifier(50, features={"v": "category"}, seed=1) for _ in range(2)]
    for model, last in zip(models, [COLUMNS[column][0], odd], strict=True):
        frame = polars_frame([{"v": value} for value in [*COLUMNS[column], last]])
        model.learn_many(frame, [True, False, True, None])
    assert published(models[0]) == published(models[1])


def test_nor_does_a_label_among_whole_numbers():
    models = [DPClassifier(50, features={0: "raw"}, seed=1) for _ in range(2)]
    for model, last in zip(models, [{0: 1}, {2.5: 1}], strict=True):
        model.learn_many(pd.DataFrame([{0: 1}, last]), [True, None])
    assert published(models[0]) == published(models[1])


@pytest.mark.parametrize("frame", [pd.DataFrame, polars_frame])
def test_rows_that_hold_nothing_take_their_slots(frame):
    model = DPClassifier(1)
    model.learn_many(frame([{}, {}]), [True, False])
    assert json.loads(published(model))["records"] == 2


def test_a_zero_in_a_known_field_is_still_a_number():
    records = [{"x": i % 3, "y": i % 3 == 0} for i in range(900)]
    rows, labels = split(records)
    one, many = (
        DPClassifier(5, features={"x": "number"}, batch_size=400, seed=1) for _ in range(2)
    )
    for row, label in zip(rows, labels, strict=True):
        one.learn_one(row, label)
    many.learn_many(pd.DataFrame(rows), labels)
    assert published(one) == published(many)


def counting_model():
    """Its one weight is the number of records {x0: 1, y: 1} that counted."""
    exact = {"step_size": 2e-5, "batch_size": 10, "momentum": 0, "averaging": "none"}
    return DPClassifier(
        1e9, features=raw(1), person="id", max_per_person=1, intercept=False, **exact
    )


@pytest.mark.parametrize(
    ("first", "dtype"), [(BIG, "float64"), (2**24 + 1, "float32"), (BIG, "Float64")]
)
def test_a_key_that_may_have_lost_digits_gives_no_second_cap(first, dtype, caplog):
    keys, model = [first + 4096 * i for i in range(4)], counting_model()
    model.learn_many(pd.DataFrame({"id": keys, "x0": 1}), [1] * 4)
    rounded = pd.DataFrame({"id": [*keys, 7, None], "x0": 1}).astype({"id": dtype})
    model.learn_many(rounded, [1] * 6)
    assert weights(model) == pytest.approx([5e-6], rel=0.01)
    assert "a key that may have lost digits" in caplog.text and str(first) not in caplog.text


def test_a_column_that_comes_and_goes_is_fine_if_it_is_not_filled_with_zeros():
    model = DPClassifier(1)
    for rows in [{"a": 1}], [{"a": 1}, {"b": 0}], [{"a": 1}], [{"b": 0}]:
        model.learn_many(pd.DataFrame(rows), [True] * len(rows))
    model.flush()
    assert model.to_model().records == 5


@pytest.mark.parametrize(
    ("dtype", "fields"), [(bool, None), (int, None), (float, {RARE: "number"})]
)
@pytest.mark.parametrize("order", [1, -1], ids=["comes", "goes"])
def test_get_dummies_on_each_minibatch_is_refused(dtype, fields, order):
    wards = pd.Series(["icu", "er", "icu"]), pd.Series([RARE, "icu", "er"])
    first, second = [pd.get_dummies(each, dtype=dtype) for each in wards][::order]
    model, labels = DPClassifier(1, features=fields), [True, False, True]
    model.learn_many(first, labels)
    with pytest.raises(PrivacyError, match="get_dummies") as refusal:
        model.learn_many(second, labels)
    model.learn_many(second.reindex(columns=first.columns, fill_value=0), labels)
    model.flush()
    assert model.to_model().records == 6 and RARE not in str(refusal.value)


def test_it_is_safe_for_raw_features_to_which_a_zero_and_no_value_are_alike():
    def weights(make_frame):
        model = DPClassifier(1, features={"icu": "raw", "er": "raw"}, seed=1)
        for wards in ["icu", "er"], ["icu", "icu"]:
            model.learn_many(make_frame(pd.Series(wards)), [True, False])
        model.flush()
        return model.to_model().to_json()

    fixed = pd.CategoricalDtype(["er", "icu"])
    assert weights(pd.get_dummies) == weights(lambda wards: pd.get_dummies(wards.astype(fixed)))


def test_a_rounded_category_is_warned_of_once(caplog):
    model = DPClassifier(1, features={"shop": "category"})
    model.learn_many(pd.DataFrame({"shop": [BIG, BIG + 1]}), [True, False])
    model.flush()
    assert caplog.text.count("give them as text") == 1 and str(BIG) not in caplog.text


@pytest.mark.parametrize("rare", [False, True])
def test_a_column_that_discovery_left_out_is_warned_of(rare, caplog):
    rows, labels = split(sphere(10_000))
    frame = pd.DataFrame(rows).assign(id=1, **{RARE: 0 if rare else 1})
    DPClassifier(8, ignore=["id"], seed=1).learn_many(frame, labels)
    assert ("declare them in `fields`" in caplog.text) == rare and RARE not in caplog.text
