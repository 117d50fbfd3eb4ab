import math
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdp.privacy.budget import Budget, Overspent
from streamdp.privacy.plan import Plan

PLAN = Plan(1, 1e-6)
PURPOSES = {"learning": 0.75, "quality": 0.25}
SLOTS = 12

runs = st.sets(st.integers(0, SLOTS), min_size=2, max_size=6).map(
    lambda edges: list(map(range, sorted(edges)[::2], sorted(edges)[1::2]))
)
queries = st.tuples(st.sampled_from(list(PURPOSES)), runs, st.integers(1, 10))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(queries, max_size=20))
def test_it_refuses_just_those_queries_that_would_take_some_slot_past_its_part(asked):
    budget, spent = Budget(PLAN, PURPOSES), Counter()
    for purpose, slots, tenths in asked:
        charged = [(purpose, slot) for run in slots for slot in run]
        left = 1 - max(spent[each] for each in charged)
        assert budget.left(purpose, slots) == pytest.approx(float(left), abs=1e-12)
        if Fraction(tenths, 10) > left:
            with pytest.raises(Overspent):
                budget.spend(purpose, slots, tenths / 10)
            continue
        share = budget.spend(purpose, slots, tenths / 10)
        assert share.amount == pytest.approx(PLAN.rho * PURPOSES[purpose] * tenths / 10)
        spent.update(dict.fromkeys(charged, Fraction(tenths, 10)))


@pytest.mark.parametrize("fraction", [0, -0.5, 1 + 1e-9, math.nan, math.inf])
def test_a_fraction_that_is_none_is_refused_and_refunds_nothing(fraction):
    budget = Budget(PLAN, PURPOSES)
    with pytest.raises(Overspent):
        budget.spend("learning", [range(3)], fraction)
    assert budget.left("learning", [range(3)]) == 1


@pytest.mark.parametrize(
    "slots", [[range(3), range(2, 5)], [range(3), range(3)], [range(-2, 3)], [range(3, 0, -1)]]
)
def test_slots_that_overlap_or_would_go_uncharged_are_refused(slots):
    with pytest.raises(ValueError, match="overlap"):
        Budget(PLAN, PURPOSES).spend("learning", slots, 0.1)


def test_the_allowance_for_rounding_is_given_only_once():
    budget = Budget(PLAN, PURPOSES)
    budget.spend("learning", [range(1)], 1)
    with pytest.raises(Overspent):
        for _ in range(3):
            budget.spend("learning", [range(1)], 0.5e-12 * 1.1)


@pytest.mark.parametrize("plan", [PLAN, Plan(1, 0), Plan(1, 1e-6, 3), Plan(1, 0, passes=2)])
@pytest.mark.parametrize("steps", [1, 7, 1000])
def test_the_scales_of_equal_steps_cost_the_whole_budget_and_no_more(plan, steps):
    budget, move = Budget(plan, {"learning": 1}), 2**33
    scales = [budget.spend("learning", [range(1)], 1 / steps).scale(move) for _ in range(steps)]
    ratios = [Fraction(move * plan.cap, scale) for scale in scales]
    cost = plan.passes * sum(ratio if plan.pure else ratio**2 / 2 for ratio in ratios)
    assert 1 - 1e-6 < cost / Fraction(plan.rho or plan.epsilon) <= 1


def test_a_purpose_without_a_part_gets_nothing():
    with pytest.raises(KeyError):
        Budget(PLAN, {"learning": 1, "quality": 0}).spend("quality", [range(1)], 0.1)
