"""Work and memory that must not grow faster than the model, counted in calls and bytes."""

import tracemalloc
from collections import Counter
from contextlib import closing

import numpy as np

from benchmarks.growth import fresh_names, numbers, times, write
from streamdp.privacy import mechanisms, name_counts
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.mechanisms import ClippedSum, Votes
from streamdp.privacy.plan import Plan
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.times import CycleField, TimeField
from streamdp.scoring.encoder import Encoder
from streamdp.sensitive.held import HeldBatch
from streamdp.settings import InputSettings
from streamdp.sources.columns import Wanted
from streamdp.sources.file import FileSource
from streamdp.training import interactions, sizes
from streamdp.training.discovery import intake, kinds, survey
from tests.harness import Run

PLAN = Plan(1.0, 1e-6, finds_names=True)
WHOLE = PLAN.divide({"all": 1.0})["all"]


def learned(job):
    records = list(job.records)
    return Run(header=list(records[0]), epsilon=100).learn(records).learner.state.fit


def test_a_model_is_rebuilt_for_each_batch_and_not_for_each_field(monkeypatch):
    built, build = [], Encoding.__init__
    monkeypatch.setattr(Encoding, "__init__", lambda *a, **k: built.append(build(*a, **k)))
    assert len(learned(numbers(400, 200)).notes.doubts) < 20
    assert len(built) < 100


def test_the_cycles_of_times_keep_within_the_limit_on_weights(monkeypatch):
    for module in kinds, survey, interactions:
        monkeypatch.setattr(module, "MAX_WEIGHTS", 2200)
    encoding = learned(times(400, 150)).encoding
    assert len(encoding.of(TimeField)) == 150 and encoding.size <= 2200
    assert 0 < len(encoding.of(CycleField)) < 3 * 150


def test_a_wide_model_has_no_matrix_of_correlations():
    narrow, wide = (learned(numbers(400, count)).notes for count in (3, 300))
    assert narrow.correlations.shape == (3, 3) and wide.correlations is None


def test_a_stretch_stays_short_where_records_bring_many_fresh_names(monkeypatch):
    monkeypatch.setattr(sizes, "STRETCH", 500)
    monkeypatch.setattr(intake, "STRETCH_BYTES", 1 << 20)
    lengths, end = [], HeldBatch.end_stretch

    def noted(held):
        lengths.append(held.size - held.stretch_start)
        end(held)

    monkeypatch.setattr(HeldBatch, "end_stretch", noted)
    Run().learn(list(fresh_names(3000, 50).records))
    assert sum(lengths) == 3000 and max(lengths[1:]) == 500


def test_wide_records_are_read_and_encoded_many_at_a_time(tmp_path):
    path = write(numbers(128, 3000), tmp_path / "input.csv")
    with closing(FileSource([str(path)], InputSettings(label="y"), Wanted(("y",)))) as source:
        assert len(source.poll(10)[0].payloads) == 128
    assert Encoder(Encoding(NumberField(str(i)) for i in range(3000))).slice_length(1) >= 128


def test_new_terms_copy_one_ring_of_noise_at_a_time():
    tracemalloc.start()
    total = ClippedSum(WHOLE, Entropy(), (10, 1000), bands=64)
    total.go_on(WHOLE, np.arange(-1, 1000))
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.6 * held


def test_packed_votes_are_counted_exactly(monkeypatch):
    random = np.random.default_rng(0)
    ballots = [[f"é\0{i}" for i in random.zipf(1.3, 8)] for _ in range(2000)]
    exact = Counter(name for names in ballots for name in set(names))
    monkeypatch.setattr(name_counts, "LOOSE_BYTES", 20_000)
    monkeypatch.setattr(mechanisms, "NAMES_AT_ONCE", 100)
    noised = []
    votes = Votes(PLAN, WHOLE, Entropy(1), most=8)
    monkeypatch.setattr(votes._noise, "add", lambda counts: noised.extend(counts) or counts)
    votes.add(ballots)
    assert len(votes._counts._runs) > 10
    assert votes.release() == {name: n for name, n in exact.items() if n > votes.threshold} != {}
    assert noised == [exact[name] * mechanisms.ONE for name in sorted(exact)]
    assert votes.release() == {}
