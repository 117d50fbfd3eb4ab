"""The worst-case pairs can fail: each of these faults makes one overspend."""

from collections import deque

import numpy as np
import pytest

from streamdp.privacy.mechanisms import ONE, ClippedSum, Votes
from streamdp.privacy.noise import Noise
from streamdp.privacy.people import Cap
from streamdp.privacy.plan import Plan
from tests.privacy.costs import LONE_NAMES, Overspend
from tests.privacy.pairs import SCENES, lone, opposite, surprising

GAUSSIAN = SCENES["gaussian"]


@pytest.fixture(autouse=True)
def own_stages(monkeypatch):
    """A fault can change how long the stages are, which other tests must not inherit."""
    monkeypatch.setattr("tests.privacy.pairs._STAGES", {})


@pytest.mark.parametrize(
    ("scene", "statistic", "kind"),
    [
        ("gaussian", "gradient", "final"),
        ("gaussian", "names", "names"),
        ("gaussian", "unknown", "unknown"),
        ("gaussian", "quality", "survey"),
        ("pure", "mean", "survey"),
        ("pure", "histograms", "survey"),
    ],
)
def test_a_sensitivity_that_is_a_tenth_too_low(scene, statistic, kind, monkeypatch):
    init = Noise.__init__

    def too_little(noise, share, entropy, l2, l1=None):
        factor = 0.9 if getattr(share, "statistic", None) == statistic else 1
        init(noise, share, entropy, l2 * factor, l1 and l1 * factor)

    monkeypatch.setattr(Noise, "__init__", too_little)
    with pytest.raises(Overspend, match=statistic):
        (surprising if statistic == "quality" else opposite)(SCENES[scene], kind)


def test_a_batch_that_is_added_twice(monkeypatch):
    add = ClippedSum.add
    monkeypatch.setattr(ClippedSum, "add", lambda *args: add(*args) | add(*args))
    with pytest.raises(Overspend, match="gradient"):
        opposite(GAUSSIAN, "final")


def test_a_band_that_forgets_the_noise_that_it_owes(monkeypatch):
    monkeypatch.setattr("streamdp.privacy.mechanisms.deque", lambda maxlen: deque(maxlen=1))
    with pytest.raises(Overspend, match="gradient"):
        opposite(GAUSSIAN, "survey")


def test_a_threshold_that_is_one_record_too_low(monkeypatch):
    init = Votes.__init__

    def lowered(votes, *args):
        init(votes, *args)
        votes._threshold -= ONE

    monkeypatch.setattr(Votes, "__init__", lowered)
    with pytest.raises(Overspend, match=LONE_NAMES):
        lone(GAUSSIAN, "names")


def test_a_cap_that_admits_everyone(monkeypatch):
    monkeypatch.setattr(Cap, "admit", lambda cap, keys, charges: np.ones(len(keys), np.bool_))
    with pytest.raises(Overspend, match="names"):
        opposite(SCENES["person"], "shapes")


def test_a_topic_that_gets_the_stated_budget(monkeypatch):
    monkeypatch.setattr(Plan, "for_topic", lambda plan, topic: plan)
    with pytest.raises(Overspend, match="names"):
        opposite(SCENES["topic"], "shapes")
