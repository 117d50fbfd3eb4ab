"""The estimate of what a model needs, against a real process."""

import json
import re

import pytest

from benchmarks.growth import flags_for, numbers, write
from benchmarks.processes import measure
from tests.support import streamdp


@pytest.mark.slow
@pytest.mark.parametrize(
    ("records", "classes", "batch"),
    [(1200, 100, ("--batch-size", 16)), (30_000, 2, ("--max-batch-size", 30_000))],
    ids=["plain steps", "many steps"],
)
def test_plan_and_check_estimate_a_little_over_the_peak(tmp_path, records, classes, batch):
    job = numbers(records, 30, classes)
    settings = [*flags_for(job, 1), *batch]
    flags = [*settings, "--state", tmp_path / "state", write(job, tmp_path / "input.csv")]
    said = int(re.search(r"(\d+) MB of memory", streamdp("check", *flags).stderr)[1])
    planned = streamdp("plan", "--json", *settings[:2], *settings[4:], "--fields", 30).stdout
    assert json.loads(planned)["memory_megabytes"] == said
    # Seeded, since noise can hide all of so few records, and such a run holds next to nothing.
    assert 1 <= said / measure("streamdp", "run", *flags, "--seed", "1").megabytes < 1.6
