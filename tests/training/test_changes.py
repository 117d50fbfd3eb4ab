"""Fields that appear or change their unit, and rules that change, long after discovery."""

import numpy as np
import pytest

from streamdp.field_log import DRIFTED, FieldLog
from streamdp.formats.delimited import CsvDecoder
from streamdp.sources.flow import Flow
from tests.harness import Run
from tests.synthetic import auc, auc_of, chances, fading, labelled, purchases

CHANGES = {
    "a number appears": ({}, {"device": "number"}),
    "a category appears": ({}, {"device": "category"}),
    "euros become cents": ({}, {"unit": 100}),
    "cents become euros": ({"unit": 100}, {}),
}
WAYS = {
    "live": {},
    "workers": {"updates_topic": "u"},
    "plain steps": {"step_size": 2.0},
}


def stream(run, records):
    if run.spec.settings.kafka.updates_topic:
        return run.share_out(records, 3)
    return run.live(records).flush()


def shortfall(run, **shape):
    test, logits = purchases(5000, seed=99, **shape)
    return auc(logits, test) - auc_of(run.model, test)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_taken_up(change, way):
    before, after = CHANGES[change]
    run = stream(Run(delta=1e-6, **WAYS[way]), purchases(30_000, **before)[0])
    assert shortfall(run, **after) > 0.07
    assert shortfall(stream(run, purchases(60_000, seed=1, **after)[0]), **after) < 0.025


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_far_into_one_file_is_taken_up(change):
    before, after = CHANGES[change]
    records = purchases(45_000, **before)[0] + purchases(30_000, seed=1, **after)[0]
    assert shortfall(Run(delta=1e-6).learn(records), **after) < 0.025


@pytest.fixture
def settled():
    return Run(epsilon=3).learn(purchases(25_000)[0])


def rescalings(run):
    return run.learner.state.fit.notes.rescalings


@pytest.mark.parametrize("size", [3, 60])
def test_tiny_flushes_make_a_model_forget_nothing(size):
    run = Run().learn(purchases(10_000)[0])
    before = run.learner.state.fit
    for seed in range(1, 41):
        run.learn(purchases(size, seed)[0])
    after = run.learner.state.fit
    assert after.precision > 0.9 * before.precision
    assert after.rarer_share == pytest.approx(before.rarer_share, rel=0.3)


def test_small_batches_of_a_rare_label_keep_its_rate():
    records = fading(8000, 3, 0.03)[0]

    def mean_chance(seed):
        run = Run(seed=seed, header=list(records[0]), max_batch_size=400).learn(records)
        return chances(run.model, records[:1000]).mean()

    assert 0.015 < np.median(list(map(mean_chance, range(1, 6)))) < 0.06


def test_a_batch_of_rejected_records_does_not_delay_the_next(settled):
    shares = settled.learner.state.fit.notes.class_shares
    settled.learn([{"y": "neither"}] * 3000)
    assert settled.learner.state.fit.notes.class_shares.tolist() == shares.tolist()
    records = settled.learner.state.records
    settled.live(purchases(2000, seed=1)[0]).clock.sleep(3600)
    assert list(settled.pipeline.pause(Flow.LIVE))
    assert settled.learner.state.records == records + 2000


def test_a_new_unit_costs_no_weight(settled):
    before = chances(settled.model, purchases(2000, seed=99)[0])
    settled.learn(purchases(3000, seed=1, unit=100)[0])
    assert rescalings(settled) == {"amount": 1}
    after = chances(settled.model, purchases(2000, seed=99, unit=100)[0])
    assert np.abs(after - before).mean() < 0.05


def test_a_steady_stream_changes_no_field(settled):
    terms = settled.learner.encoding.terms
    assert settled.learn(purchases(60_000, seed=1)[0]).learner.encoding.terms == terms
    assert not rescalings(settled)


def test_a_unit_may_change_back_soon(settled):
    settled.learn(purchases(10_000, seed=1, unit=100)[0] + purchases(20_000, seed=2)[0])
    assert shortfall(settled) < 0.015


@pytest.mark.slow
def test_a_counter_is_seldom_rescaled_and_does_no_harm():
    records = [record | {"row": 5e6 + i} for i, record in enumerate(purchases(120_000)[0])]
    run = Run(epsilon=3).live(records[:-5000])
    assert rescalings(run).get("row", 0) <= 2
    assert (
        auc_of(run.model, records[-5000:])
        > auc(purchases(120_000)[1][-5000:], records[-5000:]) - 0.01
    )


def test_a_time_that_begins_to_rise_loses_its_trend_and_is_not_rescaled():
    records = purchases(40_000)[0]
    times = [1.6e9 + 60 * (i * 7919 % 25_000 if i < 25_000 else i) for i in range(40_000)]
    timed = [record | {"at": at} for record, at in zip(records, times, strict=True)]
    run = Run(epsilon=3).learn(timed[:25_000])
    assert "at:trend" in run.learner.encoding.terms
    assert "at:trend" not in run.learn(timed[25_000:]).learner.encoding.terms
    assert not rescalings(run)


@pytest.mark.slow
def test_a_change_is_taken_up_across_restarts(settled):
    for seed in range(1, 21):
        settled.learn(purchases(2000, seed, unit=100, device="number")[0]).restart()
    assert shortfall(settled, unit=100, device="number") < 0.025


def lines(records, names):
    return [",".join(str(record.get(name, "")) for name in names).encode() for record in records]


@pytest.mark.parametrize("first_header", [["amount", "device", "y"], ["amount", "y"]])
def test_a_column_that_was_empty_or_absent_is_taken_up(first_header):
    run = Run(CsvDecoder(first_header), first_header, epsilon=3)
    run.learn(lines(purchases(25_000)[0], first_header))
    names = ["amount", "device", "y"]
    run.decoder = CsvDecoder(names)
    run.learner.adopt_header(names)
    run.learn(lines(purchases(25_000, seed=1, device="category")[0], names))
    assert shortfall(run, device="category") < 0.04


def test_a_name_that_few_records_hold_is_never_taken_up(settled):
    records = purchases(20_000, seed=1)[0]
    records = [record | {f"key{i // 3}": 1} for i, record in enumerate(records)]
    assert len(settled.learn(records).learner.encoding.names) == 4


@pytest.mark.parametrize("constant", [0, 900])
def test_a_constant_field_that_later_varies_does_no_harm(constant):
    def with_fee(count, seed):
        fees = np.random.default_rng(seed + 100).normal(constant, 50, count).tolist()
        records = purchases(count, seed)[0]
        return [record | {"fee": fee} for record, fee in zip(records, fees, strict=True)]

    run = Run().learn([record | {"fee": constant} for record in purchases(20_000)[0]])
    test = with_fee(5000, seed=99)
    usual = chances(run.model, [record | {"fee": constant} for record in test])
    assert np.abs(chances(run.model, test) - usual).mean() < 0.03
    assert auc_of(run.learn(with_fee(10_000, seed=1)).model, test) > auc(usual, test) - 0.015


def test_a_number_that_is_nearly_always_zero_still_teaches():
    rng = np.random.default_rng(0)
    x, fee = rng.standard_normal(40_000), 1 * (rng.random(40_000) < 0.004)
    model = Run().learn(labelled({"x": x, "fee": fee}, x - 2 + 4 * fee, rng)).model
    usual, rare = chances(model, [{"x": 0, "fee": 0}, {"x": 0, "fee": 1}])
    assert usual < 0.2 and rare > 0.5


@pytest.mark.slow
def test_workers_do_not_overshoot_when_a_strong_field_comes_to_an_old_model():
    run = stream(Run(delta=1e-6, updates_topic="u"), purchases(100_000)[0])
    test, apply, scores = purchases(2000, seed=99)[0], run.learner.apply, []

    def scored(update):
        apply(update)
        scores.append(auc_of(run.model, test))

    run.learner.apply = scored
    stream(run, purchases(40_000, seed=1, device="category")[0])
    assert "device" in run.learner.encoding.names and min(scores) > 0.7


def turned(angles, seed, offset=0.0):
    """The rule is a direction among two of three numbers, at each record's angle."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.standard_normal((3, len(angles)))
    logits = 2 * (a * np.cos(angles) + b * np.sin(angles)) + offset
    return labelled({"a": a, "b": b, "c": c}, logits, rng)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 3])  # one run in twenty or so has a false alarm
def test_a_new_rule_for_a_rare_label_is_told_of_and_learned(seed, caplog):
    run, test = Run(seed=seed), turned(np.full(20_000, np.pi / 2), 99, offset=-5)
    log = FieldLog(run.learner)

    def follow(records):
        for start in range(0, len(records), 1000):
            run.live(records[start : start + 1000])
            log.note()

    follow(turned(np.zeros(250_000), seed, offset=-5))
    assert auc_of(run.model, test) < 0.6 and DRIFTED not in caplog.messages
    follow(turned(np.full(40_000, np.pi / 2), seed + 10, offset=-5))
    assert auc_of(run.model, test) > 0.85 and DRIFTED in caplog.messages


def batch_sizes(run, records):
    before = len(run.updates)
    return [update.records for update in run.live(records).updates[before:] if update.records]


def test_batches_grow_while_a_live_stream_is_steady_and_shrink_when_it_drifts():
    run = Run(keep=True)
    steady = batch_sizes(run, turned(np.zeros(40_000), seed=0))
    assert steady[0] < 1200 and steady == sorted(steady) and steady[-1] > 10_000
    drifting = batch_sizes(run, turned(np.arange(40_000) / 3000, seed=1))
    assert np.median(drifting) < 4000
