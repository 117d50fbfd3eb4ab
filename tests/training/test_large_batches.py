"""A large batch saves work only where its records are plainly more than the noise needs."""

from operator import itemgetter

import numpy as np
import pytest
from scipy import special

from streamdp.sensitive.design import HeldDesign
from streamdp.training import fitting
from tests.harness import Run
from tests.synthetic import auc_of, chances, crossed, fading, labelled, words

COUNT = 90_000


@pytest.fixture
def stepped(monkeypatch):
    """The number of records in each step."""
    sizes, gradient = [], HeldDesign.gradient

    def noted(design, *args):
        sizes.append(design._slots.size)
        return gradient(design, *args)

    monkeypatch.setattr(HeldDesign, "gradient", noted)
    return sizes


@pytest.mark.parametrize(
    ("positives", "settings", "is_ample"),
    [
        (0.5, {"epsilon": 2}, True),
        (0.01, {"epsilon": 2}, False),
        (0.5, {"epsilon": 0.1}, False),
        (0.5, {"epsilon": 2, "steps": 5}, False),
    ],
)
def test_steps_take_groups_only_if_noise_is_negligible(positives, settings, is_ample, stepped):
    Run(**settings).learn(fading(COUNT, 3, positives)[0])
    assert sum(stepped) <= 4 * COUNT if is_ample else set(stepped) == {COUNT}


def sales(count, seed):
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).standard_normal(40)
    x, shop = rng.standard_normal(count), rng.integers(len(effects), size=count)
    logits = 1.5 * x + effects[shop]
    return labelled({"x": x, "shop": words("s", shop)}, logits, rng), special.expit(logits)


@pytest.mark.parametrize("order", [None, "shop", "y"])
def test_groups_learn_as_well_as_the_whole_batch_in_any_order(order, stepped, monkeypatch):
    records, (test, truth) = sales(COUNT, 1)[0], sales(5000, 2)
    records = sorted(records, key=itemgetter(order)) if order else records

    def log_loss():
        said = chances(Run(epsilon=30).learn(records).model, test)
        return -np.mean(truth * np.log(said) + (1 - truth) * np.log(1 - said))

    in_groups = log_loss()
    assert max(stepped) < COUNT / 7
    monkeypatch.setattr(fitting, "GROUPS", (1,))
    assert in_groups < log_loss() + 0.001


def test_less_noise_does_not_hide_weak_pairs():
    records, test = crossed(COUNT, strength=0.4), crossed(5000, seed=1, strength=0.4)
    usual, generous = (auc_of(Run(epsilon=each).learn(records).model, test) for each in (1, 20))
    assert generous > usual - 0.002


def test_a_sample_gives_the_rate_and_the_auc(monkeypatch):
    monkeypatch.setattr(fitting, "MEASURED", 2000)
    records = fading(COUNT, 3, 0.4)[0]
    run = Run().learn(sorted(records, key=itemgetter("x0")))
    quality, said = run.learner.document().quality, chances(run.model, records[:20_000])
    assert quality.scored_records < COUNT / 2
    assert said.mean() == pytest.approx(0.4, abs=0.01)
    assert quality.auc.value == pytest.approx(auc_of(run.model, records[:20_000]), abs=0.015)
