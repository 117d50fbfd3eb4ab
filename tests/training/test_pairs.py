"""Pairs of fields."""

import json

import pytest

from tests.harness import Run, answers
from tests.synthetic import auc_of, crossed

RECORDS, TEST = crossed(30_000), crossed(5000, seed=1)
TRUE_PAIRS = {("b", "c"), ("d", "kind")}
WITH_PAIRS = 0.8  # without them, the AUC is below 0.7


def paired_fields(run):
    pairs = run.learner.encoding.pairs
    return {tuple(term.replace("#", ":").partition(":")[0] for term in p.terms) for p in pairs}


def test_the_true_pairs_are_found_and_no_other():
    run = Run(epsilon=4).learn(RECORDS)
    assert paired_fields(run) == TRUE_PAIRS
    assert run.learner.document().format == 2 and auc_of(run.model, TEST) > WITH_PAIRS


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_no_pair_is_found_where_there_is_none(seed):
    run = Run(epsilon=4, seed=seed).learn(crossed(30_000, seed, strength=0))
    assert not paired_fields(run)


def test_workers_find_them():
    run = Run(epsilon=4, updates_topic="u", seed=2).share_out(crossed(50_000), workers=3)
    assert paired_fields(run) >= TRUE_PAIRS and auc_of(run.model, TEST) > WITH_PAIRS
    assert len(paired_fields(run)) <= 3  # noise gives one batch in twenty a pair


def test_short_runs_find_them():
    run = Run(epsilon=4)
    for start in range(0, len(RECORDS), 3000):
        run.learn(RECORDS[start : start + 3000]).restart()
    assert paired_fields(run) >= TRUE_PAIRS and auc_of(run.model, TEST) > WITH_PAIRS


@pytest.mark.parametrize(("kind", "number"), [("raw", 1), ("number", 2)])
def test_a_model_says_format_1_only_if_it_reads_values_as_format_1_does(kind, number):
    model = Run(epsilon=4, features={"a": kind}).learn(RECORDS[:3000]).model
    assert json.loads(model.to_json())["format"] == number
    (answer,) = answers(model, [{"a": "$2.50"}])
    assert ("error" in answer) == (number == 1)


def test_a_step_that_is_set_by_hand_later_keeps_the_pairs():
    run = Run(epsilon=4).learn(RECORDS).restart(step_size=1.0).learn(crossed(5000, seed=2))
    assert run.spec.plain and auc_of(run.model, TEST) > WITH_PAIRS
    assert auc_of(run.restart(step_size=None).learn(crossed(5000, seed=3)).model, TEST) > WITH_PAIRS


@pytest.mark.slow
def test_a_mature_model_finds_pairs_that_begin_to_matter():
    run = Run(epsilon=4).live(crossed(30_000, strength=0)).live(crossed(60_000, seed=2)).flush()
    assert paired_fields(run) >= TRUE_PAIRS and auc_of(run.model, TEST) > WITH_PAIRS
