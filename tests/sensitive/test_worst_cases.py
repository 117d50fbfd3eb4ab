"""Some pair of neighbours spends all that it can on each query. `Scene.spend` fails on more."""

from dataclasses import replace

import pytest

from streamdp.privacy.budget import Overspent
from streamdp.privacy.mechanisms import band_coefficients
from tests.sensitive.costs import LONE_NAMES
from tests.sensitive.pairs import (
    BUDGETS,
    FAR,
    OPPOSITE,
    PATHS,
    PERSON,
    RELABELLED,
    SURPRISING,
    WORST,
    Scene,
    asked_on,
    exactly,
    lone,
    record,
)
from tests.sensitive.questions import BALLOT, BATCH, CUT, STRETCH
from tests.sensitive.tape import CURVATURE, QUERIES

GAUSSIAN = ["many steps", "plain"]


def test_every_query_of_the_privacy_line_has_a_worst_pair():
    assert WORST.keys() == {*QUERIES, CURVATURE}


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("path", PATHS)
def test_the_worst_pair_of_each_query_spends_its_share(path, budget):
    scene, bills = PATHS[path].with_settings(**BUDGETS[budget]), {}
    for name in asked_on(path):
        pair, move = WORST[name]
        bill = bills[id(pair)] = bills.get(id(pair)) or scene.spend(pair)
        assert bill.entered == asked_on(path)
        assert bill.spent[name] == exactly(move if path == "pure" else move**2), name


@pytest.mark.parametrize("path", GAUSSIAN)
def test_the_shares_that_are_asked_for_make_up_the_whole_budget(path):
    bill = PATHS[path].spend(OPPOSITE)
    assert sum(bill.allowed[name] for name in bill.entered) == pytest.approx(bill.budget)


@pytest.mark.parametrize("path", GAUSSIAN)
def test_steps_that_ask_for_a_little_more_are_refused(path):
    with pytest.raises(Overspent):
        PATHS[path].driven(greed=1.000001).spend(RELABELLED)


@pytest.mark.parametrize("place", [CUT - 1, CUT, STRETCH, BATCH - 1, BATCH])
def test_a_record_moves_only_the_sums_that_are_charged_to_its_slot(place):
    spent = Scene().spend(RELABELLED, place).spent
    assert spent["gradient"] == exactly(1) and spent["scores"] == exactly(1)


@pytest.mark.parametrize("path", PATHS)
def test_a_persons_records_may_be_in_different_stretches_and_batches(path):
    scene = replace(PATHS[path], length=3 * BATCH).with_settings(**PERSON)
    bill = scene.spend_each(dict.fromkeys([0, STRETCH, BATCH, BATCH + STRETCH], RELABELLED))
    assert bill.spent["gradient"] == exactly(1) and bill.spent["total"] > 0.05


def test_the_errors_of_several_classes_are_clipped_together():
    scene = Scene({"classes": ["0", "1", "2"], "clip": 0.1})
    spent = scene.spend(RELABELLED).spent
    # At zero weights, the errors for two of three labels are 120° apart.
    assert spent["gradient"] == exactly(3 / 4) and spent["scores"] == exactly(1)


@pytest.mark.parametrize(("path", "most"), [("many steps", 1 - 3 / 12.96), ("pure", 1 - 1 / 9.425)])
def test_a_rejected_record_is_no_worse_than_a_surprising_one(path, most):
    """It moves a column of weight 1, where the other moves one of weight 2."""
    spent = PATHS[path].spend((SURPRISING[0], {"y": "maybe"})).spent
    assert spent["tally"] == exactly(most)


@pytest.mark.parametrize("steps", [4, 20])
def test_correlated_noise_is_paid_for_over_its_whole_band(steps):
    scene = Scene({"bands": 16}, length=steps * BATCH // 2)
    squares = band_coefficients(16) ** 2
    spent = scene.spend(RELABELLED).spent["plain_gradient"]
    assert spent == exactly(squares[:steps].sum() / squares.sum())


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("path", GAUSSIAN)
def test_lone_names_spend_their_part_of_delta(path, budget):
    """With a cap, the threshold allows for a count of k. These have 1, and so cost less."""
    assert 0.8 <= lone(PATHS[path].with_settings(**BUDGETS[budget])).spent[LONE_NAMES] <= 1


def test_a_person_who_repeats_lone_names_has_fewer_of_them():
    pair = record(FAR, 1, "c", BALLOT), record(FAR, 1, "d", BALLOT)
    assert Scene(PERSON).spend(pair).spent[LONE_NAMES] == exactly(1 / 3)


def test_names_beyond_the_ballot_cost_nothing():
    pair = record(FAR, 1, "c", 25 * BALLOT), record(FAR, 0)
    assert Scene().spend(pair).spent[LONE_NAMES] == exactly(1)
