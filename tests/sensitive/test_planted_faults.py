"""The worst-case pairs can fail: each of these faults makes one overspend."""

import math
from collections import deque
from dataclasses import replace

import numpy as np
import pytest

from streamdp.privacy.mechanisms import ONE, ClippedSum, Votes
from streamdp.privacy.noise import Noise
from streamdp.privacy.people import Cap
from streamdp.privacy.plan import Plan
from streamdp.schema.budget import watch_shares
from streamdp.sensitive.feedback import FeedbackAccumulator
from streamdp.sensitive.scores import ScoreAccumulator
from tests.sensitive.costs import LONE_NAMES, Overspend
from tests.sensitive.pairs import (
    SCENES,
    at_the_end,
    lone,
    opposite,
    orthogonal,
    rejected,
    relabelled,
    surprising,
)

GAUSSIAN = SCENES["gaussian"]
WORST_PAIRS = {
    "quality": surprising,
    "feedback": rejected,
    "correlations": orthogonal,
    "pairs": relabelled,
    "scores": relabelled,
}


@pytest.fixture(autouse=True)
def own_stages(monkeypatch):
    """A fault can change how long the stages are, which other tests must not inherit."""
    monkeypatch.setattr("tests.sensitive.pairs._STAGES", {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scene", "statistic", "kind"),
    [
        ("gaussian", "gradient", "final"),
        ("gaussian", "gradient", "settled"),
        ("gaussian", "mean", "settled"),
        ("gaussian", "feedback", "settled"),
        ("gaussian", "correlations", "survey"),
        ("gaussian", "correlations", "settled"),
        ("gaussian", "pairs", "settled"),
        ("gaussian", "histograms", "survey"),
        ("gaussian", "watch histograms", "settled"),
        ("gaussian", "watch unknown", "settled"),
        ("gaussian", "names", "watched names"),
        ("gaussian", "names", "names"),
        ("gaussian", "unknown", "unknown"),
        ("gaussian", "quality", "survey"),
        ("gaussian", "scores", "settled"),
        ("pure", "scores", "settled"),
        ("pure", "feedback", "survey"),
        ("pure", "mean", "survey"),
        ("pure", "histograms", "survey"),
    ],
)
def test_a_sensitivity_that_is_a_tenth_too_low(scene, statistic, kind, monkeypatch):
    init = Noise.__init__
    # Correlations are noised for a move of 2, but u⊗u can move by only √2.
    lowered = 0.9 / math.sqrt(2) if statistic == "correlations" else 0.9

    def too_little(noise, share, entropy, l2, l1=None):
        factor = lowered if getattr(share, "statistic", None) == statistic else 1
        init(noise, share, entropy, l2 * factor, l1 and l1 * factor)

    monkeypatch.setattr(Noise, "__init__", too_little)
    scene = SCENES[scene].hand_paced() if kind == "final" else SCENES[scene]
    with pytest.raises(Overspend, match=statistic):
        WORST_PAIRS.get(statistic, opposite)(scene, kind)


def test_a_batch_that_is_added_twice(monkeypatch):
    add = ClippedSum.add
    monkeypatch.setattr(ClippedSum, "add", lambda *args: add(*args) | add(*args))
    with pytest.raises(Overspend, match="gradient"):
        opposite(GAUSSIAN.hand_paced(), "final")


def test_a_watch_that_takes_the_share_of_a_survey(monkeypatch):
    def generous(shares):
        own = watch_shares(shares).items()
        return {name: replace(share, amount=share.amount * 2) for name, share in own}

    monkeypatch.setattr("streamdp.sensitive.privatizer.watch_shares", generous)
    with pytest.raises(Overspend, match="watch"):
        opposite(GAUSSIAN, "settled")


def test_feedback_that_is_added_twice(monkeypatch):
    add = FeedbackAccumulator.add
    monkeypatch.setattr(FeedbackAccumulator, "add", lambda *args: (add(*args), add(*args)))
    with pytest.raises(Overspend, match="feedback"):
        rejected(GAUSSIAN, "settled")


def test_scores_that_are_added_twice(monkeypatch):
    add = ScoreAccumulator.add
    monkeypatch.setattr(ScoreAccumulator, "add", lambda *args: (add(*args), add(*args)))
    with pytest.raises(Overspend, match="scores"):
        relabelled(GAUSSIAN, "settled")


@pytest.mark.parametrize("last_batch", [10, 64])
def test_empty_batches_with_a_tenth_less_noise(last_batch, monkeypatch):
    finish = ClippedSum.finish

    def quieter(total, *args):
        for noise in {*total._owed}:
            noise.scale = round(0.9 * noise.scale)
        return finish(total, *args)

    monkeypatch.setattr(ClippedSum, "finish", quieter)
    with pytest.raises(Overspend, match="gradient"):
        at_the_end(GAUSSIAN, last_batch)


def test_empty_batches_that_are_drawn_twice(monkeypatch):
    finish = ClippedSum.finish

    def twice(total, last, clip):
        exact, released = total._exact.copy(), total._released
        finish(total, last, clip)
        total._exact, total._released = exact, released
        return finish(total, last, clip)

    monkeypatch.setattr(ClippedSum, "finish", twice)
    with pytest.raises(Overspend, match="gradient"):
        at_the_end(GAUSSIAN, 10)


@pytest.mark.usefixtures("costly_histograms")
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
