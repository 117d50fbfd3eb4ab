"""What each setting of learning does to a batch that gets many steps."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from streamdp.sensitive.design import HeldDesign
from tests.harness import Run, raw
from tests.synthetic import auc_of, chances, fading, labelled

TABLE, TEST = fading(10_000, 4, 0.25)[0], fading(5000, 4, 0.25, seed=1)[0]


def learned(records=TABLE, **settings):
    run = Run(**{"epsilon": 4} | settings)
    assert not run.spec.plain
    return run.learn(records)


def norm(run):
    return np.linalg.norm(run.learner.weights)


@pytest.mark.parametrize("l2", [0.01, 0.1, 0.45])
def test_l2_gives_the_penalised_optimum_of_raw_features(l2):
    rng = np.random.default_rng(0)
    rows = rng.uniform(-0.5, 0.5, (20_000, 3))
    records = labelled(dict(zip(raw(3), rows.T, strict=True)), rows @ [6, -3, 0], rng)
    exact = LogisticRegression(C=1 / (l2 * len(rows)), fit_intercept=False)
    (best,) = exact.fit(rows, [record["y"] for record in records]).coef_
    (weights,) = learned(records, features=raw(3), intercept=False, l2=l2).learner.weights
    assert np.linalg.norm(weights - best) < 0.35 * np.linalg.norm(best)


def test_a_strong_penalty_shrinks_discovered_fields_and_keeps_their_order():
    run = learned(l2=0.45)
    assert chances(run.model, TEST).std() < chances(learned().model, TEST).std() / 2
    assert auc_of(run.model, TEST) > 0.75


def test_the_weights_stay_within_the_radius():
    run = learned(radius=1.0)
    assert norm(learned()) > 2 and norm(run) == pytest.approx(1)
    assert norm(run.learn(TEST)) < 1 + 1e-9 and auc_of(run.model, TEST) > 0.8


def test_the_published_quality_is_that_of_the_weights_within_the_radius():
    run = learned(radius=1e-6, epsilon=8)
    assert run.learner.document().quality.estimates["log_loss"].value == pytest.approx(
        np.log(2), abs=0.03
    )


@pytest.mark.parametrize("epsilon", [1, 1e9])
@pytest.mark.parametrize("count", [1, 2, 50])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_few_records_give_finite_weights_at_any_budget(epsilon, count, intercept):
    run = learned(TEST[:count], epsilon=epsilon, intercept=intercept)
    assert run.learner.state.records == count and np.isfinite(run.learner.weights).all()


@pytest.mark.parametrize("way", [{"delta": 0}, {"momentum": 0}])
def test_plain_steps_begin_at_the_base_rate(way):
    records = fading(8000, 3, 0.04)[0]
    runs = (Run(header=list(records[0]), seed=seed, **way).learn(records) for seed in range(1, 8))
    assert 0.02 < np.median([chances(run.model, records[:1000]).mean() for run in runs]) < 0.07


def test_a_model_may_have_no_intercept():
    run = learned(intercept=False)
    assert "(intercept)" in learned().learner.encoding.terms
    assert "(intercept)" not in run.learner.encoding.terms and auc_of(run.model, TEST) > 0.8


@pytest.fixture
def gradients(monkeypatch):
    """Each noisy gradient that is asked for."""
    seen, gradient = [], HeldDesign.gradient

    def noted(*args):
        answer = gradient(*args)
        seen.append(answer[0])
        return answer

    monkeypatch.setattr(HeldDesign, "gradient", noted)
    return seen


@pytest.mark.parametrize("steps", [1, 3, 8, 100])
def test_a_batch_gets_the_steps_that_are_set(steps, gradients):
    run = learned(steps=steps)
    assert len(gradients) == steps and auc_of(run.model, TEST) > 0.7


def test_clip_bounds_each_gradient_and_scales_the_noise(gradients):
    learned(steps=3)
    run = learned(steps=3, clip=0.01)
    usual, clipped = gradients[0], gradients[3]
    assert clipped.std == pytest.approx(usual.std / 100, rel=0.05)
    assert np.linalg.norm(clipped.values) < 0.01 * len(TABLE) < np.linalg.norm(usual.values)
    assert auc_of(run.model, TEST) > 0.7


@pytest.mark.parametrize("clip", [0.3, 3])
def test_another_clip_still_learns(clip):
    assert auc_of(learned(clip=clip).model, TEST) > auc_of(learned().model, TEST) - 0.02
