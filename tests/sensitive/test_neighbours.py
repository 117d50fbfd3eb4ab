"""Neighbouring streams, replayed with the noisy values held fixed."""

import json
import math

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamdp.formats.jsonl import JsonDecoder
from streamdp.privacy.clipping import GRID
from streamdp.training import discovery
from tests.harness import Run, raw
from tests.marks import slow_cases
from tests.sensitive import drivers
from tests.sensitive.costs import Bill
from tests.sensitive.drivers import every_step, everything_published
from tests.sensitive.pairs import kind_of
from tests.sensitive.tape import Tape
from tests.support import jsonl, sphere

NASTY = ["NaN", "1e308", "-1e308", "1e999", "-Infinity", "null", '"x"', "[]", "{}", "5e-324", "0.5"]
values = st.sampled_from(NASTY)
hostile_lines = st.one_of(
    st.binary(max_size=30),
    st.builds(
        lambda a, b, y, cut: f'{{"x0": {a}, "x1": {b}, "y": {y}}}'.encode()[:cut],
        values,
        values,
        st.sampled_from(["0", "1", "7", "null"]),
        st.sampled_from([None, None, None, 9]),
    ),
)


def replay(tape, lines, **options):
    tape.rewind()
    return Run(JsonDecoder(), keep=True, **options).feed(lines).flush()


@settings(
    derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(hostile_lines, hostile_lines, st.integers(0, 22), st.sampled_from([0, 1e-6]))
def test_one_hostile_record_moves_one_sum_by_at_most_twice_the_clip(one, other, place, delta):
    lines = jsonl(sphere(23, 2)).splitlines()
    with pytest.MonkeyPatch.context() as patch:
        tape = Tape(patch)
        for line in one, other:
            lines[place] = line
            replay(tape, lines, features=raw(2), batch_size=5, bands=1, delta=delta)
    assert len(tape.runs[0]) == 5
    for batch, (first, second) in enumerate(zip(*tape.runs, strict=True)):
        squared = sum(int(gap) ** 2 for gap in first.exact - second.exact)
        assert squared <= ((2 * GRID) ** 2 if batch == place // 5 else 0)


def patients(count):
    rng = np.random.default_rng(0)
    for i in range(count):
        age, ward = rng.normal(50, 12), str(rng.choice(["icu", "er", "day"]))
        vitals = {"pulse": rng.lognormal(4, 0.3)}
        yield {"id": i, "age": age, "ward": ward, "vitals": vitals, "y": int(age > 55)}


ODD_RECORDS = [
    {"age": 1e308, "ward": "Jane Roe", "vitals": {"pulse": -1e12}, "dx_rare_77": 1, "y": 0},
    {"age": "Jane Roe 1984", "ward": 3, "y": 1},
    {"age": 60, "y": "maybe"},
]
CASES = {
    "discovered": {"ignore": ["id"], "epsilon": 4},
    "pure": {"header": ["age", "ward", "vitals.pulse", "y"], "delta": 0, "epsilon": 20},
    "people": {"person": "id", "max_per_person": 3, "epsilon": 12},
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("place", [2, 5900, *slow_cases([150, 700])])
def test_published_bytes_depend_on_noisy_values_alone(case, place, monkeypatch):
    records, options = list(patients(6000)), CASES[case]
    changed = [place - 2, place, place + 90] if case == "people" else [place]
    for i in changed:
        records[i]["id"] = "one person"
    neighbour = list(records)
    for i in changed:
        neighbour[i] = ODD_RECORDS[(i + place // 100) % 3] | {"id": "one person"}

    tape = Tape(monkeypatch)
    first, second = (replay(tape, jsonl(r).splitlines(), **options) for r in (records, neighbour))

    final = json.loads(first.documents[-1])
    assert "accuracy" in final["quality"]["estimates"] and final["quality"]["scored_records"]
    assert math.isclose(final["encoder"]["numbers"][0]["centre"], 50, abs_tol=8)
    assert list(everything_published(first)) == list(everything_published(second))
    plan = first.spec.plan
    bill = Bill(tape, first.spec, changed)
    assert 0 < bill.total <= (plan.rho or plan.epsilon)
    assert bill.costs["feedback"] > 0 or not any(batch.stage.feedback for batch in bill.batches)
    bill.check()


@pytest.mark.parametrize("place", [2, 700, 1900])
def test_workers_messages_depend_on_noisy_values_alone(place, monkeypatch):
    monkeypatch.setattr(discovery, "SURVEYED_BATCHES", 16)
    records, options = list(patients(2560)), CASES["discovered"] | {"updates_topic": "u"}
    neighbour = [*records[:place], ODD_RECORDS[0], *records[place + 1 :]]
    tape, sent = Tape(monkeypatch), []
    for stream in records, neighbour:
        tape.rewind()
        sent.append(drivers.workers(stream, options))
    assert sent[0] == sent[1]
    assert any(b'"midway"' in message for message in sent[0])  # a round of several batches
    bill = Bill(tape, Run(**options).spec, [place])
    assert bill.total > 0
    bill.check()


def interacting(count):
    """Height and weight are correlated, and the label follows the product of dose and age."""
    for i, (dose, age, height, build) in enumerate(
        np.random.default_rng(0).normal(size=(count, 4))
    ):
        body = {"height": 170 + 9 * height, "weight": 70 + 9 * height + 4 * build}
        body["build"] = "slight" if build < 0 else "sturdy"
        yield {"id": i, "dose": dose, "age": 50 + 12 * age, **body, "y": int(dose * age > 0)}


OUTLIER = {"dose": 1e308, "age": -1e12, "height": "Jane Roe", "build": "Jane Roe", "y": 1}
ANONYMOUS = {"ignore": ["id"], "epsilon": 8, "delta": 1e-6}
REFINED = {
    "one process": (every_step, ANONYMOUS),
    "people": (every_step, {"person": "id", "max_per_person": 3, "epsilon": 36}),
    "workers": (drivers.workers, ANONYMOUS | {"updates_topic": "u"}),
    "learn_many": (drivers.learn_many, ANONYMOUS),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", REFINED)
@pytest.mark.parametrize(
    ("place", "kind", "paired"),
    [*slow_cases([(800, "survey", False), (1400, "settled", False)]), (2700, "settled", True)],
)
def test_whitening_and_pairs_depend_on_noisy_values_alone(case, place, kind, paired, monkeypatch):
    monkeypatch.setattr(discovery, "SURVEYED_BATCHES", 16)
    (drive, options), records = REFINED[case], list(interacting(4608))
    changed = [place - 2, place, place + 90] if case == "people" else [place]
    tape, published = Tape(monkeypatch), []
    for change in {"id": -1}, OUTLIER | {"id": -1}:
        tape.rewind()
        stream = [r | change if i in changed else r for i, r in enumerate(records)]
        published.append(drive(stream, options))

    assert published[0] == published[1]
    last = tape.batches[-1]
    assert "age:trend*dose:trend" in last.encoding.terms and last.preconditioner.whitening
    bill = Bill(tape, Run(**options).spec, changed)
    bill.check()
    assert {(kind_of(b), bool(b.encoding.pairs)) for b in bill.batches} == {(kind, paired)}
    entered = ["gradient", "feedback", "correlations"] + ["pairs"] * (kind == "settled")
    assert all(bill.costs[name] > 0 for name in entered), bill.costs
