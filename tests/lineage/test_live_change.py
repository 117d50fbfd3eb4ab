"""A learner that goes on with other fields: what it keeps, and how soon it recovers."""

import copy
import json
import logging
from functools import cache

import numpy as np
import pytest

from streamdp import codec
from tests.harness import Run
from tests.synthetic import auc_of, chances, labelled

PATHS = {"many steps": {}, "correlated": {"bands": 64}, "pure": {"delta": 0, "epsilon": 4}}
HEADER = ["debt", "age", "plan", "city", "branch", "y"]


def loans(count, seed):
    rng = np.random.default_rng(seed)
    debt, age = rng.normal(size=(2, count))
    plan, city, branch = (rng.integers(kinds, size=count) for kinds in (2, 4, 6))
    logits = -2.5 + 1.5 * debt + 0.7 * age + 1.2 * plan + 0.3 * city + 1.5 * (branch % 2 - 0.5)
    columns = {
        "debt": (50 + 10 * debt).round(2),
        "age": (40 + 9 * age).round(2),
        "plan": np.array(["basic", "gold"])[plan],
        "city": np.array(["towna", "townb", "townc", "townd"])[city],
        "branch": branch + 0.5,
    }
    return labelled(columns, logits + 1.5 * debt * (plan - 0.5), rng)


TEST, MORE = loans(3000, seed=1), loans(9000, seed=2)
RATE = np.mean([record["y"] for record in TEST])


@cache
def _trained(path):
    return Run(header=HEADER, **PATHS[path]).learn(loans(16_000, seed=0))


def trained(path="many steps"):
    run = copy.copy(_trained(path))
    run._settings = dict(run._settings)
    return run.restart()


def weights(run):
    return dict(zip(run.learner.encoding.terms[:-1], run.learner.weights[0], strict=False))


def text_of(run):
    """The document, apart from the two places that tell of the settings."""
    document = json.loads(codec.encode(run.learner.document()))
    return json.dumps(document | {"settings": None, "privacy": None})


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", ["debt", "plan"])
def test_an_ignored_field_is_gone_at_once_and_the_mean_probability_stays(path, name, caplog):
    run = trained(path)
    before, mean = weights(run), np.mean(chances(run.model, TEST))
    assert name in text_of(run)
    run.restart(ignore=[name.upper()])
    assert name not in text_of(run) and run.learner.document().quality is None
    assert weights(run).items() <= before.items()
    has_shared_buckets = name == "plan" and run.spec.plain
    assert ("is not known well" in caplog.text) == has_shared_buckets
    error = np.mean(chances(run.model, TEST)) - mean
    assert abs(error) < (0.08 if has_shared_buckets else 0.035)

    run.learner.adopt_header(HEADER)
    run.learn(MORE)
    assert name not in text_of(run) and run.learner.document().quality.auc
    assert np.mean(chances(run.model, TEST)) == pytest.approx(mean, abs=0.03)


def test_a_pair_goes_with_either_of_its_fields():
    assert any("plan" in pair.name for pair in trained().learner.encoding.pairs)
    assert all(
        "plan" not in p.name for p in trained().restart(ignore=["plan"]).learner.encoding.pairs
    )


@pytest.mark.parametrize("path", PATHS)
def test_a_field_that_is_no_longer_ignored_is_learned_again(path, caplog):
    run = trained(path)
    before = auc_of(run.model, TEST)
    assert auc_of(run.restart(ignore=["debt"]).model, TEST) < before - 0.08
    run.restart(ignore=[]).learner.adopt_header(HEADER)
    assert auc_of(run.learn(loans(27_000, seed=3)).model, TEST) > before - 0.025
    assert [r.message for r in caplog.records if r.levelno == logging.WARNING] == [
        "no longer ignored: 'debt'"
    ]


@pytest.mark.parametrize("path", PATHS)
def test_a_field_of_another_kind_is_learned_anew(path):
    run = trained(path).restart(fields={"branch": "category"})
    assert "branch:trend" not in weights(run) and not run.learner.state.fit.percentiles.get(
        "branch"
    )
    blank = auc_of(run.model, TEST)
    assert auc_of(run.learn(MORE).model, TEST) > blank + 0.01


def test_declaring_what_was_found_and_taking_that_back_change_no_score():
    run = trained()
    before = chances(run.model, TEST)
    for fields in {"Debt": "number", "plan": "category"}, None:
        run.restart(fields=fields).learner.adopt_header([*HEADER, "new"] if fields else HEADER)
        assert chances(run.model, TEST) == pytest.approx(before)
        assert run.learner.document().quality and "Debt" not in run.learner.encoding.names
    assert {"debt", "plan"} <= run.learner.state.fit.notes.doubts.keys()
    assert auc_of(run.learn(MORE).model, TEST) > auc_of(trained().model, TEST) - 0.005
    assert run.learner.state.fit.notes.doubts.keys() <= {"new"}


def test_a_mistaken_declaration_leaves_nothing_behind():
    run = trained().restart(fields={"dept": "number"}).restart(fields=None)
    assert run.learner.document().quality == trained().learner.document().quality
    run.restart(fields={"age": "text"}).restart(fields=None)
    assert {"dept", "age"}.isdisjoint(run.learner.encoding.names)
    assert "age:trend" in weights(run.learn(MORE))


def test_an_object_takes_its_fields_and_their_derived_terms_along():
    def nested(records):
        for day, each in enumerate(records):
            inner = {"debt": each["debt"], "seen": f"2025-03-{1 + day % 28:02}T{day % 24:02}:00Z"}
            yield {"user": inner, "user_age": each["age"], "y": each["y"]}

    run = Run(epsilon=4).learn(list(nested(MORE)))
    assert "user.seen:day:cos1" in weights(run)
    for changes in {"ignore": ["user"]}, {"fields": {"user": "tags"}}:
        changed = copy.copy(run)
        changed._settings = dict(run._settings)
        changed.restart(**changes).learn(list(nested(TEST)))
        assert "user." not in text_of(changed) and "user_age:trend" in weights(changed)


@pytest.mark.parametrize("path", PATHS)
def test_the_list_of_features_loses_and_gains_fields_and_values(path):
    features = {"debt": "number", "age": "number", "city": ["towna", "townb"]}
    run = Run(features=features, **PATHS[path]).learn(MORE)
    before = weights(run)
    run.restart(features={"debt": "number", "plan": "category", "city": ["townb", "townd"]})
    after = weights(run)
    assert all(after[term] == before[term] != 0 for term in ("debt:trend", "city=townb"))
    assert not after["city=townd"] and "age:trend" not in after and "city=towna" not in after
    blank = auc_of(run.model, TEST)
    assert auc_of(run.learn(loans(9000, seed=3)).model, TEST) > blank + 0.01


def test_the_last_field_can_give_way_to_another():
    run = Run(header=["age", "y"]).learn([{"age": x["age"], "y": x["y"]} for x in MORE])
    run.restart(ignore=["age"])
    assert chances(run.model, TEST[:1]) == pytest.approx([RATE], abs=0.03)
    assert auc_of(run.learn(MORE).model, TEST) > 0.75


def test_plain_steps_wait_for_a_field_when_no_term_is_left():
    run = Run(bands=8, intercept=False).learn([{"age": x["age"], "y": x["y"]} for x in TEST])
    assert auc_of(run.restart(ignore=["age"]).learn(MORE).model, TEST) > 0.7


def test_workers_learn_the_changed_model():
    run = trained().restart(ignore=["debt"], fields={"branch": "category"}, epsilon=0.8)
    blank = auc_of(run.model, TEST)
    assert auc_of(run.share_out(MORE, workers=2).model, TEST) > blank + 0.01
    assert "debt" not in text_of(run)


def test_a_live_stream_need_not_fill_a_large_batch_to_learn_a_new_field():
    run = trained()
    assert run.learner.state.batch_size > len(MORE + TEST)
    run.restart(fields={"branch": "category"}).live(MORE + TEST)
    assert any(value for term, value in weights(run).items() if term.startswith("branch#"))
