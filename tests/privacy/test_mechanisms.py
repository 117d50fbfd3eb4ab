import copy
import math
import pickle
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from streamdp.limits import MAX_BATCH_SIZE
from streamdp.privacy.clipping import GRID, bounded_sum, clipped_sum
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.matrix import Matrix
from streamdp.privacy.mechanisms import (
    ClippedSum,
    Histograms,
    Tally,
    Votes,
    band_coefficients,
    noisy_sum,
)
from streamdp.privacy.people import Cap, CountsInMemory
from streamdp.privacy.plan import Plan

PLAN = Plan(1, 1e-6, finds_names=True)


def whole(plan):
    return plan.divide({"all": 1})["all"]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(arrays(float, (1, 3)), arrays(float, (1, 4)), st.floats(1e-9, 1e9))
def test_no_term_passes_the_clip(left, right, clip):
    total, _ = clipped_sum(left, Matrix.of(right), clip)
    assert sum(int(value) ** 2 for value in total.ravel()) <= GRID**2


def test_small_terms_are_kept_and_large_ones_are_scaled():
    right = np.array([[0.3, -0.4], [3e200, 4e200], [np.nan, 1], [np.inf, 1]])
    for row, expected in zip(right, [[0.15, -0.2], [1.2, 1.6], [0, 0], [0, 0]], strict=True):
        total, _ = clipped_sum(np.array([[0.5]]), Matrix.of(row[None]), 2.0)
        assert total[0] * 2 / GRID == pytest.approx(expected, abs=1e-4)


def test_a_sum_is_exactly_the_sum_of_its_terms():
    left, right = np.random.default_rng(0).standard_normal((2, 3000, 4))
    alone = sum(
        clipped_sum(left[i : i + 1], Matrix.of(right[i : i + 1]), 1.0)[0] for i in range(3000)
    )
    assert np.array_equal(clipped_sum(left, Matrix.of(right), 1.0)[0], alone)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(arrays(float, 5))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_bounded_sum_is_exactly_the_sum_of_terms_within_the_grid(values):
    terms = [0 if math.isnan(v) else int(Fraction(max(-1, min(1, v))) * GRID) for v in values]
    assert bounded_sum(values) == sum(terms)


def test_a_bounded_sum_of_the_largest_batch_is_not_rounded():
    assert bounded_sum(np.full(MAX_BATCH_SIZE, 1 - 1 / GRID)) == MAX_BATCH_SIZE * (GRID - 1)


def test_each_noisy_sum_has_fresh_noise_for_twice_the_clip():
    entropy, total = Entropy(1), np.full(20_000, 3 * GRID)
    first, second = (noisy_sum(total, whole(PLAN), entropy, 0.5) for _ in range(2))
    assert first.std == pytest.approx(PLAN.noise_multiplier * 2 * 0.5, rel=1e-4)
    assert stats.kstest((first.values - 1.5) / first.std, "norm").pvalue > 1e-3
    assert abs(np.corrcoef(first.values, second.values)[0, 1]) < 0.03


def test_correlated_noise_is_white_at_the_scale_of_the_whole_band():
    total = ClippedSum(whole(PLAN), Entropy(1), (1, 200), bands=16)
    estimates = np.array([total.release(0.5).values[0] for _ in range(300)])
    c = band_coefficients(16)
    released = np.array([np.convolve(column, c)[:300] for column in estimates.T])
    sigma = PLAN.noise_multiplier * 2 * 0.5 * np.linalg.norm(c)
    assert stats.kstest(released.ravel() / sigma, "norm").pvalue > 1e-3
    assert abs(np.mean(released[:, 1:] * released[:, :-1])) < 0.02 * sigma**2


def test_correlated_sums_are_recovered_batch_by_batch():
    total = ClippedSum(whole(Plan(1e15, 1e-6)), Entropy(1), (1, 2), bands=4)
    for row in np.random.default_rng(0).uniform(-0.7, 0.7, (20, 1, 2)):
        total.add(np.ones((1, 1)), Matrix.of(row), 1.0)
        assert total.release(1.0).values == pytest.approx(row, abs=1e-4)


def test_noise_rises_at_once_and_falls_only_when_the_band_has_passed():
    shares = PLAN.divide({"small": 0.2, "large": 0.8})
    total, same = ClippedSum(shares["large"], Entropy(1), (1, 2), bands=4), np.arange(2)
    low = total.release(1.0).std
    total.go_on(shares["small"], same)
    stds = [total.release(1.0).std]
    total.go_on(shares["large"], same)
    stds += [total.release(1.0).std for _ in range(5)]
    assert np.array(stds) / low == pytest.approx([2, 2, 2, 2, 1, 1])


def test_a_segment_goes_on_over_other_columns_but_never_repeats_one():
    share = whole(Plan(1e15, 1e-6))
    total = ClippedSum(share, Entropy(1), (2, 3), bands=4)
    total.add(np.array([[0.6, 0.8]]), Matrix.of(np.array([[0.1, 0.2, 0.3]])), 1.0)
    total.release(1.0)
    total.go_on(share, np.array([2, -1]))
    total.add(np.array([[1.0, 0.0]]), Matrix.of(np.array([[0.5, 0.4]])), 1.0)
    assert total.release(1.0).values.ravel() == pytest.approx([0.5, 0.4, 0, 0], abs=1e-4)
    with pytest.raises(ValueError, match="repeated"):
        total.go_on(share, np.array([0, 0]))


@pytest.mark.parametrize(
    ("plan", "std"), [(PLAN, PLAN.noise_multiplier * math.sqrt(6)), (Plan(1, 0), 6 * math.sqrt(2))]
)
def test_histograms_count_one_bin_a_field_with_the_right_noise(plan, std):
    histograms = Histograms(whole(plan), Entropy(1), fields=3, bins=20_000)
    histograms.add(np.tile([[0, -1, 20_000]], (5000, 1)))
    noisy = histograms.release()
    noisy.values[0, 0] -= 5000
    assert np.abs(noisy.values).max() < 12 * std
    assert noisy.values.std() == pytest.approx(std, rel=0.02)
    assert noisy.std == pytest.approx(std, rel=1e-4)


def test_histograms_refuse_more_bins_from_a_record_than_they_pay_for():
    with pytest.raises(ValueError, match="do not fit"):
        Histograms(whole(PLAN), Entropy(1), fields=1, bins=4).add(np.array([[0, 1]]))


def test_a_tally_bounds_each_value_and_scales_its_noise_by_weight():
    tally = Tally(whole(PLAN), Entropy(1), [3, 4])
    draws = []
    for _ in range(5000):
        tally.add(np.array([[1e308, np.nan], [-5, 0.5]]))
        draws.append(tally.release().values)
    assert np.mean(draws, axis=0) == pytest.approx([1, 0.5], abs=0.4)
    expected = PLAN.noise_multiplier * 5 / np.array([3, 4])
    assert np.std(draws, axis=0) == pytest.approx(expected, rel=0.04)


def test_a_record_adds_to_one_exclusive_column_of_a_tally():
    tally = Tally(whole(Plan(1e15, 0)), Entropy(1), [1, 2, 1, 3], exclusive=[0, 1, 3])
    tally.add(np.array([[1, 1, 1, 1], [1, 0.5, 1, np.nan], [0.25, 0, 1, -1]]))
    assert tally.release().values == pytest.approx([0.25, 0.5, 3, 1], abs=1e-3)


@pytest.mark.parametrize(
    ("plan", "std"),
    [(PLAN, PLAN.noise_multiplier * math.sqrt(14)), (Plan(1, 0), 6 * math.sqrt(2))],
)
def test_a_tally_pays_for_its_two_heaviest_exclusive_columns(plan, std):
    tally = Tally(whole(plan), Entropy(1), [1, 2, 1, 3], exclusive=[0, 1, 3])
    assert tally.std == pytest.approx(std, rel=1e-4)


def test_votes_keep_common_names_and_only_so_many_from_a_record():
    votes = Votes(PLAN, whole(PLAN), Entropy(1), most=2)
    votes.add([["b", "a", "a", "c"]] * 500 + [[f"rare{i}"] for i in range(5000)])
    assert list(votes.release()) == ["a", "b"]
    assert votes.release() == {}


def test_the_vote_threshold_grows_with_the_cap():
    plan = Plan(1, 1e-6, max_per_person=3, finds_names=True)
    sigma = plan.noise_multiplier * math.sqrt(2 * 5)
    expected = 3 + sigma * stats.norm.isf(plan.names_delta / (3 * 5))
    assert expected <= Votes(plan, whole(plan), Entropy(1), 5).threshold < expected + 0.01


def test_a_vote_has_the_same_fraction_of_delta_as_of_rho():
    sigma = PLAN.noise_multiplier * math.sqrt(2 / 0.01)
    expected = 1 + sigma * stats.norm.isf(0.01 * PLAN.names_delta)
    votes = Votes(PLAN, PLAN.divide({"vote": 0.01})["vote"], Entropy(1), 1)
    assert votes.threshold == pytest.approx(expected, abs=0.01)


def test_a_cap_is_shared_by_open_batches_and_stored_only_when_they_close():
    counts = CountsInMemory(b"key")
    cap, first, second = Cap(3, counts), Counter(), Counter()
    assert cap.admit(["a", None, "a", "b"], first).tolist() == [True, False, True, True]
    assert cap.admit(["a", "a"], second).tolist() == [True, False]
    cap.settle(first)
    assert sorted(counts.read([]).values()) == [1, 2]
    assert cap.admit(["a", "b"], Counter()).tolist() == [False, True]


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy, copy.deepcopy])
def test_secrets_cannot_be_copied(duplicate):
    with pytest.raises(TypeError, match="holds secrets"):
        duplicate(ClippedSum(whole(PLAN), Entropy(), (1, 1)))
