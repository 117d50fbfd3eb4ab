"""Quantiles from noisy histograms."""

import numpy as np

from streamdp.training.sketch import Sketch

NOISE = 0.127, 0.127, 0.063, 0.032, 0.022, 0.010, 0.009  # of the surveys of ten fields, at ε = 1


def test_mass_that_early_noise_made_up_does_not_last():
    chance = np.random.default_rng(0)
    values = np.sort(chance.normal(100, 70, 20_000))
    for _ in range(1000):
        sketch = Sketch.blank()
        for std in NOISE:
            shares = np.diff(values.searchsorted(sketch.edges)) / len(values)
            sketch = sketch.refined(chance.normal(shares, std), 0, std)
        low, high = np.quantile(sketch.quantiles(), [0.05, 0.95])
        assert -400 < low < 100 < high < 600
