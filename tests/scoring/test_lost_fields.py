"""A field that is absent, renamed or garbled scores as a typical value, and is never silent."""

import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest

from streamdp import DPClassifier, Model
from streamdp.explain.explanation import explanation_of
from streamdp.explain.names import Names
from streamdp.scoring.reliance import effect_sizes
from streamdp.scoring.typical import Typical
from streamdp.settings import InputSettings
from tests.harness import Run, answers, taught
from tests.scoring.applicants import applicants, without
from tests.support import jsonl, quoted_csv, streamdp


def log_odds(model, records):
    chances = np.array([answer["probabilities"]["1"] for answer in answers(model, records)])
    return np.log(chances / (1 - chances))


@pytest.fixture(scope="module")
def model():
    return Run(epsilon=3).learn(applicants(20_000)).model


@pytest.fixture
def predict(model, tmp_path):
    (tmp_path / "model.json").write_text(model.to_json())
    return lambda data: streamdp("predict", "--model", tmp_path / "model.json", stdin=data)


@pytest.mark.parametrize("name", ["gain", "age", "job"])
def test_a_lost_field_leaves_the_mean_score_where_it_was(model, name):
    some = applicants(4000, seed=1)
    whole, lost = log_odds(model, some), log_odds(model, [without(x, name) for x in some])
    assert abs(lost.mean() - whole.mean()) < 0.08 and (lost - whole).std() > 0.15


@pytest.mark.parametrize("value", [None, "", "N/A", "about 40", [], {"years": 40, "days": 3}])
def test_it_is_listed_however_it_was_lost(model, value):
    (record,) = applicants(1)
    renamed = without(record, "age") | {"age_in_years": 40}
    whole, *lost = answers(
        model, [record, without(record, "age"), renamed, record | {"age": value}]
    )
    assert "missing" not in whole and lost[0]["missing"] == ["age"]
    assert lost[1:] == lost[:1] * 2
    assert model.predict_proba_one(renamed) == pytest.approx(lost[0]["probabilities"])


def test_a_garbled_date_is_a_lost_field_too(model):
    (record,) = applicants(1)
    garbled, absent = answers(model, [record | {"born": "1969-02-30"}, without(record, "born")])
    assert "probabilities" in garbled and garbled == absent


def test_neither_an_optional_field_nor_a_useless_one_is_listed(model):
    (answer,) = answers(model, [without(applicants(1)[0], "referrer", "shoe")])
    gaps = json.loads(model.to_json())["spread"]["gaps"]
    assert "missing" not in answer and gaps["shoe"] == 0
    assert gaps["referrer"] == pytest.approx(0.5, abs=0.03)


def test_a_declared_category_is_optional_once_records_begin_to_lack_it():
    run = Run(epsilon=3, fields={"referrer": ["web", "friend"]})
    lacking = [without(applicants(1)[0], "referrer")]
    assert answers(run.learn(applicants(8000, referred=1)).model, lacking)[0]["missing"]
    assert "missing" not in answers(run.learn(applicants(8000, seed=1)).model, lacking)[0]


def test_fields_that_share_buckets_are_listed_and_score_alike_by_both_routes():
    model = Run(epsilon=3, step_size=0.5).learn(applicants(20_000)).model
    record = without(applicants(1)[0], "job")
    (answer,) = answers(model, [record])
    assert model._scorer.typical.sharing and answer["missing"] == ["job"]
    assert model.predict_proba_one(record) == pytest.approx(answer["probabilities"])


@pytest.mark.parametrize("held", [0.6, 0.1])
def test_an_absent_raw_field_is_zero_and_no_fault(held, tmp_path):
    rng = np.random.default_rng(0)
    flags = (rng.random(8000) < held).tolist()
    records = [{"a": rng.normal(), "y": int(w)} | ({"w": 1} if w else {}) for w in flags]
    model = Run(features={"a": "raw", "w": "raw"}).learn(records).model
    (tmp_path / "m.json").write_text(model.to_json())
    assert model.predict_proba_one({"a": 0}) == model.predict_proba_one({"a": 0, "w": 0})
    done = streamdp("predict", "--model", tmp_path / "m.json", stdin=jsonl([{"a": 0}] * 100))
    assert (done.returncode, done.stderr) == (0, "") and "missing" not in done.stdout


@pytest.mark.parametrize("seed", range(4))
def test_noise_does_not_make_an_optional_field_seem_always_held(seed):
    records = [x if x["shoe"] > -0.25 else without(x, "age", "job") for x in applicants(8000, seed)]
    features = {"age": {"min": 0, "max": 90}, "job": "category", "shoe": "number"}
    gaps = Run(delta=0, features=features, seed=seed).learn(records).model._document.spread.gaps
    assert gaps.get("age") != 0 and gaps.get("job") != 0


def test_a_model_without_gaps_keeps_its_scores(model):
    document = json.loads(model.to_json())
    del document["spread"]["gaps"]
    intercept = document["weights"][0][-1]
    assert not document["encoder"].get("pairs")
    assert log_odds(Model.from_json(json.dumps(document)), [{}]) == pytest.approx([intercept])


def test_reliance_agrees_with_explain(model):
    document = model._document
    sizes = effect_sizes(Typical(document), document.weights)
    parts = explanation_of(document, Names(document.encoder, InputSettings())).parts
    for part in (part for part in parts if part.name in ("gain", "age", "job", "shoe")):
        assert sizes[part.name] == pytest.approx(part.size, rel=0.25, abs=0.03)


def test_predict_is_quiet_about_whole_records(predict):
    done = predict(jsonl(applicants(500, seed=1)))
    assert (done.returncode, done.stderr) == (0, "") and "missing" not in done.stdout


def test_predict_ends_with_a_count(predict):
    some = applicants(1500, seed=1)
    some[:3] = without(some[0], "gain", "job"), without(some[1], "gain"), without(some[2], "shoe")
    done = predict(jsonl(some) + b"not a record\n")
    listed = [set(json.loads(line).get("missing", ())) for line in done.stdout.splitlines()]
    assert done.returncode == 0 and listed == [{"gain", "job"}, {"gain"}] + [set()] * 1499
    assert "2 of 1,500 records lack a field" in done.stderr
    assert done.stderr.endswith("'gain' in 2, 'job' in 1\n")


@pytest.mark.parametrize(("name", "status"), [("gain", 1), ("referrer", 1), ("age", 0)])
def test_predict_fails_if_no_record_holds_a_leading_field(predict, name, status):
    done = predict(jsonl(without(x, name) for x in applicants(200, seed=1)))
    assert done.returncode == status and len(done.stdout.splitlines()) == 200
    assert f"'{name}' in 200" in done.stderr
    assert (f"no record has a readable value for '{name}'" in done.stderr) == bool(status)


def test_a_few_records_may_lack_an_optional_field_by_chance(predict):
    done = predict(jsonl(without(x, "referrer") for x in applicants(12, seed=1)))
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("count", "status"), [(9, 0), (10, 1)])
def test_a_few_records_with_just_some_fields_only_get_a_warning(predict, count, status):
    done = predict(jsonl([{"age": 30}] * count))
    assert done.returncode == status and f"warning: {count} of {count} records" in done.stderr


def test_a_table_needs_only_the_leading_columns(predict):
    some = applicants(50, seed=1, referred=1)
    done = predict(quoted_csv([without(x, "age", "shoe") for x in some]))
    assert done.returncode == 0 and done.stdout.count('"missing":["age"]') == 50
    done = predict(quoted_csv([without(x, "gain") for x in some]))
    assert (done.returncode, done.stdout) == (2, "") and "lacks the column 'gain'" in done.stderr
    done = predict(quoted_csv([x | {"gain": "Jane Roe"} for x in some]))
    assert done.returncode == 1 and "Jane" not in done.stdout + done.stderr


def test_predict_tells_of_a_category_that_is_spelled_anew(predict):
    done = predict(jsonl(x | {"job": "Jane Roe"} for x in applicants(200, seed=1)))
    assert done.returncode == 0 and "a rare or unknown value: 'job' in 200" in done.stderr
    assert "Jane" not in done.stderr


def test_python_logs_a_lost_field_once(model, caplog):
    scorer, some = Model.from_json(model.to_json()), applicants(3)
    for record in some:
        scorer.predict_proba_one(without(record, "gain"))
    scorer.predict_proba_many(pd.DataFrame(some).drop(columns=["gain", "job"]))
    assert [message.split("'")[1] for message in caplog.messages] == ["gain", "job"]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    "fault", [{"age": "Jane Roe"}, {"age": None, "notes": nested(50)}, {"age": None, "x" * 300: 1}]
)
def test_the_classifier_scores_a_record_by_its_readable_fields(fault, caplog):
    classifier = DPClassifier(3.0, seed=1, fields={"age": "number"})
    taught(classifier, applicants(4000)).flush()
    record = without(applicants(1)[0], "y") | {"gain": 5000.0}
    expected = classifier.predict_proba_one(without(record, "age"))
    assert expected[True] > classifier.predict_proba_one({})[True] + 0.2
    assert classifier.predict_proba_one(record | fault) == pytest.approx(expected)
    assert classifier.explain_one(record | fault)["probabilities"] == pytest.approx(expected)
    frame = classifier.predict_proba_many(pd.DataFrame([record | fault]))
    assert frame[True][0] == pytest.approx(expected[True]) and "Jane" not in caplog.text


def test_an_exported_models_class_is_text_that_is_as_true_as_the_classifiers():
    classifier = DPClassifier(3.0, seed=1)
    taught(classifier, applicants(4000)).flush()
    exported, seen = classifier.to_model(), set()
    for record in applicants(20, seed=1):
        own, text = classifier.predict_one(record), exported.predict_one(record)
        assert bool(text) is own and text == own and (text != own) is False and text != (not own)
        assert text == "01"[own] and exported.predict_proba_one(record)[text] > 0.5
        assert json.loads(json.dumps(text)) == pickle.loads(pickle.dumps(text)) == "01"[own]
        assert math.isclose(int(text), own)
        seen.add(own)
    assert seen == {False, True}
