"""Percentiles from noisy histograms, for numbers that are oddly spread."""

import numpy as np
import pytest

from streamdp.schema.fit import PERCENTILES
from tests.harness import Run

SPREADS = {
    "narrow and far from zero": lambda rng, n: rng.normal(1e6, 3, n),
    "years": lambda rng, n: rng.integers(1990, 2025, n),
    "negative": lambda rng, n: rng.normal(-73.9, 0.05, n),
    "mostly zero": lambda rng, n: rng.lognormal(8, 1, n) * (rng.random(n) < 0.15),
    "mostly one other value": lambda rng, n: np.where(rng.random(n) < 0.8, 950, rng.random(n) * 30),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n),
    "over many magnitudes": lambda rng, n: rng.lognormal(0, 4, n),
    "a tiny unit": lambda rng, n: rng.normal(5e-7, 1e-7, n),
    "a huge unit": lambda rng, n: rng.normal(4e16, 1e16, n),
    "two humps": lambda rng, n: rng.normal(rng.choice([10, 5000], n), 2),
    "constant": lambda rng, n: np.full(n, 42.5),
    "always zero": lambda rng, n: np.zeros(n),
}
# Their values crowd at a few points, which can only be closed in on.
CROWDED = "years", "mostly zero", "mostly one other value", "two humps", "constant"
# The last has a scale that hangs on a few values in its tail.
WITHOUT_A_SCALE = "constant", "always zero", "over many magnitudes"
LEVELS = np.array(PERCENTILES) / 100


@pytest.fixture(scope="module", params=["a file", "a live stream"])
def surveyed(request):
    rng = np.random.default_rng(0)
    columns = {name: draw(rng, 20_000) for name, draw in SPREADS.items()}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    records = [dict(zip(columns, row, strict=True), y=i % 2) for i, row in enumerate(rows)]
    run = Run(delta=1e-6, features=dict.fromkeys(SPREADS, "number"))
    (run.feed if request.param == "a file" else run.live)(records).flush()
    return columns, run.learner.state.fit


@pytest.mark.parametrize("name", SPREADS)
def test_each_percentile_has_about_its_share_of_the_values_below_it(surveyed, name):
    values, found = np.sort(surveyed[0][name]), surveyed[1].percentiles[name]
    assert (np.diff(found) >= 0).all()
    span = np.ptp(np.quantile(values, [0.1, 0.9])) or abs(values[0])
    slack = 0.05 * span * (name in CROWDED)
    least = values.searchsorted(found - slack, "left") / len(values)
    most = values.searchsorted(found + slack, "right") / len(values)
    assert np.maximum(least - LEVELS, LEVELS - most).max() < 0.12


@pytest.mark.parametrize("name", [name for name in SPREADS if name not in WITHOUT_A_SCALE])
def test_the_scale_is_near_the_one_that_exact_percentiles_give(surveyed, name):
    values, (field, *_) = surveyed[0][name], surveyed[1].encoding.named[name]
    exact = field.fitted(np.quantile(values, (np.arange(256) + 0.5) / 256))
    assert 1 / 4 < field.scale / exact.scale < 4
    assert abs(field.centre - exact.centre) < exact.scale
