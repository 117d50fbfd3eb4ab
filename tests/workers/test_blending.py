"""Workers' batches and the learner that blends them, with no broker."""

import json

import numpy as np
import pytest

from streamdp.sources.base import Chunk
from streamdp.workers.link import seal
from tests.harness import Run
from tests.support import sphere
from tests.synthetic import auc, auc_of, chances, fading, purchases

TEST, LOGITS = purchases(5000, seed=99)
BEST = auc(LOGITS, TEST)


def updates_of(run, records, seed, among=1):
    """One worker's batch, from the model as it stands."""
    batcher = run.worker(seed, among)
    batches = [*batcher.feed(Chunk("a", records, range(len(records))), run.decoder)]
    return [update for update, _ in [*batches, *batcher.flush(final=False)]]


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("steps", [{}, {"batch_size": 200}], ids=["many steps", "plain steps"])
def test_workers_on_a_live_stream_learn_a_calibrated_model(workers, steps):
    run = Run(**steps).share_out(purchases(24_000)[0], workers)
    assert run.learner.state.records == 24_000
    assert auc_of(run.model, TEST) > BEST - 0.02
    rate = np.mean([record["y"] for record in TEST])
    assert np.mean(chances(run.model, TEST)) == pytest.approx(rate, rel=0.15)


def test_many_workers_in_step_do_not_overshoot():
    run = Run()
    for sweep in range(2):
        seeds = range(8 * sweep, 8 * sweep + 8)
        for (update,) in [updates_of(run, purchases(1500, seed)[0], seed, 8) for seed in seeds]:
            run.learner.apply(update)
    said = np.array(chances(run.model, TEST))
    assert np.polyfit(LOGITS, np.log(said / (1 - said)), 1)[0] == pytest.approx(1, abs=0.3)
    assert auc_of(run.model, TEST) > BEST - 0.02


def test_workers_that_share_a_noisy_backlog_are_not_each_as_cautious_as_one_alone():
    (records, _), (test, logits) = fading(16_000, 30, 0.05), fading(4000, 30, 0.05, seed=9)

    def slope(among):
        run = Run()
        for (update,) in [updates_of(run, records[seed::4], seed, among) for seed in range(4)]:
            run.learner.apply(update)
        said = np.array(chances(run.model, test))
        return np.polyfit(logits, np.log(said / (1 - said)), 1)[0]

    assert 0 < 1.5 * slope(among=1) < slope(among=4) < 1


def test_a_small_batch_from_an_old_model_does_not_undo_a_large_one():
    run = Run()
    (late,) = updates_of(run, purchases(1000, seed=1)[0], seed=1)
    before = auc_of(run.learn(purchases(20_000)[0]).model, TEST)
    run.learner.apply(late)
    assert auc_of(run.model, TEST) > before - 0.003


def test_a_field_that_one_worker_has_found_outlasts_anothers_older_batch():
    run = Run(epsilon=3).learn(purchases(4000)[0])
    (finder,) = updates_of(run, purchases(8000, seed=1, device="number")[0], seed=1)
    (older,) = updates_of(run, purchases(2000, seed=2)[0], seed=2)
    run.learner.apply(finder)
    run.learner.apply(older)
    test, logits = purchases(5000, seed=9, device="number")
    assert auc_of(run.model, test) > auc(logits, test) - 0.04


def test_each_message_states_the_epsilon_of_its_topic():
    kafka = {"topics": ["open", "strict"], "group": "g", "model_topic": "m", "updates_topic": "u"}
    run = Run(epsilon=2, topic_epsilon={"strict": 1}, features={"x0": "number"}, **kafka)
    batcher, sent = run.worker(), {}
    for topic in "open", "strict":
        chunk = Chunk(f"{topic}:0", sphere(500), range(500), topic)
        assert not list(batcher.feed(chunk, run.decoder))
    for update, spans in batcher.flush(final=False):
        (stream,) = spans
        sent[stream] = json.loads(seal(run.spec, "model", update, spans))["epsilon"]
    assert sent == {"open:0": 2, "strict:0": 1}
