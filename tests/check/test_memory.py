"""The estimate of what a model needs, against a real process."""

import json
import re

import pytest

from benchmarks.growth import flags_for, numbers, write
from benchmarks.processes import measure
from tests.support import streamdp


@pytest.mark.slow
def test_plan_and_check_estimate_a_little_over_the_peak(tmp_path):
    job = numbers(260, 30, 100)
    flags = [*flags_for(job, 1), "--batch-size", 4, "--state", tmp_path / "state"]
    flags.append(write(job, tmp_path / "input.csv"))
    said = int(re.search(r"(\d+) MB of memory", streamdp("check", *flags).stderr)[1])
    planned = streamdp("plan", "--json", *flags[:2], *flags[4:6], "--fields", 30).stdout
    assert json.loads(planned)["memory_megabytes"] == said
    assert 1 <= said / measure("streamdp", "run", *flags).megabytes < 1.6
