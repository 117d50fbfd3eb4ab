import json
import statistics

import pytest

from streamdp.config import make_settings
from streamdp.lab.forecast import as_text, forecast
from tests.harness import Run, accuracy, raw
from tests.support import sphere, streamdp
from tests.synthetic import auc, auc_of, fading


def plan(*flags):
    return json.loads(streamdp("plan", "--json", *flags).stdout)


@pytest.mark.slow
def test_the_plan_is_what_a_run_then_does():
    facts = plan("--epsilon", 1, "--delta", 1e-6, "--fields", 10, "--rate", 2)
    records, unseen = sphere(facts["records_to_useful_model"], 10), sphere(2000, 10, seed=1)
    runs = [Run(delta=1e-6, seed=seed).live(records).flush() for seed in range(5)]
    assert facts["noise_multiplier"] == runs[0].spec.plan.noise_multiplier
    assert facts["seconds_to_useful_model"] == facts["records_to_useful_model"] / 2
    assert statistics.mean(accuracy(run.model, unseen) for run in runs) > 0.8


def test_it_tells_the_batches_that_a_run_then_takes():
    facts = forecast(make_settings(epsilon=1, delta=1e-6, max_batch_size=5000), 3, None)
    live, backlog = (Run(keep=True, delta=1e-6, max_batch_size=5000) for _ in range(2))
    assert live.live(sphere(2000)).updates[0].records == facts["batch_size"]
    assert backlog.feed(sphere(6000)).updates[0].records == facts["largest_batch_size"] == 5000
    assert facts["smallest_batch_size"] < facts["batch_size"] and not facts["plain_steps"]


def test_plain_steps_have_one_size_of_batch():
    facts = forecast(make_settings(epsilon=1, delta=0, features=raw(3)), None, None)
    size = Run(keep=True, delta=0, features=raw(3)).feed(sphere(500)).updates[0].records
    assert facts["batch_size"] == facts["largest_batch_size"] == size and facts["plain_steps"]
    assert "for one step" in as_text(facts)


def test_a_wider_model_gets_a_smaller_batch_and_a_rare_label_a_larger_one():
    usual, wide, rare = (
        forecast(make_settings(epsilon=1), fields, None, positives)
        for fields, positives in [(10, None), (1000, None), (10, 0.01)]
    )
    assert wide["largest_batch_size"] < usual["largest_batch_size"] / 10
    assert rare["smallest_batch_size"] > 10 * usual["smallest_batch_size"]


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
        scores = [
            auc_of(run.live(s).flush().model, test) for run, s in zip(runs, streams, strict=True)
        ]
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
