"""Neighbouring streams through the real learner, replayed with the noisy values held fixed."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from streamdp import codec
from streamdp.sensitive import room
from streamdp.sources.flow import Flow
from streamdp.training import fitting, sizes
from tests.harness import Run
from tests.marks import slow_cases
from tests.sensitive import drivers
from tests.sensitive.pairs import PERSON, Scene, asked_on
from tests.sensitive.tape import CURVATURE, Tape
from tests.sensitive.test_hostile import MEGABYTE, TAGS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LENGTH = 2000
EARLY, LATE = 3, LENGTH - 10


@cache
def patients():
    """The label follows the product of dose and age. A grade may be a code, and a ward is one."""
    rng, records = np.random.default_rng(0), []
    for dose, age, build in rng.normal(size=(LENGTH, 3)):
        vitals = {"weight": 70 + 9 * age + 4 * build}
        ward, grade = str(rng.choice(["icu", "er", "day"])), int(rng.integers(1, 10))
        fields = {"dose": dose, "age": 50 + 12 * age, "ward": ward, "grade": grade}
        records.append(fields | {"vitals": vitals, "y": int(dose * age > 0)})
    return tuple(records)


ODD = {"dose": 1e308, "age": -1e12, "ward": "Jane Roe", "grade": "Jane Roe", "dx_rare": 1, "y": 1}
HEADER = ["dose", "age", "ward", "grade", "vitals.weight", "y"]
USUAL = Scene({"epsilon": 30}, drivers.one_process, patients(), LENGTH)
SCENES = {
    "backlog": USUAL,
    "live": USUAL.driven(flow=Flow.LIVE),
    "passes": USUAL.with_settings(epsilon=50, passes=2),
    "person": USUAL.with_settings(epsilon=200, **PERSON),
    "periods": USUAL.with_settings(epsilon=200, per="1d", **PERSON),
    "topic": USUAL.with_settings(epsilon=40, topics=["t"], topic_epsilon={"t": 30}),
    "workers": replace(USUAL, drive=drivers.workers).with_settings(updates_topic="u"),
    "learn_one": replace(USUAL, drive=drivers.learn_one),
}
PLAIN = {"bands": 8, "batch_size": 125}
# Plain steps take no pairs, codes or whitening, and have no watch on the labels.
OF_MANY_STEPS = {"gradient", CURVATURE, "products", "pair_errors", "code_errors"}
OF_MANY_STEPS |= {"misfit", "overconfidence"}


def entered(scene):
    """The queries that an early record or a late one is in. Each is changed for an odd one."""
    found = set()
    for place in EARLY, LATE:
        bill = scene.spend((patients()[place], ODD), place)
        assert bill.total > 0
        assert not [word for word in (b"Jane", b"dx_rare") if word in b"".join(bill.published)]
        found |= bill.entered
    return found


@pytest.mark.parametrize("scene", SCENES)
def test_many_steps_publish_what_noisy_values_alone_decide(scene):
    too_small_for = {"pair_errors", "code_errors"} if scene in ("live", "learn_one") else set()
    unwatched = {"overconfidence", "magnitudes"} if scene == "passes" else set()
    assert entered(SCENES[scene]) | too_small_for == asked_on("many steps") - unwatched


@pytest.mark.parametrize("scene", [scene for scene in SCENES if scene != "live"])
def test_plain_steps_publish_what_noisy_values_alone_decide(scene):
    assert entered(SCENES[scene].with_settings(**PLAIN)) == asked_on("plain") - OF_MANY_STEPS


def test_pure_steps_publish_what_noisy_values_alone_decide():
    scene = USUAL.with_settings(epsilon=100, delta=0, batch_size=125).driven(header=HEADER)
    assert entered(scene) == asked_on("pure") - OF_MANY_STEPS - {"unknown_counts", "matches"}


def test_steps_on_groups_spend_a_records_budget_in_its_own_group_alone(monkeypatch):
    whole = USUAL.spend((patients()[EARLY], ODD), EARLY)
    monkeypatch.setattr(fitting, "LARGE_BATCH", 0)
    monkeypatch.setattr(fitting, "NEGLIGIBLE_NOISE", np.inf)
    grouped = USUAL.spend((patients()[EARLY], ODD), EARLY)
    assert grouped.allowed["gradient"] == pytest.approx(whole.allowed["gradient"])
    assert 0 < grouped.costs["gradient"] != whole.costs["gradient"]


@pytest.fixture
def short_stretches(monkeypatch):
    monkeypatch.setattr(sizes, "STRETCH", 400)


CHANGE = 2300


@cache
def orders():
    """At CHANGE, euros become cents and a field appears."""
    rng, records = np.random.default_rng(0), []
    for i in range(3600):
        size, (day, month, hour) = rng.lognormal(3), rng.integers(1, [29, 13, 24])
        order = {"at": f"{day}/{month}/2024 {hour}:00", "y": int(size > 20)}
        order["price"] = f"€{size * (100 if i >= CHANGE else 1):.2f}"
        order["note"] = " ".join(rng.choice([*"abcdefgh"], 5))
        order["tags"] = rng.choice(["gift", "bulk", "new"], 2).tolist()
        order["zip"] = int(rng.choice([1011, 2513, 3584, 5611, 7511, 9711, 8011, 6211]))
        records.append(order | ({"coupon": i % 7} if i >= CHANGE else {}))
    return tuple(records)


ODD_ORDER = {"at": "12/31/99", "price": "1,234", "note": "Jane Roe " + MEGABYTE, "tags": TAGS}
ODD_ORDER |= {"zip": "00042", "coupon": ["Jane Roe"], "dx_rare": "2024-01-01", "y": 1}


@pytest.mark.usefixtures("short_stretches")
@pytest.mark.parametrize(
    ("scene", "place"),
    [("backlog", CHANGE + 50), *slow_cases([("backlog", 40), ("workers", 2900), ("live", 3500)])],
)
def test_what_is_published_of_changing_events_depends_on_noisy_values_alone(scene, place):
    scene = replace(SCENES[scene], crowd=orders(), length=len(orders()))
    bill = scene.spend((orders()[place], ODD_ORDER), place)
    published, model = b"".join(bill.published), json.loads(bill.published[-1])
    assert not [word for word in (b"Jane", b"gift", b"dx_rare") if word in published]
    assert {"at:day:cos1", "note:text#0", "tags:tags#0", "coupon:trend"} <= {*model["terms"]}
    assert bill.total > 0


@pytest.mark.parametrize(
    ("fields", "losses"),
    [({"note": "text"}, [room.READ_ONCE, room.SPARE_ITEMS]), ({}, [room.NOT_READ])],
    ids=["a declared field", "none"],
)
def test_a_long_record_takes_no_room_from_the_others(monkeypatch, caplog, fields, losses):
    """Each room runs out among these records, at a place that the long one must not move."""
    limits = {"HELD_RECORD_BYTES": 80_000, "HELD_NAME_BYTES": 40_000, "HELD_ITEMS": 3000}
    for name, size in (limits | {"FEWEST_ITEMS": 3, "TIMES_USUAL": 0, "PIECE_BYTES": 9000}).items():
        monkeypatch.setattr(room, name, size)
    long = orders()[EARLY] | {"note": " ".join(map(hex, range(900)))}
    long |= {f"rare{at}": 1 for at in range(2000)}
    scene = replace(USUAL, crowd=orders()).with_settings(fields=fields)
    assert scene.spend((orders()[EARLY], long), EARLY).total > 0
    assert all(loss.reason in caplog.text for loss in losses)


@pytest.mark.usefixtures("short_stretches")
def test_the_answers_about_an_open_batch_reach_neither_the_state_nor_the_model(monkeypatch):
    tape, run = Tape(monkeypatch), Run(epsilon=30)
    tape.rewind()
    before = codec.encode([run.learner.state, run.learner.document()])
    run.feed(patients())
    assert {"vote", "shapes"} <= {release.question.name for release in tape.runs[0]}
    assert codec.encode([run.learner.state, run.learner.document()]) == before
