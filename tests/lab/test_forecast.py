import json
import statistics

import pytest

from tests.harness import Run, accuracy
from tests.support import sphere, streamdp
from tests.synthetic import auc, auc_of, fading


def plan(*flags):
    return json.loads(streamdp("plan", "--json", *flags).stdout)


@pytest.mark.slow
def test_the_plan_is_what_a_run_then_does():
    facts = plan("--epsilon", 1, "--delta", 1e-6, "--fields", 10, "--rate", 2)
    records, unseen = sphere(facts["records_to_useful_model"], 10), sphere(2000, 10, seed=1)
    runs = [Run(delta=1e-6, seed=seed).feed(records) for seed in range(20)]
    assert facts["noise_multiplier"] == runs[0].spec.plan.noise_multiplier
    assert facts["batch_size"] == runs[0].learner.snapshot().training.batch_size
    assert facts["seconds_to_useful_model"] == facts["records_to_useful_model"] / 2
    assert statistics.mean(accuracy(run.model, unseen) for run in runs) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("delta", "fields", "positives"),
    [(1e-6, 10, 0.5), (1e-6, 10, 0.1), (1e-6, 3, 0.02), (1e-6, 3, 0.98), (0, 10, 0.5)],
)
def test_the_forecast_is_within_a_factor_of_three_of_what_runs_need(delta, fields, positives):
    flags = "--epsilon", 1, "--delta", delta, "--fields", fields, "--positives", positives
    said = plan(*flags)["records_to_useful_model"]
    test, logits = fading(10_000, fields, positives)

    def progress(count):
        runs = (Run(header=list(test[0]), delta=delta, seed=seed) for seed in range(1, 6))
        streams = (fading(count, fields, positives, seed)[0] for seed in range(1, 6))
        scores = [auc_of(run.feed(s).model, test) for run, s in zip(runs, streams, strict=True)]
        return (statistics.median(scores) - 0.5) / (auc(logits, test) - 0.5)

    assert progress(said // 3) < 0.9 < progress(3 * said)


@pytest.mark.parametrize("flags", [[0], [1], [5], ["nan"], [0.1, "--classes", "a,b,c"]])
def test_a_share_of_positives_that_makes_no_sense_is_refused(flags):
    refused = streamdp("plan", "--epsilon", 1, "--fields", 3, "--positives", *flags)
    assert refused.returncode == 2 and "--positives" in refused.stderr


def test_a_cap_multiplies_the_noise():
    usual = ["--epsilon", 1, "--fields", 10]
    capped = plan(*usual, "--person", "id", "--max-per-person", 3)
    assert capped["noise_multiplier"] == pytest.approx(3 * plan(*usual)["noise_multiplier"])


def test_it_prints_a_page_or_asks_for_the_fields():
    assert "hours" in streamdp("plan", "--epsilon", 0.5, "--fields", 30, "--rate", 0.5).stdout
    refused = streamdp("plan", "--epsilon", 1)
    assert refused.returncode == 2 and "--fields" in refused.stderr
