"""River's `w`."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamdp import DPClassifier
from tests.harness import raw
from tests.support import sphere


def taught(records, weights, **options):
    model = DPClassifier(**{"epsilon": 5, "seed": 1, "batch_size": 300} | options)
    for record, weight in zip(map(dict, records), weights, strict=True):
        model.learn_one(record, record.pop("y"), w=weight)
    return model


def first_step(weight):
    """Of one record, whose gradient is a tenth of the clip, with the noise taken out."""
    options = {"features": raw(1), "intercept": False, "batch_size": 1, "step_size": 1.0}
    models = (taught([{"x0": 0.2, "y": 1}], [w], **options).to_model() for w in (weight, 0))
    return np.subtract(*(model._document.weights for model in models)).item()


@pytest.mark.parametrize(
    ("weight", "step"), [(1, 0.1), (0.5, 0.05), (np.float32(3), 0.3), (50, 1), (1e300, 1)]
)
def test_a_weight_scales_the_gradient_within_the_clip(weight, step):
    assert first_step(weight) == pytest.approx(step, abs=1e-3)


def test_weights_move_the_probabilities_as_in_river():
    records = [record | {"y": i % 2} for i, record in enumerate(sphere(20_000))]
    model = taught(records, [1 if record["y"] else 0.25 for record in records], batch_size=None)
    said = [model.predict_proba_one(record)[True] for record in records[:200]]
    assert np.mean(said) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("column", [list, np.array, pd.Series, pl.Series, pa.array])
def test_a_column_of_weights_gives_what_single_weights_give(column):
    records, weights = sphere(600), [i % 4 / 2 for i in range(600)]
    table, many = pd.DataFrame(records), DPClassifier(5, seed=1, batch_size=300)
    many.learn_many(table[list(raw(3))], table["y"], w=column(weights))
    assert many.to_model().to_json() == taught(records, weights).to_model().to_json()


def test_one_weight_serves_all_rows_and_a_short_column_is_refused():
    table, many = pd.DataFrame(sphere(600)), DPClassifier(5, seed=1, batch_size=300)
    with pytest.raises(ValueError, match="600 rows, but w has 2"):
        many.learn_many(table[list(raw(3))], table["y"], w=[1, 1])
    many.learn_many(table[list(raw(3))], table["y"], w=0.5)
    assert many.to_model().to_json() == taught(sphere(600), [0.5] * 600).to_model().to_json()


@pytest.mark.parametrize("weight", [-1, math.nan, math.inf, None, "Jane Roe", [1], 10**400])
def test_a_bad_weight_rejects_its_record_without_showing_it(weight, caplog):
    assert first_step(weight) == 0
    assert "rejected record 1: the weight is not a finite number" in caplog.text
    assert "Jane" not in caplog.text
