"""The neighbour tests can fail: each of these faults makes a pair overspend."""

from dataclasses import replace

import pytest

from streamdp.privacy.budget import Budget
from streamdp.privacy.mechanisms import ONE, ClippedSum, Votes
from streamdp.privacy.noise import Noise
from streamdp.privacy.plan import Plan
from streamdp.sensitive.slots import Slots
from tests.lab import faults
from tests.sensitive.costs import LONE_NAMES, Overspend
from tests.sensitive.pairs import (
    BUDGETS,
    PATHS,
    RELABELLED,
    WORST,
    Scene,
    asked_on,
    lone,
)
from tests.sensitive.questions import CUT
from tests.sensitive.tape import CURVATURE, QUERIES
from tests.sensitive.test_neighbours import USUAL


def relabel_a_patient():
    """Through the real learner. No model is so sure of this one that its error is not clipped."""
    scene = replace(USUAL, length=600).with_settings(epsilon=8, clip=0.01)
    return scene.spend([{"ward": "er", "y": y} for y in (0, 1)])


def test_without_a_fault_the_real_learners_steps_spend_their_shares():
    assert 0.9 < relabel_a_patient().spent["gradient"] <= 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (faults.step_noised_for_more_than_it_is_charged, "gradient cost"),
        (faults.budget_that_forgets, "a slot's learning|the total"),
        (faults.noise_reused_between_steps, "used twice"),
        (faults.steps_without_a_clip, "gradient cost"),
    ],
)
def test_a_fault_in_the_real_learners_steps(fault, message, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(Overspend, match=message):
        relabel_a_patient()


@pytest.mark.parametrize(
    ("path", "name"),
    [(path, name) for path in ("plain", "pure") for name in sorted(asked_on(path))],
)
def test_a_query_whose_noise_is_a_fiftieth_too_small_for_its_worst_pair(path, name, monkeypatch):
    (pair, move), method = WORST[name], "gradient" if name == CURVATURE else name
    init, query = Noise.__init__, getattr(QUERIES[method], method)
    draws = []

    def too_little(noise, share, entropy, l2, l1=None):
        draws.append(noise)
        factor = 0.98 * move if name != CURVATURE or len(draws) % 2 == 0 else 1
        init(noise, share, entropy, l2 * factor, l1 and l1 * factor)

    def faulty(*args, **options):
        with monkeypatch.context() as patch:
            patch.setattr(Noise, "__init__", too_little)
            return query(*args, **options)

    faulty.__wrapped__ = query  # for its signature
    monkeypatch.setattr(QUERIES[method], method, faulty)
    with pytest.raises(Overspend, match=f"^{name} cost"):
        PATHS[path].spend(pair)


def test_a_budget_that_does_not_refuse(monkeypatch):
    monkeypatch.setattr(Budget, "left", lambda budget, purpose, slots: 1.0)
    with pytest.raises(Overspend, match="a slot's learning"):
        Scene().driven(greed=1.01).spend(RELABELLED)


def test_a_sum_over_a_slot_that_is_not_charged(monkeypatch):
    slabs = Slots.slabs

    def shifted(slots, *args):
        runs = [range(run.start - 1, run.stop - 1) if run.start else run for run in slots.runs]
        return slabs(Slots(slots.holder, runs), *args)

    monkeypatch.setattr(Slots, "slabs", shifted)
    with pytest.raises(Overspend, match="where 0 is paid for"):
        Scene().spend(RELABELLED, CUT - 1)


def test_noise_that_is_smaller_than_its_scale(monkeypatch):
    draw = Noise._draw
    monkeypatch.setattr(Noise, "_draw", lambda noise, count: draw(noise, count) // 2)
    with pytest.raises(Overspend, match="smaller than its scale"):
        Scene().spend(RELABELLED)


def test_a_plain_step_that_is_added_twice(monkeypatch):
    add = ClippedSum.add
    monkeypatch.setattr(ClippedSum, "add", lambda *args: add(*args) | add(*args))
    with pytest.raises(Overspend, match="plain_gradient"):
        PATHS["plain"].spend(RELABELLED)


def test_a_plain_step_whose_clip_is_too_wide(monkeypatch):
    faults.doubled_clip(monkeypatch)
    with pytest.raises(Overspend, match="plain_gradient"):
        PATHS["plain"].with_settings(clip=0.1).spend(RELABELLED)


def test_a_threshold_that_is_one_record_too_low(monkeypatch):
    init = Votes.__init__

    def lowered(votes, *args):
        init(votes, *args)
        votes._threshold -= ONE

    monkeypatch.setattr(Votes, "__init__", lowered)
    with pytest.raises(Overspend, match=LONE_NAMES):
        lone(Scene())


def topic_with_the_stated_budget(patch):
    patch.setattr(Plan, "for_topic", lambda plan, topic: plan)


def passes_with_the_whole_budget(patch):
    patch.setattr(Plan, "per_record", property(lambda plan: plan.rho))


@pytest.mark.parametrize(
    ("budget", "fault"),
    [
        ("person", faults.ignored_cap),
        ("person", faults.noise_for_one_record_only),
        ("topic", topic_with_the_stated_budget),
        ("passes", passes_with_the_whole_budget),
    ],
)
def test_a_fault_in_whose_budget_it_is(budget, fault, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(Overspend, match="class_counts"):
        Scene(BUDGETS[budget]).spend(RELABELLED)
