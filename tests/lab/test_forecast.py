import json
import statistics

import pytest

from tests.harness import Run, accuracy
from tests.support import sphere, streamdp


def plan(*flags):
    return json.loads(streamdp("plan", "--json", *flags).stdout)


def test_the_plan_is_what_a_run_then_does():
    facts = plan("--epsilon", 1, "--delta", 1e-6, "--fields", 10, "--rate", 2)
    records, unseen = sphere(facts["records_to_useful_model"], 10), sphere(2000, 10, seed=1)
    runs = [Run(delta=1e-6, seed=seed).feed(records) for seed in range(20)]
    assert facts["noise_multiplier"] == runs[0].spec.plan.noise_multiplier
    assert facts["batch_size"] == runs[0].learner.snapshot().training.batch_size
    assert facts["seconds_to_useful_model"] == facts["records_to_useful_model"] / 2
    assert statistics.mean(accuracy(run.model, unseen) for run in runs) > 0.8


def test_a_cap_multiplies_the_noise():
    usual = ["--epsilon", 1, "--fields", 10]
    capped = plan(*usual, "--person", "id", "--max-per-person", 3)
    assert capped["noise_multiplier"] == pytest.approx(3 * plan(*usual)["noise_multiplier"])


def test_it_prints_a_page_or_asks_for_the_fields():
    assert "hours" in streamdp("plan", "--epsilon", 0.5, "--fields", 30, "--rate", 0.5).stdout
    refused = streamdp("plan", "--epsilon", 1)
    assert refused.returncode == 2 and "--fields" in refused.stderr
