"""The update, against a plain version of the formula and against scikit-learn."""

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import LogisticRegression

from streamdp.privacy.noise import Noise
from tests.harness import Run, raw

PLAIN = {"delta": 0, "clip": 1, "quality_share": 0, "momentum": 0, "bands": 1, "intercept": False}


@pytest.fixture
def noiseless(monkeypatch):
    monkeypatch.setattr(Noise, "add", lambda noise, exact: exact)


def unit_rows(load):
    x, y = load(return_X_y=True)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    order = np.random.default_rng(0).permutation(len(y))
    return (x / np.linalg.norm(x, axis=1, keepdims=True))[order], y[order]


def as_records(x, y):
    names = raw(x.shape[1])
    return [
        dict(zip(names, row, strict=True), y=int(c)) for row, c in zip(x.tolist(), y, strict=True)
    ]


def formula(x, y, batch_size, rate, l2, radius):
    w, history = np.zeros(x.shape[1]), []
    for t, start in enumerate(range(0, len(y), batch_size), 1):
        rows, signs = x[start : start + batch_size], 2 * y[start : start + batch_size] - 1
        gradient = -(signs / (1 + np.exp(signs * (rows @ w)))) @ rows
        w = w - rate(t) * (l2 * w + gradient / batch_size)
        w *= min(1, radius / np.linalg.norm(w))
        history.append(w)
    return history


@pytest.mark.parametrize("batch_size", [1, 7, 569])
@pytest.mark.parametrize("averaging", ["none", "polyak"])
@pytest.mark.parametrize(
    ("schedule", "rate"),
    [("1/t", lambda t: 3 / t), ("1/sqrt(t)", lambda t: 3 / t**0.5), ("constant", lambda t: 3)],
)
def test_the_update_is_the_formula(noiseless, batch_size, averaging, schedule, rate):
    x, y = unit_rows(load_breast_cancer)
    learning = {"schedule": schedule, "averaging": averaging, "l2": 0.01, "radius": 2.5}
    run = Run(features=raw(30), batch_size=batch_size, step_size=3, **learning, **PLAIN)
    run.feed(as_records(x, y)).flush()
    history = formula(x, y, batch_size, rate, l2=0.01, radius=2.5)
    expected = np.mean(history, axis=0) if averaging == "polyak" else history[-1]
    assert run.learner.weights[0] == pytest.approx(expected, abs=3e-4)
    assert run.learner.document().terms == list(raw(30))


@pytest.mark.parametrize(
    ("load", "classes"), [(load_breast_cancer, [0, 1]), (load_wine, [0, 1, 2])]
)
def test_it_approaches_scikit_learns_optimum(noiseless, load, classes):
    x, y = unit_rows(load)
    best = LogisticRegression(C=1 / (0.01 * len(y)), fit_intercept=False, tol=1e-10).fit(x, y).coef_
    options = PLAIN | {"clip": 2, "batch_size": 20, "step_size": 1, "l2": 0.01}
    run = Run(features=raw(x.shape[1]), classes=classes, **options).feed(as_records(x, y) * 80)
    assert np.linalg.norm(run.learner.weights - best) < 0.01 * np.linalg.norm(best)


def test_the_noise_in_the_weights_has_the_papers_density():
    run = Run(keep=True, epsilon=0.5, features=raw(4), batch_size=1, step_size=1, **PLAIN)
    run.feed([{"y": 1}] * 2000)
    lengths = [np.linalg.norm(update.gradient.values) for update in run.updates]
    assert stats.kstest(lengths, stats.gamma(4, scale=2 / 0.5).cdf).pvalue > 1e-3
    total = sum(update.gradient.values for update in run.updates)
    assert run.learner.state.iterate.weights == pytest.approx(-total)
