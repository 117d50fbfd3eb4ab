import copy
import doctest
import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import checks, datasets, evaluate, metrics

from streamdp import DPClassifier, Model, PrivacyError, SettingsError
from streamdp.river import classifier
from tests.harness import raw, taught
from tests.marks import slow_cases
from tests.support import jsonl, sphere, train

PHISHING = dict.fromkeys(next(iter(datasets.Phishing()))[0], "raw")
SEGMENTS = ["brickface", "cement", "foliage", "grass", "path", "sky", "window"]
CONFIGURATIONS = {
    "defaults": {"epsilon": 1},
    "discovering": {"epsilon": 200, "batch_size": 7},
    "2013": {"epsilon": 1, "delta": 0, "batch_size": 7, "features": PHISHING},
    "many classes": {"epsilon": 200, "batch_size": 7, "classes": [False, True, *SEGMENTS]},
}


def without_zeros(example):
    x, y = example
    return {name: value or 0.25 for name, value in x.items()}, y


@pytest.mark.parametrize("name", ["defaults", *slow_cases(list(CONFIGURATIONS)[1:])])
def test_rivers_checks_pass_with_no_skips(name):
    model = DPClassifier(**CONFIGURATIONS[name])
    assert not model._unit_test_skips()
    for check in checks.yield_checks(model):
        if check.__name__ == "check_learn_many_matches_learn_one" and model.epsilon == 200:
            # A frame's zero may be a filler, so unlike a dict's it cannot vote for its name.
            # At this ε names are found within the check, and that would show.
            check(model.clone(), dataset=map(without_zeros, check.keywords["dataset"]))
        else:
            check(model.clone())
    # The checks prove little unless steps are taken within their shortest streams.
    model = model.clone({"seed": 1})  # noise hides so few records now and then
    for x, y in datasets.Phishing().take(200 if name == "defaults" else 30):
        model.learn_one(x, y)
    model.flush()
    assert len(set(model.predict_proba_one(x).values())) > 1


def test_the_docstring_runs():
    failed, attempted = doctest.testmod(classifier)
    assert attempted and not failed


def test_progressive_validation():
    model = DPClassifier(epsilon=3, seed=1)
    assert evaluate.progressive_val_score(datasets.Phishing(), model, metrics.ROCAUC()).get() > 0.8


@pytest.mark.parametrize(
    ("frame", "series"),
    [
        (pd.DataFrame, pd.Series),
        (pl.DataFrame, pl.Series),
        (pa.table, lambda y: pa.chunked_array([y])),
    ],
)
def test_frames_give_the_same_model_as_dicts(frame, series):
    """Up to the first batch's end. A longer frame is a backlog, and makes a larger batch."""
    one = DPClassifier(5, seed=1)
    records = sphere(one.to_model()._document.training.batch_size)
    taught(one, records)
    many = DPClassifier(5, seed=1)
    table = frame({name: [record[name] for record in records] for name in raw(3)})
    many.learn_many(table, series([record["y"] for record in records]))
    assert many.to_model().to_json() == one.to_model().to_json() and one.to_model().records
    assert type(many.predict_proba_many(table)) is type(table)
    assert np.asarray(many.predict_many(table)).tolist() == list(map(one.predict_one, records))


def test_it_shares_its_learner_with_the_daemon():
    records = sphere(3000)
    model, table = DPClassifier(2, seed=7), pd.DataFrame(records)
    model.learn_many(table[list(raw(3))], table["y"])
    published = train("--epsilon", 2, "--label", "y", "--seed", 7, stdin=jsonl(records))
    assert model.to_model()._document.weights.tolist() == published["weights"]
    exported = Model.from_json(model.to_model().to_json())
    assert exported.predict_proba_one(records[0])["1"] == model.predict_proba_one(records[0])[True]


def test_single_records_are_a_live_stream_and_a_frame_is_a_backlog():
    table = pd.DataFrame(records := sphere(5000))
    one, many = (DPClassifier(1, 1e-6, seed=1) for _ in range(2))
    assert taught(one, records[:700]).to_model().records == 0
    assert 700 < taught(one, records[700:1000]).to_model().records < 1000
    many.learn_many(table[list(raw(3))], table["y"])
    assert (many.to_model().records, many.to_model().step) == (5000, 1)


def test_the_largest_batch_and_the_steps_are_parameters():
    table, models = pd.DataFrame(sphere(5000)), []
    for steps in 2, 20:
        models.append(model := DPClassifier(1, max_batch_size=2000, steps=steps, seed=1).clone())
        model.learn_many(table[list(raw(3))], table["y"])
        assert (model.to_model().records, model.to_model().step) == (4000, 2)
    assert len({model.predict_proba_one({"x0": 0.5})[True] for model in models}) == 2


def test_a_slow_stream_waits_no_longer_than_an_hour(monkeypatch):
    model, now = taught(DPClassifier(1, 1e-6, seed=1), sphere(1700)), time.monotonic()
    first = model.to_model().records
    for minutes in 2, 63:
        assert model.to_model().records == first
        monkeypatch.setattr(time, "monotonic", lambda minutes=minutes: now + 60 * minutes)
        taught(model, sphere(1))
    assert model.to_model().records == 1702


@pytest.mark.parametrize("export", [DPClassifier.to_model, pickle.dumps, copy.deepcopy])
def test_an_export_that_lacks_the_waiting_records_says_so_once(export, caplog):
    export(model := DPClassifier(1, 1e-6, seed=1))
    assert not caplog.text
    for count, words in (300, "learned nothing yet"), (2000, "half or more"):
        taught(model, sphere(count, seed=count))
        export(model), export(model)
        assert caplog.text.count(words) == 1 and "flush()" in caplog.text
    (model := taught(DPClassifier(1, seed=1), sphere(600))).flush()
    caplog.clear()
    export(model)
    assert not caplog.text


def test_so_does_one_of_a_model_that_has_had_too_few_records(caplog):
    (model := taught(DPClassifier(1, seed=1), sphere(10))).flush()
    model.to_model()
    assert "has learned nothing: too few records" in caplog.text


@pytest.mark.parametrize("batch_size", [None, 50])
@pytest.mark.parametrize(
    "options", [{}, {"features": raw(3)}, {"person": "x0", "max_per_person": 2}]
)
def test_pickles_are_the_same_whatever_is_pending(options, batch_size):
    model = taught(DPClassifier(5, batch_size=batch_size, **options), sphere(1000))
    model.flush()
    before = pickle.dumps(model)
    for secret in {"x0": 0.123456, "y": 1}, {"x1": "Jane Roe", "dx_rare_77": 1, "y": "odd"}:
        taught(model, [secret]).predict_proba_one(secret)
        assert pickle.dumps(model) == before
        assert pickle.dumps(model.clone(include_attributes=True)._core) == pickle.dumps(model._core)


def test_changing_a_record_after_learning_changes_nothing():
    models = [DPClassifier(5, features={"a.b": "raw"}, seed=1) for _ in range(2)]
    for model, later in zip(models, [1.0, -1.0], strict=True):
        x = {"a": {"b": 1.0}}
        model.learn_one(x, True)
        x["a"]["b"] = later
        model.flush()
    assert models[0].to_model().to_json() == models[1].to_model().to_json()


def test_bad_records_take_their_slots_and_raise_nothing(caplog):
    model = DPClassifier(1, features=raw(1))
    for x, y in ({"x0": "Jane Roe"}, 1), ({"x0": 1}, "Jane Roe"), (None, 1), ({"x0": np.inf}, 0):
        model.learn_one(x, y)
        assert sum(model.predict_proba_one(x).values()) == pytest.approx(1)
    model.flush()
    assert model.to_model().records == 4
    assert "record 1: not a number in field 'x0'" in caplog.text and "Jane" not in caplog.text


def test_a_record_too_large_to_copy_takes_its_slot():
    model = DPClassifier(1, features=raw(1))
    model.learn_one({"x0": np.broadcast_to(0.0, (10**16,))}, 1)
    model.flush()
    assert model.to_model().records == 1


def one_more_step(model):
    taught(model, sphere(5)).flush()
    return model.to_model().to_json()


def test_copies_draw_their_own_noise():
    model = taught(DPClassifier(1, features=raw(3), batch_size=5), sphere(10))
    copies = [
        pickle.loads(pickle.dumps(model)),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ]
    assert len(set(map(one_more_step, [model, *copies]))) == 4


@pytest.mark.filterwarnings("ignore:This process")
def test_a_forked_child_drops_pending_records_and_drawn_noise(tmp_path):
    model = taught(DPClassifier(1, features=raw(3), batch_size=5), sphere(10))
    twin = taught(DPClassifier(1, features=raw(3), batch_size=5), sphere(13))
    if (child := os.fork()) == 0:
        try:
            (tmp_path / "model").write_text(one_more_step(model))
            (tmp_path / "twin").write_text(one_more_step(twin))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert (tmp_path / "model").read_text() != one_more_step(model)
    assert Model.load(tmp_path / "twin").records == 15
    assert Model.from_json(one_more_step(twin)).records == 18


def test_a_person_counts_up_to_the_cap_and_a_copy_cannot_learn():
    exact = {"step_size": 1e-6, "batch_size": 10, "momentum": 0, "averaging": "none"}
    model = DPClassifier(
        1e9, features=raw(1), person="id", max_per_person=3, intercept=False, **exact
    )
    taught(model, [{"id": [42, "42", 42.0, None][i % 4], "x0": 1, "y": 1} for i in range(500)])
    assert model.to_model()._document.weights[0, 0] == pytest.approx(3 * 0.5 * 1e-7, rel=0.01)
    copied = pickle.loads(pickle.dumps(model))
    assert copied.predict_one({"x0": 1}) is True
    with pytest.raises(PrivacyError, match="predict, but not learn"):
        copied.learn_one({"id": 1}, True)


def test_threads_use_each_record_once():
    exact = {"step_size": 1e-9, "batch_size": 7, "momentum": 0, "averaging": "none"}
    model = DPClassifier(1e9, features=raw(1), intercept=False, **exact)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(taught, [model] * 4, [[{"x0": 1, "y": 1}] * 3500] * 4))
    assert model.to_model().records == 14_000
    assert model.to_model()._document.weights[0, 0] == pytest.approx(1e-6, rel=1e-4)


def test_one_records_odd_key_cannot_rename_a_field():
    class Odd(str):
        def __str__(self):
            return "dx_rare_77"

    model = taught(DPClassifier(1), [{Odd("age"): 1, "y": 1}] + [{"age": 1, "y": 1}] * 1500)
    assert model.to_model()._document.encoder.names == ["age"]


def test_a_seed_warns_and_marks_the_model():
    with pytest.warns(UserWarning, match="NOT private"):
        assert not DPClassifier(1, seed=0).to_model()._document.privacy.private
    assert DPClassifier(1).to_model()._document.privacy.private


def test_pure_privacy_needs_declared_names():
    with pytest.raises(SettingsError, match="must be declared"):
        DPClassifier(1, delta=0)
