"""Worst-case neighbours for a person across a boundary, a person removed, and an event's copies."""

from dataclasses import replace

import pytest

from streamdp.privacy.events import EventIds, HeldIds
from streamdp.schema.budget import removal_part
from tests.lab import faults
from tests.sensitive.costs import LONE_NAMES, Overspend
from tests.sensitive.pairs import (
    FAR,
    OPPOSITE,
    PATHS,
    PERSON,
    REJECTED,
    RELABELLED,
    SURPRISING,
    Scene,
    exactly,
    record,
)
from tests.sensitive.questions import BALLOT, BATCH, STRETCH, spec_of

CAP = PERSON["max_per_person"]
BOUNDARY = STRETCH + CAP + 1
EVENTS = {"event_id": "event"}


def across_a_boundary(path):
    """One person fills the cap just before the boundary and just after, with one record more."""
    scene = replace(PATHS[path], length=3 * BATCH).with_settings(per="1d", **PERSON)
    pairs = dict.fromkeys(range(STRETCH, BOUNDARY + CAP + 1), RELABELLED)
    counted = [*range(STRETCH, STRETCH + CAP), *range(BOUNDARY, BOUNDARY + CAP)]
    return scene.driven(boundary=BOUNDARY).spend_each(pairs, counted, periods=2)


@pytest.mark.parametrize("path", PATHS)
def test_a_person_across_a_boundary_spends_two_budgets_and_no_more(path):
    bill = across_a_boundary(path)
    assert bill.spent["gradient"] == exactly(1) and bill.spent["scores"] == exactly(1)
    once = PATHS[path].with_settings(**PERSON).spend(RELABELLED)
    assert bill.costs["gradient"] == pytest.approx(2 * once.costs["gradient"])


@pytest.mark.parametrize("path", PATHS)
def test_sums_that_run_across_a_boundary_are_caught(path, monkeypatch):
    faults.sums_across_a_boundary(monkeypatch)
    with pytest.raises(Overspend):
        across_a_boundary(path)


def removed(scene, held):
    """The others are at their caps, so that any shift in who counts would show."""
    theirs = range(scene.cap + 2 * ("person" in scene.settings))
    present = scene.stream(dict.fromkeys(theirs, held))
    for slot in range(theirs.stop, scene.length):
        present[slot] = present[slot] | {"id": f"regular {slot // (CAP + 1)}"}
    absent = [{} if slot in theirs else each for slot, each in enumerate(present)]
    return scene.spend_on([present, absent], theirs[: scene.cap])


@pytest.mark.parametrize("settings", [PERSON, EVENTS, PERSON | EVENTS])
@pytest.mark.parametrize("path", PATHS)
def test_removal_costs_no_more_than_the_statement_says(path, settings):
    """A term becomes zero, where the noise allows for its opposite."""
    scene = PATHS[path].with_settings(**settings)
    bill = removed(scene, SURPRISING[0])
    assert max(bill.spent[name] for name in bill.entered - {"tally"}) == exactly(1 / 2)
    for name in {"gradient", "plain_gradient"} & bill.entered:
        assert bill.spent[name] == exactly(1 / 2 if path == "pure" else 1 / 4)
    assert 0.2 < bill.spent["total"] <= removal_part(spec_of({"epsilon": 1})) < 0.53


def test_a_person_removed_from_one_period_takes_the_later_copies_of_their_events_along():
    scene = Scene(PERSON | EVENTS | {"per": "1d"}).driven(boundary=BOUNDARY)
    theirs = range(BOUNDARY - CAP, BOUNDARY + 2 * CAP)  # first copies, repeats, and new events
    present = scene.stream(dict.fromkeys(theirs, OPPOSITE[0]))
    for slot in theirs[CAP:-CAP]:
        present[slot]["event"] = slot - CAP
    absent = [{} if slot in theirs[:-CAP] else each for slot, each in enumerate(present)]
    assert scene.spend_on([present, absent], theirs[:CAP]).spent["gradient"] == exactly(1 / 4)


def test_the_names_of_a_person_removed_stay_within_their_share_of_delta():
    assert removed(Scene(PERSON), record(FAR, 1, "own", BALLOT)).spent[LONE_NAMES] == exactly(1 / 3)


def all_copies(path, pair):
    """In the same stretch, in the next, and then each a whole window after the last."""
    scene = replace(PATHS[path], length=4 * BATCH).with_settings(event_window=20, **EVENTS)
    copies = [each | {"event": "twice"} for each in pair]
    return scene.spend_each(dict.fromkeys([0, 1, STRETCH, STRETCH + 20, STRETCH + 40], copies))


@pytest.mark.parametrize("path", PATHS)
def test_all_copies_of_an_event_cost_as_much_as_one_record(path):
    spent = all_copies(path, RELABELLED).spent
    assert spent["gradient"] == exactly(1) and spent["class_counts"] == exactly(1)


def test_the_repeats_of_a_rejected_event_are_not_tallied_as_rejected():
    assert 0 < all_copies("many steps", REJECTED).spent["tally"] <= 1


@pytest.mark.parametrize("fault", [faults.repeat_that_counts, faults.ids_lost_between_batches])
def test_a_repeat_that_counts_is_caught(fault, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(Overspend):
        all_copies("many steps", RELABELLED)


def test_when_an_id_is_forgotten_does_not_depend_on_the_other_ids():
    def remembered(others):
        events, held = EventIds(1000, b"key", None), HeldIds()
        events.admit(["early"], held)
        events.settle(held)
        early = events._runs[0].hashes
        for batch in range(200):
            events.admit([others(7 * batch + i) for i in range(7)], held := HeldIds())
            events.settle(held)
            yield bool(events._are_known(early)[0])

    answers = list(remembered(str))
    assert answers == list(remembered(lambda _: None)) == list(remembered(lambda _: "same"))
    assert 1000 <= 7 * (answers.index(False) + 1) <= 1150
