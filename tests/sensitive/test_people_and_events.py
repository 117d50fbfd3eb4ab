"""Worst-case neighbours for a person across a boundary, a person removed, and an event's copies."""

from dataclasses import replace
from functools import partial

import pytest

from streamdp.privacy.events import EventIds, HeldIds
from streamdp.schema.budget import removal_part
from tests.harness import Run
from tests.lab import faults
from tests.sensitive import drivers
from tests.sensitive.costs import LONE_NAMES, Overspend
from tests.sensitive.pairs import (
    BALLOT,
    FAR,
    OPPOSITE,
    RELABELLED,
    SCENES,
    Scene,
    record,
    worst_place,
)

PERSON = SCENES["person"]
CAP = PERSON.settings["max_per_person"]
TIGHT = 0.9


def streams_of(scene, pairs, length):
    return [scene.stream({slot: pair[i] for slot, pair in pairs.items()}, length) for i in (0, 1)]


def across_a_boundary(pair, boundary, later, scene=PERSON):
    """One person fills the cap just before the boundary and just after, with one record more."""
    drive = partial(drivers.in_periods, boundary=boundary)
    scene = replace(scene, settings=scene.settings | {"per": "1d"}, drive=drive)
    pairs = dict.fromkeys(range(boundary - CAP - 1, boundary + CAP + 1), pair)
    counted = [*range(boundary - CAP - 1, boundary - 1), *range(boundary, boundary + CAP)]
    return scene.spend_on(streams_of(scene, pairs, boundary + later), counted, periods=2)


@pytest.mark.parametrize("into_a_batch", [0, 10])
def test_a_person_across_a_boundary_spends_two_budgets_and_no_more(into_a_batch):
    bill = across_a_boundary(RELABELLED, worst_place(PERSON, "settled") + into_a_batch, 640)
    assert TIGHT <= bill.spent["gradient"] <= 1


def test_no_survey_or_window_holds_both_sides_of_a_boundary():
    """Each is released or dropped. In one sum, the two caps would cost twice as much."""
    bill = across_a_boundary(OPPOSITE, worst_place(PERSON, "survey") - 10, 1200)
    assert all(TIGHT <= bill.spent[name] <= 1 for name in ("histograms", "unknown")), bill.spent


@pytest.mark.parametrize(
    ("pair", "kind", "statistic"), [(RELABELLED, "settled", "gradient"), (OPPOSITE, "survey", "")]
)
def test_sums_that_run_across_a_boundary_are_caught(pair, kind, statistic, monkeypatch):
    boundary = worst_place(PERSON, kind) - 10
    faults.segment_across_a_boundary(monkeypatch)
    with pytest.raises(Overspend, match=statistic + " cost"):
        across_a_boundary(pair, boundary, 1200)


def removed(scene, held, place):
    """The others are at their caps, so that any shift in who counts would show."""
    length, theirs = place + 700, range(place, place + CAP + 2)
    present = scene.stream({slot: held(slot) for slot in theirs}, length)
    for slot in range(theirs.stop, length):
        present[slot] |= {"id": f"regular {slot // (CAP + 1)}"}
    absent = [{} if slot in theirs else each for slot, each in enumerate(present)]
    return scene.spend_on([present, absent], theirs[:CAP])


@pytest.mark.parametrize("kind", ["survey", "settled"])
@pytest.mark.parametrize("more", [{}, {"event_id": "event", "event_window": 100}])
def test_a_person_removed_costs_a_quarter_of_a_person_replaced(kind, more):
    """A term becomes zero, where the noise allows for its opposite."""
    scene = replace(PERSON, settings=PERSON.settings | more)
    bill = removed(scene, lambda slot: OPPOSITE[0], worst_place(PERSON, kind))
    assert TIGHT / 4 <= bill.spent["gradient"] <= 1 / 4
    assert bill.spent["feedback"] > TIGHT


@pytest.mark.parametrize("scene", ["gaussian", "pure"])
@pytest.mark.parametrize("kind", ["names", "survey", "settled"])
def test_a_record_removed_costs_no_more_than_the_statement_says(scene, kind):
    scene = EVENTS[scene]
    place = next(starts[0] for starts in [*scene.starts(kind), *scene.starts("survey")])
    present = scene.stream({place: OPPOSITE[0]}, place + 700)
    absent = [{} if slot == place else each for slot, each in enumerate(present)]
    bound = removal_part(Run(**scene.settings).spec)
    assert 0.2 < scene.spend_on([present, absent], [place]).spent["total"] <= bound < 0.53


def test_a_person_removed_from_one_period_takes_the_later_copies_of_their_events_along():
    boundary = worst_place(PERSON, "settled")
    settings = PERSON.settings | {"per": "1d", "event_id": "event"}
    scene = replace(PERSON, settings=settings, drive=partial(drivers.in_periods, boundary=boundary))
    theirs = range(boundary - CAP, boundary + 2 * CAP)  # first copies, repeats, and new events
    present = scene.stream(dict.fromkeys(theirs, OPPOSITE[0]), boundary + 700)
    for slot in theirs[CAP:-CAP]:
        present[slot]["event"] = slot - CAP
    absent = [{} if slot in theirs[:-CAP] else each for slot, each in enumerate(present)]
    assert scene.spend_on([present, absent], theirs[:CAP]).spent["gradient"] <= 1 / 4


def test_the_names_of_a_person_removed_stay_within_their_share_of_delta():
    place = PERSON.starts("names")[0][0]
    bill = removed(PERSON, lambda slot: record(FAR, 1, "own", BALLOT), place)
    assert 0.3 < bill.spent[LONE_NAMES] <= 1


EVENTS = {
    "gaussian": Scene({"event_id": "event"}),
    "pure": replace(SCENES["pure"], settings=SCENES["pure"].settings | {"event_id": "event"}),
    "learn_many": Scene({"event_id": "event"}, drivers.learn_many),
    "short window": Scene({"event_id": "event", "event_window": 200}),
}


def all_copies(scene, pair, kind):
    """In the same batch, in the next ones, and then each a whole short window after the last."""
    place = worst_place(scene, kind)
    copies = tuple(each | {"event": "twice"} for each in pair)
    pairs = {place + later: copies for later in (0, 1, 70, 140, 340, 540)}
    return scene.spend_on(streams_of(scene, pairs, place + scene.tail), [place])


@pytest.mark.parametrize("scene", EVENTS)
def test_all_copies_of_an_event_cost_as_much_as_one_record(scene):
    spent = all_copies(EVENTS[scene], OPPOSITE, "survey").spent
    assert all(TIGHT <= spent[name] <= 1 for name in ("gradient", "histograms", "mean")), spent


def test_the_repeats_of_a_rejected_event_are_not_tallied_as_rejected():
    bill = all_copies(EVENTS["gaussian"], (record(FAR, 1), record(FAR, "maybe")), "settled")
    assert 0 < bill.spent["quality"] <= 1


@pytest.mark.parametrize("fault", [faults.repeat_that_counts, faults.ids_lost_between_batches])
def test_a_repeat_that_counts_is_caught(fault, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(Overspend):
        all_copies(EVENTS["gaussian"], OPPOSITE, "survey")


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
