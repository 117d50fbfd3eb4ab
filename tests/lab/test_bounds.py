import math

import numpy as np
import pytest
from scipy import special, stats

from streamdp.lab.bounds import least_accuracy, least_epsilon


@pytest.mark.parametrize(("right", "guesses"), [(1, 10), (10, 10), (1900, 2700), (46_000, 86_400)])
def test_least_accuracy_is_clopper_pearson(right, guesses):
    chance_of_so_many = stats.binom.sf(right - 1, guesses, least_accuracy(right, guesses, 1e-7))
    assert chance_of_so_many == pytest.approx(1e-7, rel=1e-6)


def test_guesses_no_better_than_chance_prove_nothing():
    assert least_epsilon(least_accuracy(0, 10, 1e-7), 0) == 0
    assert least_epsilon(0.5, 1e-8) == 0


def test_randomised_response_gives_its_own_epsilon():
    assert least_epsilon(math.e / (1 + math.e), 0) == pytest.approx(1)


@pytest.mark.parametrize(("separation", "delta"), [(0.2, 1e-8), (1.0, 1e-6), (3.0, 1e-3)])
def test_gaussian_epsilon_meets_the_definition_with_nothing_to_spare(separation, delta):
    epsilon = least_epsilon(special.ndtr(separation / 2), delta)
    outputs, step = np.linspace(-20, 20, 400_001, retstep=True)
    excess = stats.norm.pdf(outputs, separation) - math.exp(epsilon) * stats.norm.pdf(outputs)
    assert excess.clip(0).sum() * step == pytest.approx(delta, rel=1e-3)
