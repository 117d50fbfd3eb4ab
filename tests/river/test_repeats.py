"""`learn_many` refuses a second epoch."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamdp import DPClassifier, PrivacyError

RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.normal(size=600), "b": RNG.choice(["x", "y", None], 600)})
Y = X["a"] > 0


def records_of(model):
    model.flush()
    return model.to_model().records


@pytest.mark.parametrize("rows", [30, 600])
@pytest.mark.parametrize("make", [pd.DataFrame, lambda x: pl.DataFrame({"a": x["a"].tolist()})])
def test_the_same_frame_again_is_refused_and_leaves_the_model_usable(make, rows):
    model = DPClassifier(1)
    model.learn_many(make(X[:rows]), Y[:rows])
    for order in 1, -1:
        with pytest.raises(PrivacyError, match="second epoch"):
            model.learn_many(make(X[:rows][::order].copy()), Y[:rows][::order])
    model.learn_many(make(X.assign(a=X["a"] + 1)), Y)
    assert records_of(model) == rows + 600


def test_so_is_the_same_frame_shuffled():
    model, shuffled = DPClassifier(1), X.sample(frac=1, random_state=0)
    model.learn_many(X, Y)
    with pytest.raises(PrivacyError):
        model.learn_many(shuffled, Y[shuffled.index])


@pytest.mark.parametrize("size", [5, 64])
def test_so_is_a_second_epoch_of_minibatches(size):
    model = DPClassifier(1)
    with pytest.raises(PrivacyError):
        for start in [*range(0, 600, size)] * 2:
            model.learn_many(X[start : start + size], Y[start : start + size])
    assert 600 <= records_of(model) < 624


@pytest.mark.parametrize(("frames", "size"), [(200, 4), (40, 500)])
def test_new_frames_are_taken_where_few_rows_are_distinct(frames, size):
    model, rng = DPClassifier(1), np.random.default_rng(1)
    for _ in range(frames):
        model.learn_many(
            pd.DataFrame({"a": rng.integers(2, size=size)}), rng.integers(2, size=size)
        )
    assert records_of(model) == frames * size


@pytest.mark.parametrize(
    "options", [{"new_records": True}, {"event_id": "a"}, {"person": "a", "max_per_person": 1}]
)
def test_a_repeat_is_taken_if_it_is_said_to_be_new_or_costs_nothing(options):
    model = DPClassifier(1, **options)
    for _ in range(2):
        model.learn_many(X, Y)
    assert records_of(model) == 1200


def test_event_ids_that_are_forgotten_do_not_excuse_it():
    model = DPClassifier(1, event_id="a", event_window=100)
    model.learn_many(X, Y)
    with pytest.raises(PrivacyError):
        model.learn_many(X, Y)


@pytest.mark.parametrize(
    "again", [slice(450, 600), slice(200, 230)], ids=["overlap", "small frame"]
)
def test_a_later_frame_is_known_too(again):
    model = DPClassifier(1)
    for rows in slice(200), slice(200, 230), slice(230, 480):
        model.learn_many(X[rows], Y[rows])
    with pytest.raises(PrivacyError):
        model.learn_many(X[again], Y[again])
