"""The sample of used records: what it must notice, and what it must not."""

import numpy as np
import pytest

from streamdp.sources import runs
from streamdp.sources.runs import Finder, Sample, Sampler, StoredRuns, digests_of

KEY = StoredRuns(key=b"a seed 1")


def digests(values):
    return digests_of(str(value).encode() for value in values)


def sample_of(*inputs, chunk=1000, stored=KEY):
    for records in inputs:
        sampler = Sampler(Sample(stored))
        for start in range(0, len(records), chunk):
            sampler.add(records[start : start + chunk])
            sampler.note_used(min(len(records), start + chunk))
        stored, _ = sampler.stored()
    return stored


def is_found(stored, records, chunk=777):
    finder = Finder(Sample(stored))
    for start in range(0, len(records), chunk):
        if finder.find(part := records[start : start + chunk]):
            return True
        finder.go_past(part)
    return False


def draws(seed, chances, count=30_000):
    return digests(np.random.default_rng(seed).choice(len(chances), count, p=chances))


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("chunk", [1, 5000])
def test_either_end_and_any_long_stretch_is_found_among_new_records(direction, chunk):
    used, new = digests(range(5000)), digests(range(-300, 0))
    stored = sample_of(used, chunk=chunk)
    for part in used[:24], used[-224:], *(used[at : at + 224] for at in range(1000, 1128, 9)):
        assert is_found(stored, np.concatenate([new, part[::direction], new]), chunk)
    assert not is_found(stored, new)


@pytest.mark.parametrize("chances", [[0.5, 0.5], [0.95, 0.05], [0.25] * 4, [1 / 30] * 30])
def test_with_few_distinct_records_a_repeat_is_found_and_a_new_draw_is_not(chances):
    stored = sample_of(used := draws(0, chances))
    assert is_found(stored, used) and is_found(stored, used[:5000:-1])
    assert not any(is_found(stored, draws(seed, chances)) for seed in range(1, 6))


@pytest.mark.parametrize("period", [1, 2, 7, 23, 24, 42, 100, 1000])
def test_records_that_come_in_a_cycle_are_never_taken_for_a_repeat(period):
    records = digests(np.arange(24_000) % period)
    assert not is_found(sample_of(records[:12_000], chunk=5000), records[12_000:])


@pytest.mark.parametrize("distinct", [2, 10, 100, 3000])
def test_nor_are_sorted_ones(distinct):
    one, other = (
        digests(np.sort(np.random.default_rng(seed).integers(distinct, size=12_000)))
        for seed in (0, 1)
    )
    assert not is_found(sample_of(one), other)


def test_records_that_were_only_read_are_not_remembered():
    sampler, records = Sampler(Sample(KEY)), digests(range(5000))
    sampler.add(records)
    sampler.note_used(3000)
    stored, _ = sampler.stored()
    assert is_found(stored, records[2776:]) and not is_found(stored, records[2999:])


def test_the_sample_is_bounded_and_still_finds_old_records_and_small_inputs(monkeypatch):
    monkeypatch.setattr(runs, "MOST_RUNS", 64)
    monkeypatch.setattr(runs, "MOST_ENDS", 16)
    rng = np.random.default_rng(0)
    small, large = (rng.integers(2**32, size=size, dtype=np.uint64) for size in (30, 2_000_000))
    stored = sample_of(small, large, chunk=50_000)
    assert len(Sample(stored).runs) <= 81
    assert is_found(stored, small)
    assert all(is_found(stored, part, 50_000) for part in np.split(large, 20))


def test_many_small_inputs_thin_it_no_more_than_one_large_one(monkeypatch):
    monkeypatch.setattr(runs, "MOST_RUNS", 64)
    monkeypatch.setattr(runs, "MOST_ENDS", 16)
    records = np.random.default_rng(0).integers(2**32, size=100_000, dtype=np.uint64)
    stored = sample_of(*np.split(records, 500))
    assert all(is_found(stored, part, 50_000) for part in np.split(records, 16))


def test_an_input_that_grows_by_a_few_records_at_a_time_keeps_it_bounded(monkeypatch):
    monkeypatch.setattr(runs, "MOST_RUNS", 64)
    monkeypatch.setattr(runs, "MOST_ENDS", 16)
    records, stored, sampled = digests(range(9000)), KEY, 0
    for used in range(30, len(records), 30):
        sampler = Sampler(Sample(stored), sampled)
        sampler.add(records[:used])
        sampler.note_used(used)
        stored, sampled = sampler.stored()
    assert len(stored.table) <= 81 * runs._ROW.itemsize and is_found(stored, records[:1000])
