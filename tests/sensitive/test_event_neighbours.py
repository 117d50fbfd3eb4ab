"""Neighbours that differ in an event's times, text, tags or codes, while its fields change."""

import tracemalloc

import numpy as np
import pytest

from streamdp.formats.jsonl import JsonDecoder
from streamdp.training import discovery, stages
from tests.harness import Run
from tests.marks import slow_cases
from tests.sensitive import drivers
from tests.sensitive.costs import Bill
from tests.sensitive.drivers import every_step
from tests.sensitive.pairs import BANDS, FIELDS, Scene, record
from tests.sensitive.tape import Tape
from tests.support import FULL_SIZE, jsonl

MEGABYTE = " ".join(f"w{i:x}" for i in range(165_000))[:1_000_000]
TAGS = [f"t{i}" for i in range(4000)]
HUGE = {
    "words": {"note": MEGABYTE},
    "one word": {"note": "a" * 1_000_000},
    "one word again and again": {"note": "spam " * 200_000},
    "tags": {"tags": TAGS},
    "joined tags": {"tags": ",".join(TAGS)},
    "one tag again and again": {"tags": ["t"] * 4000},
}
FEATURES = {"note": "text", "tags": "tags", "at": "datetime"}


@pytest.mark.parametrize("delta", [1e-6, 0])
@pytest.mark.parametrize("case", HUGE)
def test_a_huge_value_moves_the_sum_as_far_as_any_record_and_no_farther(case, delta):
    settings = {"features": FEATURES, "delta": delta, "bands": BANDS if delta else 1}
    scene = Scene(settings | {"batch_size": 64}, length=64 * (BANDS + 2), tail=None)
    event = HUGE[case] | {"at": "9999-12-31"}
    spent = scene.spend((event | {"y": 0}, event | {"y": 1}), 3).spent
    assert 0.8 < spent["gradient"] <= 1


@pytest.mark.slow
@pytest.mark.parametrize("features", [FEATURES, None])
@pytest.mark.parametrize("case", HUGE)
def test_a_huge_value_is_used_in_bounded_memory(case, features, caplog):
    usual = jsonl([{"note": "a b c d", "tags": ["x", "y"], "at": "2024-01-01", "y": 1}] * 300)
    run = Run(JsonDecoder(), features=features, epsilon=8).feed(usual.splitlines())
    lines = jsonl([HUGE[case] | {"y": 0}] * 20).splitlines()
    tracemalloc.start()
    run.feed(lines).flush()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < sum(map(len, lines)) + (10 << 20) and "rejected" not in caplog.text


@pytest.mark.parametrize(
    "values",
    [("13/01/2024", "01/13/2024 10:30"), (["a", "b"], "so many words here"), ("007", "1,234")],
)
def test_records_of_two_shapes_spend_the_share_of_histograms(values):
    scene = Scene()
    bill = scene.spend([record(value, 1) for value in values], scene.starts("survey")[0][0])
    assert bill.batches[0].stage.shapes.keys() == set(FIELDS)
    assert bill.spent["histograms"] == pytest.approx(1, abs=1e-3)


CHANGE = 2560


def orders(count):
    """At CHANGE, euros become cents and a field appears."""
    rng = np.random.default_rng(0)
    for i in range(count):
        size, (day, month, hour) = rng.lognormal(3), rng.integers(1, [29, 13, 24])
        order = {"id": i, "at": f"{day}/{month}/2024 {hour}:00", "y": int(size > 20)}
        order["price"] = f"€{size * (100 if i >= CHANGE else 1):.2f}"
        order["note"] = " ".join(rng.choice([*"abcdefgh"], 5))
        order["tags"] = rng.choice(["gift", "bulk", "new"], 2).tolist()
        order["zip"] = int(rng.choice([1011, 2513, 3584, 5611, 7511, 9711, 8011, 6211]))
        yield order | ({"coupon": i % 7} if i >= CHANGE else {})


ODD_ORDER = {"at": "12/31/99", "price": "1,234", "note": "Jane Roe " + MEGABYTE, "tags": TAGS}
ODD_ORDER |= {"zip": "00042", "coupon": ["Jane Roe"], "dx_rare_77": "2024-01-01", "y": 1}
OPTIONS = {"ignore": ["id"], "epsilon": 8, "delta": 1e-6}
WAYS = {
    "one process": (every_step, OPTIONS),
    "workers": (drivers.workers, OPTIONS | {"updates_topic": "u"}),
    "learn_many": (drivers.learn_many, OPTIONS),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["one process", *slow_cases(list(WAYS)[1:])])
@pytest.mark.parametrize("place", [2000, *slow_cases([40, 4200] + [900, 3300] * FULL_SIZE)])
def test_what_is_published_of_changing_events_depends_on_noisy_values_alone(
    way, place, monkeypatch
):
    monkeypatch.setattr(discovery, "SURVEYED_BATCHES", 16)
    monkeypatch.setattr(stages, "WATCHED_BATCHES", 8)
    (drive, options), records = WAYS[way], list(orders(6400))
    tape, published = Tape(monkeypatch), []
    for change in {}, ODD_ORDER:
        tape.rewind()
        stream = [r | change if i == place else r for i, r in enumerate(records)]
        published.append(drive(stream, options))

    assert published[0] == published[1]
    assert not [word for word in (b"Jane", b"gift", b"dx_rare") if word in b"".join(published[1])]
    encoding = tape.batches[-1].encoding
    assert {"at:day:cos1", "note:text#0", "tags:tags#0", "zip#0", "coupon:trend"} <= {
        *encoding.terms
    }
    assert encoding.named["price"][0].centre > 1000
    bill = Bill(tape, Run(**options).spec, [place])
    bill.check()
    assert bill.total > 0
