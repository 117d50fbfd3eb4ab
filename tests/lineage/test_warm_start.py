import pickle
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from streamdp import DPClassifier, Model, PrivacyError, SettingsError
from streamdp.lineage.warm_start import warm_state
from streamdp.pipeline import memory_pipeline
from streamdp.scoring.predictor import load_document
from streamdp.training.learner import Learner
from tests.harness import Run, accuracy, answers
from tests.serving.models import records as serving_records
from tests.synthetic import auc_of, chances, crossed, purchases, tickets

FIXTURES = Path(__file__).parents[1] / "fixtures"
TEST = purchases(4000, seed=9)[0]


def published(run):
    """Seeded for the test's sake, and passed off as private."""
    document = run.learner.document()
    return replace(document, privacy=replace(document.privacy, private=True))


def warmed(old, **settings):
    run = Run(**{"delta": 1e-6, "seed": 2} | settings)
    run.learner = Learner(run.spec, warm_state(run.spec, old))
    run.pipeline = memory_pipeline(run.learner)
    return run


@pytest.fixture(scope="module")
def old():
    return published(Run(delta=1e-6).learn(purchases(20_000)[0]))


@pytest.mark.slow
@pytest.mark.parametrize("stream", [tickets, crossed])
def test_it_starts_where_the_old_model_stood_and_stays_good(stream):
    old, test = published(Run(delta=1e-6).learn(stream(20_000))), stream(3000, seed=9)
    run = warmed(old, epsilon=1.5, quality_share=0.1)
    assert (run.model.records, run.learner.state.origin) == (0, old.id) and run.model.id != old.id
    assert chances(run.model, test) == pytest.approx(chances(Model(old), test), abs=1e-12)
    for seed in range(1, 4):
        run.learn(stream(3000, seed=seed)).restart()
        assert auc_of(run.model, test) > auc_of(Model(old), test) - 0.01


def test_it_beats_a_blank_start(old):
    new = purchases(600, seed=1)[0]
    blank = Run(delta=1e-6, seed=2).feed(new).flush()
    assert auc_of(warmed(old).feed(new).flush().model, TEST) > auc_of(blank.model, TEST) + 0.02


@pytest.mark.parametrize("name", ["shop", "idle"])
def test_an_ignored_field_goes_and_the_mean_probability_stays(old, name):
    run = warmed(old, ignore=[name.title()])
    assert name in Model(old).to_json() and name not in run.model.to_json()
    assert chances(run.model, TEST).mean() == pytest.approx(
        chances(Model(old), TEST).mean(), abs=0.02
    )


def test_a_new_class_is_learned(old):
    records = [r | {"y": 2} if r["age"] > 52 else r for r in purchases(10_000, seed=1)[0]]
    run = warmed(old, classes=[0, 1, 2]).learn(records)
    assert accuracy(run.model, [r | {"y": 2} for r in TEST if r["age"] > 58]) > 0.9


@pytest.mark.parametrize(
    "declared",
    [
        {"fields": {"age": {"min": 0, "max": 100}, "shop": [f"s{i}" for i in range(6)]}},
        {"features": {"amount": "number", "age": "number", "shop": "category"}},
        {"intercept": False},
        {"step_size": 1.0},
    ],
)
def test_other_settings_keep_what_they_leave_alone(old, declared):
    late = replace(old.training.stage, seniority=np.ones(old.encoder.size))  # as if a field joined
    old = replace(old, training=replace(old.training, stage=late))
    run = warmed(old, **declared)
    assert auc_of(Model.from_json(run.model.to_json()), TEST) > 0.78
    run.learn(purchases(10_000, seed=1)[0])
    assert auc_of(run.model, TEST) > auc_of(Model(old), TEST) - 0.01


@pytest.mark.parametrize("declared", [{}, {"fields": {"device": "number"}}])
def test_a_field_that_the_old_model_lacks_is_learned(old, declared):
    run = warmed(old, **declared).learn(purchases(15_000, seed=1, device=True)[0])
    assert auc_of(run.model, purchases(8000, seed=9, device=True)[0]) > 0.9


@pytest.mark.parametrize(("records", "delta"), [(1500, 1e-6), (15_000, 0)])
def test_from_an_unsettled_model_and_from_a_pure_one(records, delta):
    header = list(TEST[0])
    old = published(Run(delta=delta, header=header).learn(purchases(records)[0]))
    run = warmed(old).learn(purchases(10_000, seed=1)[0])
    assert not run.learner.is_discovering
    assert auc_of(run.model, TEST) > 0.8


def test_classes_are_matched_by_name(old):
    before = chances(Model(old), TEST[:50])
    assert chances(warmed(old, classes=["1", "0"]).model, TEST[:50]) == pytest.approx(before)
    three = [a["probabilities"] for a in answers(warmed(old, classes=[2, 1, 0]).model, TEST[:50])]
    assert [p["1"] / (p["0"] + p["1"]) for p in three] == pytest.approx(before)
    with pytest.raises(SettingsError, match="classes are 0, 1"):
        warmed(old, classes=["cat", "dog"])


@pytest.mark.parametrize(
    ("privacy", "settings", "reason"),
    [
        ({}, {"epsilon": 0.9}, "looser"),
        ({}, {"delta": 1e-7}, "looser"),
        ({}, {"topic_epsilon": {"t": 0.5}, "topics": ["t"], "servers": "x"}, "looser"),
        ({"private": False}, {}, "seed"),
        ({"unit": "person", "max_per_person": 1}, {}, "people"),
        ({}, {"person": "who", "max_per_person": 1}, "not each person"),
        ({}, {"format": "reports", "features": {"age": "raw"}}, "owners"),
    ],
)
def test_a_weaker_guarantee_is_refused(old, privacy, settings, reason):
    with pytest.raises(PrivacyError, match=reason):
        warmed(replace(old, privacy=replace(old.privacy, **privacy)), **settings)


@pytest.mark.parametrize("folder", ["format-1", "format-2", "release-1.1.0"])
def test_a_released_model_keeps_its_scores_and_counts_for_its_records(folder):
    old = load_document(FIXTURES / folder / "model.json")
    old = replace(old, privacy=replace(old.privacy, private=True, unit="record"))
    run = warmed(old, epsilon=old.privacy.epsilon, classes=old.classes).restart()
    record = {"n": 290.5, "Cat": "oslo", "a": 0.5, "b": -1, "c": 2, "size": 0.2, "note": "late"}
    expected = Model(old).predict_proba_one(record)
    assert expected != pytest.approx(Model(old).predict_proba_one({}))
    assert run.model.predict_proba_one(record) == pytest.approx(expected)
    assert not run.learner.is_discovering


@pytest.mark.parametrize("seed", range(1, 7))
def test_a_few_records_do_not_undo_a_released_model(seed):
    old, rng = load_document(FIXTURES / "format-2/model.json"), np.random.default_rng(0)
    records = serving_records(5500)
    for record, chance in zip(records, chances(Model(old), records), strict=True):
        record["y"] = int(rng.random() < chance)
    run, test = warmed(old, ignore=["n"], seed=seed), records[2500:]
    for part in records[:500], records[500:2500]:
        assert auc_of(run.learn(part).model, test) > auc_of(Model(old), test) - 0.01 > 0.75


def test_in_river(old, tmp_path):
    (path := tmp_path / "old.json").write_text(Model(old).to_json())
    expected = Model(old).predict_proba_one(TEST[0])["1"]
    for origin in Model(old), path:
        model = DPClassifier(1, 1e-6, warm_start=origin)
        for each in model, model.clone(), model.clone(include_attributes=True):
            assert each.predict_proba_one(TEST[0])[True] == pytest.approx(expected)
        with pytest.raises(PrivacyError, match="looser"):
            model.epsilon = 0.5
    path.unlink()
    assert pickle.loads(pickle.dumps(model)).predict_proba_one(TEST[0])[True] == pytest.approx(
        expected
    )


def test_what_an_old_model_of_format_1_muted_is_read():
    old = load_document(FIXTURES / "release-1.0.0-tickets.json")
    old = replace(old, privacy=replace(old.privacy, private=True))
    assert not old.training.stage.discovering and "note:text#0" not in old.terms
    run = warmed(old, epsilon=3).learn(tickets(10_000, seed=2))
    assert {"at:day:cos1", "note:text#0"} <= {*run.learner.encoding.terms}
