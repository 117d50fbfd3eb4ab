"""The private figures: what they cost, and how near they come."""

from itertools import combinations
from unittest import mock

import numpy as np
import pytest

from streamdp.errors import StreamdpError
from streamdp.evaluation.exact import exact_figures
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
