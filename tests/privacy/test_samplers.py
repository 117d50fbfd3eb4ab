import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from streamdp.privacy import samplers
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.noise import Noise
from streamdp.privacy.plan import Share

DISCRETE = [
    (samplers.discrete_gaussian, lambda x: np.exp(-(x**2) / 2)),
    (samplers.discrete_laplace, lambda x: np.exp(-np.abs(x))),
]


def fit(draws, density, scale):
    support = np.arange(-60 * scale, 60 * scale + 1)
    expected = density(support / scale)
    expected *= len(draws) / expected.sum()
    seen = np.bincount(draws - support[0], minlength=len(support))
    common = expected > 10
    pooled = [np.append(counts[common], counts[~common].sum()) for counts in (seen, expected)]
    return stats.chisquare(*pooled).pvalue


@pytest.mark.parametrize("scale", [1, 2, 3, 17])
@pytest.mark.parametrize(("sample", "density"), DISCRETE)
def test_discrete_samplers_follow_their_mass_function(sample, density, scale):
    draws = sample(scale, 400_000, Entropy(scale))
    assert fit(draws, density, scale) > 1e-3
    assert fit(draws, lambda x: density(x * 1.02), scale) < 1e-6


@pytest.mark.parametrize(("sample", "density"), DISCRETE)
def test_exact_arithmetic_decides_as_floats_do(sample, density, monkeypatch):
    by_floats = sample(5, 3000, Entropy(1))
    monkeypatch.setattr(samplers, "FLOAT_MARGIN", 2.0)
    assert np.array_equal(sample(5, 3000, Entropy(1)), by_floats)


def test_a_tie_in_the_first_64_bits_is_settled_by_more():
    # exp(−1)·2^64 = 6786177901268885274.73…
    entropy, one = Entropy(1), Fraction(1)
    wins = [samplers._is_below(6786177901268885274, one, one, entropy) for _ in range(2000)]
    assert np.mean(wins) == pytest.approx(0.73, abs=0.04)


def test_the_envelope_covers_both_densities():
    whole = np.arange(200.0)
    for energy in whole**2 / 2, whole:
        assert np.exp(whole * math.log(2) - energy).max() < samplers.ENVELOPE


def test_a_huge_gaussian_has_the_right_shape_and_uniform_low_bits():
    sigma = 3 * 2**50 + 1
    draws = samplers.discrete_gaussian(sigma, 200_000, Entropy(2))
    assert stats.kstest(draws / sigma, "norm").pvalue > 1e-3
    assert stats.chisquare(np.bincount(draws & 255)).pvalue > 1e-3


@pytest.mark.parametrize("dimension", [1, 2, 9])
def test_spherical_noise_has_a_gamma_length_and_a_uniform_direction(dimension):
    entropy, scale = Entropy(3), 2**33
    draws = np.array([samplers.spherical_laplace(scale, dimension, entropy) for _ in range(8000)])
    lengths = np.linalg.norm(draws / scale, axis=1)
    assert stats.kstest(lengths, stats.gamma(dimension).cdf).pvalue > 1e-3
    cosines = draws.sum(axis=1) / scale / lengths / math.sqrt(dimension)
    if dimension == 1:
        assert stats.binomtest(int((cosines > 0).sum()), len(cosines)).pvalue > 1e-3
    else:
        half = (dimension - 1) / 2
        assert stats.kstest((cosines + 1) / 2, stats.beta(half, half).cdf).pvalue > 1e-3


def test_pooled_noise_is_never_used_twice():
    noise = Noise(Share(1.0, pure=False), Entropy(), l2=2**55)
    draws = np.concatenate([noise.add(np.zeros(700, np.int64)) for _ in range(10)])
    assert len(set(draws)) == len(draws)
