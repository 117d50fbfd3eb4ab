"""The private figures: what they cost, and how near they come."""

from itertools import combinations
from unittest import mock

import numpy as np
import pytest

from streamdp.errors import StreamdpError
from streamdp.evaluation.exact import exact_figures
from streamdp.evaluation.figures import evaluation_of
from streamdp.evaluation.noisy import noisy_figures, release
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.noise import Noise
from streamdp.privacy.plan import Plan
from tests.evaluation.samples import coverage, many_classes, outcomes_of, resamples, two_classes


def sums_behind(outcomes, plan):
    """Each exact sum that meets noise, in units of that noise's scale."""
    sums = []

    def add(noise, exact):
        assert noise.shape == "laplace" and exact.dtype == np.int64
        sums.append(exact.ravel() / noise.scale)
        return exact.copy()

    with mock.patch.object(Noise, "add", add):
        released = release(outcomes, plan, Entropy())
    return np.concatenate(sums), (released.slots, released.largest_loss)


@pytest.mark.parametrize("cap", [None, 3])
@pytest.mark.parametrize("classes", [2, 4])
def test_the_worst_neighbours_cost_epsilon_and_no_more(classes, cap):
    plan, (chances, labels) = Plan(0.7, 0, cap), many_classes(200, classes)
    odd = [np.full(classes, value) for value in (1 / classes, np.nan, np.inf, -5, 1e300)]
    versions = []
    for said in [*np.eye(classes), *odd]:
        for label in range(-1, classes):
            chances[: plan.cap], labels[: plan.cap] = said, label
            versions.append(sums_behind(outcomes_of(chances, labels), plan))
    assert len({public for _, public in versions}) == 1
    costs = [np.abs(one - other).sum() for (one, _), (other, _) in combinations(versions, 2)]
    assert 0.699 < max(costs) <= 0.7


def test_every_released_sum_has_the_noise_that_it_states():
    outcomes, plan = outcomes_of(*two_classes(100)), Plan(1, 0)
    releases = [release(outcomes, plan, Entropy(seed)) for seed in range(600)]
    for name, weights in ("hits", 1), ("answers", 1), ("losses", np.array([100, 20])):
        spread = np.std([getattr(each, name).values for each in releases], axis=0)
        assert spread * weights == pytest.approx(getattr(releases[0], name).std, rel=0.2)


@pytest.mark.parametrize(
    ("sample", "count", "epsilon", "auc_error"),
    [
        (two_classes(100_000), 1400, 1, 0.02),
        (two_classes(100_000), 16_000, 1, 0.003),
        (two_classes(100_000), 1400, 1e6, 0.007),
        (two_classes(100_000, level=-5), 16_000, 1, 0.02),
        (two_classes(100_000, level=0, spread=15), 1400, 1, 0.01),
        (two_classes(100_000, boldness=-1), 1400, 1, 0.02),
        (two_classes(100_000, level=-3, boldness=0.05), 6000, 1, 0.2),  # in two bins
        (many_classes(100_000, 26), 4000, 1, None),
    ],
)
def test_the_intervals_allow_for_the_noise_and_the_bins(sample, count, epsilon, auc_error):
    truth, noisy, errors = exact_figures(outcomes_of(*sample)), [], []
    for seed, outcomes in enumerate(resamples(*sample, count, 100)):
        noisy.append(noisy_figures(release(outcomes, Plan(epsilon, 0), Entropy(seed))))
        if auc_error:
            errors.append(noisy[-1].auc.value - exact_figures(outcomes).auc.value)
    for name in ("auc", "log_loss", "accuracy")[not auc_error :]:
        assert coverage(noisy, truth, name) >= 0.9, name
    assert not auc_error or np.sqrt(np.mean(np.square(errors))) < auc_error


def evaluations(chances, labels, runs=60):
    """At ε = 1."""
    outcomes, plan = outcomes_of(chances, labels), Plan(1, 0)
    model = mock.Mock(id="m", step=1, classes=tuple(map(str, range(chances.shape[1]))))
    noisy = (noisy_figures(release(outcomes, plan, Entropy(seed))) for seed in range(runs))
    return [evaluation_of(each, model, "y", len(labels), None, plan) for each in noisy]


@pytest.mark.parametrize(("classes", "count"), [(2, 1400), (100, 5000), (256, 20_000)])
def test_noise_in_rare_classes_does_not_let_a_constant_beat_itself(classes, count):
    shares = np.arange(1.0, classes + 1) ** -3
    shares /= shares.sum()
    labels = np.random.default_rng(0).choice(classes, count, p=shares)
    found = evaluations(np.tile(shares, (count, 1)), labels)
    assert np.mean([each.beats_constant for each in found]) < 0.1
    assert np.mean([each.constant_accuracy for each in found]) == pytest.approx(shares[0], abs=0.02)


@pytest.mark.parametrize(("classes", "wrong"), [(2, 200), (5, 300)])
def test_the_cap_on_losses_does_not_pass_a_model_that_is_sure_and_wrong(classes, wrong):
    labels = np.arange(6000) % classes
    chances = np.eye(classes)[(labels + (np.arange(6000) < wrong)) % classes]
    truth = exact_figures(outcomes_of(chances, labels)).log_loss.value
    assert truth > np.log(classes)
    for each in evaluations(chances, labels, 20):
        assert each.log_loss < each.constant_log_loss and not each.beats_constant
        assert truth < each.intervals["log_loss"][1] < 2 * truth
        assert each.sure_and_wrong == pytest.approx(wrong, abs=100)
        assert "very sure and wrong" in each.verdict


@pytest.mark.parametrize("sample", [two_classes(6000), many_classes(6000)])
def test_a_calibrated_model_passes_and_its_verdict_tells_of_the_cap(sample):
    passed = [each for each in evaluations(*sample) if not each.sure_and_wrong]
    assert len(passed) > 55 and all(each.beats_constant for each in passed)
    assert "if no record's loss counts above 8.7" in passed[0].verdict


def test_an_error_bar_allows_for_the_mistakes_that_noise_can_hide():
    chances, labels = two_classes(16_000, spread=4)
    labels[np.flatnonzero(chances[:, 1] > 0.9999)[::10]] = 0  # 7 of 69
    truth = exact_figures(outcomes_of(chances, labels)).thresholds[-1].precision.value
    for each in evaluations(chances, labels, 10):
        for rate in each.thresholds[-1].precision, each.calibration[-1].observed:
            assert abs(rate.value - truth) < 3 * rate.std < 0.3


def test_only_the_noisy_count_decides_whether_there_are_figures():
    chances, labels = two_classes(400)
    labels[141:] = -1  # the bar at this epsilon
    refused = 0
    for seed in range(40):
        try:
            noisy_figures(release(outcomes_of(chances, labels), Plan(1, 0), Entropy(seed)))
        except StreamdpError:
            refused += 1
    assert 10 < refused < 30
