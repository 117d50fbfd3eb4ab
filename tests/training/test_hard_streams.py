"""Streams on which noise would pile up: rare labels, restarts, floods and new values."""

import pickle
from itertools import product

import numpy as np
import pytest

from streamdp import DPClassifier
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.messages import FEEDBACK_COLUMNS, Window
from streamdp.training.field_statistics import undecided_names
from streamdp.training.pace import Pace
from tests.harness import Run, accuracy
from tests.synthetic import auc, auc_of, chances, fading, labelled, shops

REJECTED = [{"y": "maybe"}]
TABLE, TEST = fading(20_000, 10, 0.25)[0], fading(10_000, 10, 0.25, seed=1)[0]
HEADER = list(TEST[0])


@pytest.fixture(scope="module")
def in_one_run():
    return auc_of(Run(header=HEADER).feed(TABLE).flush().model, TEST)


def test_a_rare_label_is_learned_beside_a_useless_category_and_calibrated():
    test = shops(50_000, 1.5, -6.3, seed=1)
    model = Run(delta=1e-6).feed(shops(200_000, 1.5, -6.3)).flush().model
    said, rate = chances(model, test), np.mean([record["y"] for record in test])
    assert rate < 0.006 and 1 / 1.5 < said.mean() / rate < 1.5
    assert auc(said, test) > auc([record["x"] for record in test], test) - 0.05


def test_a_new_value_scores_like_a_missing_one():
    model = Run(delta=1e-6).feed(shops(100_000, 4.5, 0)).model
    new = shops(5000, 4.5, 0, seed=1, prefix="new")
    missing = [{"x": record["x"], "y": record["y"]} for record in new]
    assert np.abs(chances(model, new) - chances(model, missing)).mean() < 0.01
    assert accuracy(model, new) > accuracy(model, missing) - 0.005 > 0.86


@pytest.mark.slow
def test_twenty_runs_learn_nearly_as_much_as_one(in_one_run):
    runs = [Run(header=HEADER, seed=seed) for seed in (1, 2, 3)]
    for run, start in product(runs, range(0, len(TABLE), 1000)):
        run.feed(TABLE[start : start + 1000]).flush().restart()
    assert np.mean([auc_of(run.model, TEST) for run in runs]) > in_one_run - 0.025


def test_a_classifier_that_is_flushed_and_pickled_twenty_times_does_too(in_one_run):
    model = DPClassifier(1, classes=[0, 1], seed=1)
    for count, record in enumerate(map(dict, TABLE), 1):
        model.learn_one(record, record.pop("y"))
        if count % 1000 == 0:
            model.flush()
            model = pickle.loads(pickle.dumps(model))
    assert auc_of(model.to_model(), TEST) > in_one_run - 0.04


@pytest.mark.slow
@pytest.mark.parametrize("before", [False, True])
def test_a_flood_of_rejected_records_costs_little(before, in_one_run):
    flood = REJECTED * 120_000
    run = Run(header=HEADER).feed(flood + TABLE if before else TABLE + flood).flush()
    assert auc_of(run.model, TEST) > in_one_run - 0.015


@pytest.mark.slow
@pytest.mark.parametrize("flood", range(30_000, 48_000, 3000))
def test_names_are_found_soon_after_a_flood_wherever_it_ends(flood):
    run = Run().feed(REJECTED * flood + TABLE)
    assert len(run.learner.encoding.names) == 10


def test_noise_does_not_end_a_pause_and_a_few_usable_records_do():
    pace, chance, slots, std = Pace(), np.random.default_rng(0), 1600, 36.0

    def is_paused_after(usable):
        noise = chance.normal(0, std, 2) / list(FEEDBACK_COLUMNS.values())
        pace.note(Window(slots, Noisy(noise + np.array([usable * slots, 0]), std)))
        return pace.paused

    assert np.mean([is_paused_after(0) for _ in range(20_000)]) > 0.999
    assert not any([is_paused_after(0.05) for _ in range(1000)][50:])


@pytest.mark.slow
@pytest.mark.parametrize("records", [REJECTED, [{"y": 0}]], ids=["rejected", "empty"])
def test_noise_gives_no_field_a_kind(records):
    header = [f"x{number}" for number in range(40)]
    for seed in range(8):
        run = Run(header=header, seed=seed).feed(records * 3000)
        assert len(undecided_names(run.learner.encoding)) == len(header)


@pytest.mark.slow
def test_short_runs_end_the_pause_that_a_flood_began():
    run = Run(header=HEADER).feed(REJECTED * 3000).flush()
    assert run.learner.state.discovery.pace.paused
    for start in range(0, len(TABLE), 350):
        run.restart().feed(TABLE[start : start + 350]).flush()
    assert not run.learner.state.discovery.pace.paused and auc_of(run.model, TEST) > 0.62


@pytest.mark.slow
def test_a_topic_of_rejected_records_does_not_hold_up_another(in_one_run):
    run = Run(header=HEADER, topics=["good", "bad"], topic_epsilon={"bad": 0.9})
    records = fading(50_000, 10, 0.25)[0]
    for start in range(0, len(records), 200):
        run.feed(records[start : start + 200], "good").feed(REJECTED * 200, "bad")
    assert run.learner.document().phase == "learning"
    assert auc_of(run.model, TEST) > in_one_run - 0.015


def test_a_stream_in_time_order_is_followed():
    """A season moves one field, and with it what the other one means."""
    rng, count = np.random.default_rng(0), 60_000
    season = np.sin(np.arange(count) * 2 * np.pi / 12_000)
    x, z = rng.standard_normal((2, count))
    logits = 2 * x + 2 * z * np.cos(np.arange(count) * 2 * np.pi / 12_000)
    records = labelled({"x": x + 2 * season, "z": z}, logits, rng)
    run, said = Run(delta=1e-6), []
    for start in range(0, count, 200):
        said += chances(run.model, records[start : start + 200]).tolist()
        run.feed(records[start : start + 200])
    best_fixed_model = auc(x + 2 * season, records)
    assert auc(said, records) > best_fixed_model + 0.025


@pytest.mark.slow
def test_a_long_stream_keeps_improving():
    test, logits = fading(20_000, 10, 0.25, seed=1)
    runs, errors = [Run(header=HEADER, epsilon=0.5, seed=seed) for seed in (1, 2, 3)], []
    for count in 15_000, 60_000, 240_000:
        records = fading(count, 10, 0.25, seed=count)[0]
        said = np.array([chances(run.feed(records).model, test) for run in runs])
        errors.append(np.mean((said - 1 / (1 + np.exp(-logits))) ** 2))
    assert errors[0] > 2 * errors[1] > 4 * errors[2]


def test_a_strong_penalty_does_not_make_the_steps_diverge():
    run = Run(header=HEADER, epsilon=4, l2=0.45).feed(fading(60_000, 10, 0.25)[0])
    assert np.abs(run.learner.weights).max() < 1
    assert auc_of(run.model, TEST) > 0.7


def test_independent_noise_is_not_added_without_records():
    run = Run(header=HEADER, bands=1, batch_size=200).feed(TABLE[:4000])
    steps = run.learner.state.parameters.iterates.steps
    assert run.flush().learner.state.parameters.iterates.steps == steps
