"""Streams on which noise or order could mislead: rare labels, restarts, floods and sorted files."""

import pickle
from itertools import product
from operator import itemgetter

import numpy as np
import pytest

from streamdp import DPClassifier
from streamdp.schema.fields.base import SparseField
from streamdp.sources.flow import Flow
from tests.harness import Run, accuracy, raw
from tests.support import sphere
from tests.synthetic import auc, auc_of, chances, fading, labelled, shops, words

REJECTED = [{"y": "maybe"}]
TABLE, TEST = fading(20_000, 10, 0.25)[0], fading(10_000, 10, 0.25, seed=1)[0]
HEADER = list(TEST[0])


@pytest.fixture(scope="module")
def in_one_run():
    return auc_of(Run(header=HEADER).learn(TABLE).model, TEST)


def times_the_rate(said, records):
    return said.mean() / np.mean([record["y"] for record in records])


def debts(count, seed):
    """Like a table of credit cards: 3% default, by their balance and hardly by anything else."""
    rng = np.random.default_rng(seed)
    student = rng.random(count) < 0.3
    balance = rng.normal(770 + 220 * student, 480).clip(0)
    income = rng.normal(40_000 - 22_000 * student, 9000)
    columns = {"student": np.where(student, "Yes", "No"), "balance": balance, "income": income}
    return labelled(columns, 0.0057 * balance - 0.65 * student - 10.9, rng)


@pytest.mark.parametrize("seed", range(4, 9))  # about one run in twenty misses the rate
def test_a_small_table_with_a_rare_label_is_learned_and_calibrated(seed):
    test = debts(10_000, seed=99)
    said = chances(Run(header=list(test[0]), seed=seed).learn(debts(8000, seed)).model, test)
    assert auc(said, test) > 0.92 and 1 / 1.4 < times_the_rate(said, test) < 1.4


def test_a_rare_label_is_learned_beside_a_useless_category_and_calibrated():
    test = shops(50_000, 1.5, -6.3, seed=1)
    said = chances(Run(delta=1e-6).learn(shops(200_000, 1.5, -6.3)).model, test)
    assert 1 / 1.5 < times_the_rate(said, test) < 1.5
    assert auc(said, test) > auc([record["x"] for record in test], test) - 0.05


@pytest.mark.parametrize("reverse", [False, True])
def test_a_file_that_is_sorted_by_its_label_teaches_as_much(reverse, in_one_run):
    records = sorted(TABLE, key=itemgetter("y"), reverse=reverse)
    said = chances(Run(header=HEADER).learn(records).model, TEST)
    assert auc(said, TEST) > in_one_run - 0.01 and 0.85 < times_the_rate(said, TEST) < 1.15


@pytest.mark.parametrize("first", [1, 5_000_000])
def test_the_row_number_of_a_sorted_file_is_an_id(first, in_one_run):
    def numbered(records, first):
        return [record | {"row": row} for row, record in enumerate(records, first)]

    run = Run(header=[*HEADER, "row"]).learn(numbered(sorted(TABLE, key=itemgetter("y")), first))
    early, late = (chances(run.model, numbered(TEST, at)) for at in (first, first + len(TABLE)))
    assert np.abs(early - late).max() < 0.01 and auc(late, TEST) > in_one_run - 0.015


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    "codes", [np.arange(1, 13), np.arange(1, 13) ** 2 * 613 + 10_007], ids=["small", "large"]
)
def test_a_number_that_holds_unordered_codes_scores_near_the_same_codes_as_text(codes, seed):
    effects = 1.5 * np.array([1, -1, 0.5, -1.5, 1.5, -0.5, 1, -1, -1.5, 1.5, -0.5, 0.5])

    def score(spell):
        rng = np.random.default_rng(seed)
        which, x = rng.integers(12, size=13_000), rng.standard_normal(13_000)
        records = labelled({"code": spell(codes[which]), "x": x}, effects[which] + x / 2, rng)
        return auc_of(Run(seed=seed).learn(records[:8000]).model, records[8000:])

    assert score(np.asarray) > score(lambda numbers: words("c", numbers)) - 0.02 > 0.8


def test_categories_of_several_words_are_categories():
    jobs = np.array([
        "Not in universe or children", "Retail trade", "Finance insurance and real estate",
        "Manufacturing of durable goods", "Business and repair services", "Public administration",
        "Child under 18 never married", "Other professional services", "Armed Forces",
    ])  # fmt: skip
    rng = np.random.default_rng(0)
    which = rng.integers(len(jobs), size=10_000)
    run = Run().learn(records := labelled({"job": jobs[which]}, 3.0 * (which % 2) - 1.5, rng))
    assert [field.many for field in run.learner.encoding.of(SparseField)] == [False]
    assert auc_of(run.model, records) > 0.79


def test_a_new_value_scores_like_a_missing_one():
    model = Run(delta=1e-6).learn(shops(100_000, 4.5, 0)).model
    new = shops(5000, 4.5, 0, seed=1, prefix="new")
    missing = [{"x": record["x"], "y": record["y"]} for record in new]
    gaps = chances(model, new) - chances(model, missing)
    assert abs(gaps.mean()) < 0.01 and np.abs(gaps).mean() < 0.04  # it shares buckets with old ones
    assert accuracy(model, new) > accuracy(model, missing) - 0.01 > 0.86


@pytest.mark.slow
def test_twenty_runs_learn_nearly_as_much_as_one(in_one_run):
    runs = [Run(header=HEADER, seed=seed) for seed in (1, 2, 3)]
    for run, start in product(runs, range(0, len(TABLE), 1000)):
        run.learn(TABLE[start : start + 1000]).restart()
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
    run = Run(header=HEADER).learn(flood + TABLE if before else TABLE + flood)
    assert auc_of(run.model, TEST) > in_one_run - 0.015


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_small_table_is_learned_after_a_long_flood_in_one_file(seed):
    test = debts(10_000, seed=99)
    run = Run(header=list(test[0]), seed=seed).learn(REJECTED * 195_000 + debts(8000, seed))
    assert auc_of(run.model, test) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("flood", [30_000, 33_000, 36_000])
def test_names_are_found_after_a_flood_wherever_it_ends(flood):
    assert len(Run().learn(REJECTED * flood + TABLE).learner.encoding.names) == 10


@pytest.mark.slow
@pytest.mark.parametrize("records", [REJECTED, [{"y": 0}]], ids=["rejected", "empty"])
def test_noise_gives_no_field_a_kind(records):
    header = [f"x{number}" for number in range(40)]
    for seed in range(8):
        run = Run(header=header, seed=seed).learn(records * 3000)
        assert len(run.learner.state.fit.notes.doubts) == len(header)


@pytest.mark.slow
def test_short_runs_learn_after_a_flood():
    run = Run(header=HEADER).learn(REJECTED * 3000)
    for start in range(0, len(TABLE), 350):
        run.restart().learn(TABLE[start : start + 350])
    assert auc_of(run.model, TEST) > 0.62


@pytest.mark.slow
def test_a_topic_of_rejected_records_does_not_hold_up_another(in_one_run):
    run = Run(header=HEADER, topics=["good", "bad"], topic_epsilon={"bad": 0.9})
    records = fading(50_000, 10, 0.25)[0]
    for start in range(0, len(records), 200):
        run.live(records[start : start + 200], "good").live(REJECTED * 200, "bad")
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
        run.live(records[start : start + 200])
    best_fixed_model = auc(x + 2 * season, records)
    assert auc(said, records) > best_fixed_model + 0.025


@pytest.mark.slow
def test_a_long_stream_keeps_improving():
    test, logits = fading(10_000, 10, 0.25, seed=1)
    runs, errors = [Run(header=HEADER, epsilon=0.5, seed=seed) for seed in (1, 2, 3, 4)], []
    for count in 8000, 32_000, 128_000:
        records = fading(count, 10, 0.25, seed=count)[0]
        said = np.array([chances(run.learn(records).model, test) for run in runs])
        errors.append(np.mean((said - 1 / (1 + np.exp(-logits))) ** 2))
    assert errors[0] > 1.5 * errors[1] > 1.5**2 * errors[2]


def test_independent_noise_is_not_added_without_records():
    run = Run(header=HEADER, bands=1, batch_size=200).learn(TABLE[:4000])
    weights = run.learner.weights.copy()
    assert weights.any() and np.array_equal(run.flush().learner.weights, weights)


@pytest.mark.parametrize(("seed", "epsilon"), [(268, 1), (2889, 1), (2863, 8), (3228, 8)])
def test_a_tail_that_noise_has_lengthened_does_not_stunt_a_raw_field(seed, epsilon):
    run = Run(seed=seed, epsilon=epsilon, features=raw(3), max_batch_size=1000)
    run.share_out((sphere(4000) * 2)[:7000], 2, turn=1000, flow=Flow.BACKLOG)
    assert accuracy(run.model, sphere(1000, seed=1)) > 0.96


def test_a_raw_field_that_is_mostly_zero_gets_no_huge_weight():
    rng = np.random.default_rng(0)
    rows = rng.exponential(size=(7000, 3)) * (rng.random((7000, 3)) < [0.6, 0.3, 0.2])
    labels = rows.sum(axis=1) + 0.05 * rng.normal(size=len(rows)) > 0.7
    pairs = zip(rows.tolist(), labels, strict=True)
    records = [dict(zip(raw(3), row, strict=True), y=int(label)) for row, label in pairs]
    run = Run(seed=83, features=raw(3), max_batch_size=1000).learn(records)
    assert np.abs(run.learner.weights).max() < 50
