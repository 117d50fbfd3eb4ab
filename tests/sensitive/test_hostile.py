"""No record makes a query raise or warn, or moves it by more than is paid."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamdp.formats.jsonl import JsonDecoder
from streamdp.schema.fields.raw import RawField
from tests.harness import Run
from tests.sensitive.pairs import PATHS, Scene, asked_on, record
from tests.sensitive.questions import BATCH, CUT, FIELDS, NUMBERS
from tests.support import jsonl

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NASTY = ["NaN", "1e308", "-1e308", "1e999", "-Infinity", "null", '"x"', "[]", "{}", "5e-324", "0.5"]
NASTY += ["0", '""', '"inf"', "1e39", "9007199254740993", '["a", "a", "b"]', '"a b a, c"']
NAMES = *FIELDS, "ward", "note", "tags", "other"


def line_of(values, label, cut):
    members = [f'"{name}": {value}' for name, value in (values | {"y": label}).items()]
    return f"{{{', '.join(members)}}}".encode()[:cut]


hostile_lines = st.builds(
    line_of,
    st.dictionaries(st.sampled_from(NAMES), st.sampled_from(NASTY), min_size=3),
    st.sampled_from(["0", "1", "0", "1", "7", "null"]),
    st.sampled_from([None] * 7 + [9]),
)
EVENTS = tuple(
    record(i / 3, i % 2) | {"ward": f"w{i}", "note": "a b c d"[: 2 * i], "tags": ["t"] * i}
    for i in range(5)
)


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=[*HealthCheck])
@given(
    pair=st.tuples(hostile_lines, hostile_lines | st.binary(max_size=30)),
    place=st.integers(0, BATCH - 1),
    path=st.sampled_from(list(PATHS)),
    fields=st.sampled_from([NUMBERS, tuple(map(RawField, FIELDS))]),
    classes=st.sampled_from([None, ["0", "1", "2"]]),
    size=st.sampled_from([1.0, 1e30]),
)
def test_a_hostile_record(pair, place, path, fields, classes, size):
    scene = replace(PATHS[path], crowd=EVENTS, length=BATCH).with_settings(classes=classes)
    with np.errstate(all="warn"):
        bill = scene.driven(fields=fields, size=size).spend(pair, place)
    assert bill.entered == asked_on(path)


@pytest.mark.parametrize("others", [{"y": "maybe"}, {"y": 0}, b"{"])
@pytest.mark.parametrize("length", [1, CUT + 1])
@pytest.mark.parametrize("path", PATHS)
def test_the_only_record_that_holds_anything(path, length, others):
    scene = replace(PATHS[path], crowd=(others,), length=length).driven(size=1.0)
    assert scene.spend((EVENTS[4], others)).costs["gradient"] > 0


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


@pytest.mark.parametrize("case", HUGE)
def test_a_huge_value_moves_the_sums_as_far_as_any_record_and_no_farther(case):
    scene = Scene({"bands": 1, "clip": 0.1}, length=BATCH)
    spent = scene.spend([HUGE[case] | {"y": y} for y in (0, 1)]).spent
    assert spent["gradient"] > 0.99 and spent["plain_gradient"] > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("features", [{"note": "text", "tags": "tags", "at": "datetime"}, None])
@pytest.mark.parametrize("case", HUGE)
def test_a_huge_value_is_used_in_bounded_memory(case, features, caplog):
    usual = jsonl([{"note": "a b c d", "tags": ["x", "y"], "at": "2024-01-01", "y": 1}] * 300)
    run = Run(JsonDecoder(), features=features, epsilon=8).learn(usual.splitlines())
    lines = jsonl([HUGE[case] | {"y": 0}] * 20).splitlines()
    tracemalloc.start()
    run.learn(lines)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < sum(map(len, lines)) + (10 << 20) and "rejected" not in caplog.text
