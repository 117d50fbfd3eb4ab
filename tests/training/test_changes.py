"""Fields that appear, or change their unit, long after discovery."""

import pytest

from streamdp.formats.delimited import CsvDecoder
from streamdp.training import quality
from tests.harness import Run
from tests.synthetic import auc, auc_of, purchases

CHANGES = {
    "a number appears": ({}, {"device": "number"}),
    "a category appears": ({}, {"device": "category"}),
    "euros become cents": ({}, {"unit": 100}),
    "cents become euros": ({"unit": 100}, {}),
}
WAYS = {
    "one process": {},
    "workers": {"updates_topic": "u"},
    "a step set by hand": {"step_size": 2.0},
}


def learn(run, records):
    return run.share_out(records, 3) if run.spec.settings.kafka.updates_topic else run.feed(records)


def shortfall(run, **shape):
    test, logits = purchases(10_000, seed=99, **shape)
    return auc(logits, test) - auc_of(run.model, test)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_taken_up(change, way):
    before, after = CHANGES[change]
    run = learn(Run(delta=1e-6, **WAYS[way]), purchases(60_000, **before)[0])
    assert shortfall(run, **after) > 0.1
    assert shortfall(learn(run, purchases(100_000, seed=1, **after)[0]), **after) < 0.015


@pytest.fixture
def settled():
    return Run(epsilon=3).feed(purchases(25_000)[0])


def test_a_new_unit_costs_no_weight(settled):
    def weights():
        return dict(zip(settled.learner.encoding.terms, settled.learner.weights[0], strict=True))

    before = weights()
    settled.feed(purchases(20_000, seed=1, unit=100)[0])
    assert settled.learner.state.discovery.statistics.rescalings == {"amount": 1}
    for term in "age:trend", "amount:trend":
        assert weights()[term] == pytest.approx(before[term], rel=0.3)


def test_a_steady_stream_reopens_nothing(settled):
    fields = settled.learner.encoding.fields
    assert settled.feed(purchases(60_000, seed=1)[0]).learner.encoding.fields == fields


def test_a_unit_may_change_back_soon(settled):
    settled.feed(purchases(10_000, seed=1, unit=100)[0]).feed(purchases(20_000, seed=2)[0])
    assert shortfall(settled) < 0.015


@pytest.mark.slow
def test_a_counter_is_rescaled_ever_more_rarely():
    records = [record | {"row": 5e6 + i} for i, record in enumerate(purchases(250_000)[0])]
    run = Run(epsilon=3).feed(records)
    assert run.learner.state.discovery.watch.alarmed["row"] <= 4 and shortfall(run) < 0.01


def test_a_time_that_begins_to_rise_loses_its_trend_and_is_not_rescaled():
    records = purchases(40_000)[0]
    times = [1.6e9 + i * 7919 % 25_000 * 60 if i < 25_000 else 1.7e9 + i for i in range(40_000)]
    stream = [record | {"at": at} for record, at in zip(records, times, strict=True)]
    run = Run(epsilon=3).feed(stream[:25_000])
    assert "at:trend" in run.learner.encoding.terms
    assert "at:trend" not in run.feed(stream[25_000:]).learner.encoding.terms
    assert not run.learner.state.discovery.statistics.rescalings


@pytest.mark.slow
def test_a_change_is_taken_up_across_restarts(settled):
    for seed in range(1, 21):
        settled.feed(purchases(2000, seed, unit=100, device="number")[0]).flush().restart()
    assert shortfall(settled, unit=100, device="number") < 0.025


def lines(records, names):
    return [",".join(str(record.get(name, "")) for name in names).encode() for record in records]


@pytest.mark.parametrize("first_header", [["amount", "device", "y"], ["amount", "y"]])
def test_a_column_that_was_empty_or_absent_is_taken_up(first_header):
    run = Run(CsvDecoder(first_header), first_header, epsilon=3)
    run.feed(lines(purchases(25_000)[0], first_header))
    names = ["amount", "device", "y"]
    run.decoder = CsvDecoder(names)
    run.learner.adopt_header(names)
    run.feed(lines(purchases(25_000, seed=1, device="category")[0], names))
    assert shortfall(run, device="category") < 0.025


def test_a_name_that_few_records_hold_is_never_taken_up(settled):
    records = purchases(40_000, seed=1)[0]
    records = [record | {f"key{i // 3}": 1} for i, record in enumerate(records)]
    assert len(settled.feed(records).learner.encoding.names) == 4


@pytest.mark.slow
def test_workers_do_not_overshoot_when_an_old_model_quickens_its_pace(monkeypatch):
    run = learn(Run(delta=1e-6, updates_topic="u"), purchases(300_000)[0])
    test, apply, scores = purchases(2000, seed=99)[0], run.learner.apply, []
    monkeypatch.setattr(quality, "accuracy_fell", lambda *_: not scores)

    def scored(update):
        apply(update)
        scores.append(auc_of(run.model, test))

    run.learner.apply = scored
    learn(run, purchases(25_000, seed=1, device="category")[0])
    assert run.learner.state.discovery.pace.age < 30_000 and min(scores) > 0.6
