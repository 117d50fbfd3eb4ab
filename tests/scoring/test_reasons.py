"""Reasons add up to the score, are each field's Shapley value, and quote nothing."""

import json
import math
from itertools import permutations

import numpy as np
import pytest

from streamdp import DPClassifier, Model, SettingsError
from streamdp.formats.mappings import MappingDecoder
from streamdp.scoring.answers import Answerer
from streamdp.settings import ScoringSettings
from tests.harness import Run, taught
from tests.scoring import vectors
from tests.serving.models import model, predicted, publish, records
from tests.support import jsonl, streamdp
from tests.synthetic import crossed


def effects(answer):
    return {reason["field"]: reason["effect"] for reason in answer["reasons"]}


def log_odds(chances):
    low, high = chances.values()
    return math.log(high / low)


@pytest.mark.parametrize("with_gaps", [False, True])
@pytest.mark.parametrize("name", vectors.MODELS)
def test_reasons_add_up_to_the_logit_by_both_routes(name, with_gaps):
    document, cases = vectors.random_document(name, with_gaps), vectors.MODELS[name][2]
    plain, few, every = (Answerer(document, ScoringSettings(reasons=n)) for n in (None, 2, 99))
    answers = [answerer.many(cases, MappingDecoder()) for answerer in (plain, few, every)]
    for record, without, short, full in zip(cases, *answers, strict=True):
        alone = few.one(record, 99)
        if "error" in without:
            assert without == short == alone
            continue
        terms = vectors._case(record, document)["terms"]
        logits = document.weights @ [terms.get(term, 0) for term in document.terms]
        logit = logits[document.classes.index(without["prediction"]) if len(logits) > 1 else 0]
        for answer in short, full, alone:
            total = answer["baseline"] + answer["other"] + sum(effects(answer).values())
            assert total == pytest.approx(logit, abs=1e-9)
            assert answer["probabilities"] == pytest.approx(without["probabilities"], abs=1e-12)
            assert answer.get("missing") == without.get("missing")
        assert effects(alone) == pytest.approx(effects(full), abs=1e-9)
        sizes = [abs(effect) for effect in effects(full).values()]
        assert sizes == sorted(sizes, reverse=True) and short["reasons"] == full["reasons"][:2]
        assert {*effects(full)} <= {*document.encoder.names} - {"order", "session"}


@pytest.fixture(scope="module")
def paired():
    return Run(epsilon=10).learn(crossed(10_000)).model


def test_a_reason_is_its_fields_mean_effect_over_every_order_of_adding_the_fields(paired):
    assert paired._document.encoder.pairs
    for whole in crossed(3, seed=1):
        record = {key: whole[key] for key in ("b", "c", "d", "kind")}
        shares, orders = dict.fromkeys(record, 0.0), list(permutations(record))
        for order in orders:
            parts = [{key: record[key] for key in order[:n]} for n in range(len(order) + 1)]
            logits = [log_odds(paired.predict_proba_one(part)) for part in parts]
            for key, step in zip(order, np.diff(logits), strict=True):
                shares[key] += step / len(orders)
        answer = paired.explain_one(record)
        assert {key: effects(answer)[key] for key in record} == pytest.approx(shares, abs=1e-9)
        assert answer["baseline"] == pytest.approx(log_odds(paired.predict_proba_one({})))


def test_each_fields_effect_is_about_zero_on_average(paired):
    found = [effects(paired.explain_one(record)) for record in crossed(3000, seed=2)]
    table = np.array([[each[name] for name in found[0]] for each in found])
    assert table.std(axis=0).max() > 0.5 and np.abs(table.mean(axis=0)).max() < 0.08


def test_predict_gives_the_reasons_of_python_and_no_value(tmp_path):
    some, scorer = [x | {"kind": "Jane Roe"} for x in records(20)], Model.from_json(model(0))
    answers = predicted(tmp_path, model(0), some, "--reasons", "2")
    assert "Jane" not in json.dumps(answers)
    for record, answer in zip(some, answers, strict=True):
        expected = scorer.explain_one(record, reasons=2)
        assert answer.keys() == expected.keys() and len(answer["reasons"]) == 2
        assert effects(answer) == pytest.approx(effects(expected))
        assert answer["other"] == pytest.approx(expected["other"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--reasons=0"], "reasons"),
        (["--reasons=few"], "reasons"),
        (["--reasons=2", "--keep=other"], "keep cannot name 'other'"),
        (["--keep=missing"], "keep cannot name 'missing'"),
    ],
)
def test_bad_settings_are_refused(tmp_path, flags, message):
    path = publish(tmp_path / "model.json", model(0))
    done = streamdp("predict", "--model", path, *flags, stdin=jsonl(records(1)))
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr


@pytest.mark.parametrize("settings", [{}, {"batch_size": 200}, {"classes": [0, 1, 2]}])
def test_the_classifier_explains_its_newest_weights_with_its_own_labels(settings):
    classifier, record = DPClassifier(5.0, seed=1, **settings), {"a": 0.25, "kind": "Jane Roe"}
    for seed in range(2):
        taught(classifier, crossed(4000, seed=seed)).flush()
        answer, exported = classifier.explain_one(record), classifier.to_model()
        assert answer["probabilities"] == pytest.approx(classifier.predict_proba_one(record))
        assert answer["prediction"] == classifier.predict_one(record)
        assert effects(answer) == pytest.approx(effects(exported.explain_one(record)), abs=1e-12)
    table = classifier.debug_one(record, decimals=3)
    assert f"{effects(answer)['a']:+.3f}" in table and "Jane" not in table
    assert f"{answer['baseline'] + sum(effects(answer).values()):+.3f}" in table.splitlines()[-1]
    with pytest.raises(SettingsError, match="whole number"):
        classifier.explain_one(record, reasons=0)
