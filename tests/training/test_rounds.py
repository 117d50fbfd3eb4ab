"""Rounds and the lead in discovery, with no broker."""

import json

import numpy as np
import pytest

from streamdp.clock import ManualClock
from streamdp.sources.base import Chunk
from streamdp.training.lead import SILENCE_SECONDS, DiscoveryLead
from streamdp.training.rounds import ROUND_SECONDS
from streamdp.workers.link import seal
from tests.harness import Run, accuracy, raw
from tests.support import sphere


def messages(run, records, share, seed):
    pipeline = run.worker(share, seed)
    yield from pipeline.feed(Chunk("a", records, range(len(records))), run.decoder)
    yield from pipeline.rounds.end()


def test_one_worker_takes_the_steps_of_one_process_in_few_messages():
    records = [record | {"x0": 5000 + 1000 * record["x0"]} for record in sphere(15_000)]
    # A surer model's gains would follow its feedback, which a round pools in fewer windows.
    records[::5] = [record | {"y": 1 - record["y"]} for record in records[::5]]
    alone, learning = Run().feed(records).learner, Run(updates_topic="u")
    end = 0
    for update, spans in messages(learning, records, share=1.0, seed=1):
        assert spans == {"a": (end, end + update.records)}
        end += update.records
        learning.learner.apply(update)
    learner = learning.learner
    assert (
        learner.state.records == alone.state.records and learner.state.step < alone.state.step / 4
    )
    assert learner.snapshot().training.weights == pytest.approx(
        alone.snapshot().training.weights, abs=1e-3
    )
    assert learner.document().quality.records >= alone.document().quality.records


def test_a_round_that_mixes_two_topics_states_the_larger_epsilon():
    kafka = {"topics": ["open", "strict"], "group": "g", "model_topic": "m", "updates_topic": "u"}
    run = Run(epsilon=2, topic_epsilon={"strict": 1}, features={"x0": "number"}, **kafka)
    pipeline, records, sent = run.worker(), sphere(64), []
    for turn in range(300):
        topic = "strict" if turn % 5 else "open"
        chunk = Chunk(f"{topic}:0", records, range(64 * turn, 64 * turn + 64), topic)
        for update, spans in pipeline.feed(chunk, run.decoder):
            run.learner.apply(update)
            message = json.loads(seal(run.spec, "model", update, spans))
            sent.append((update.topic, set(spans), message["epsilon"]))
    assert any(topic == "strict" and len(streams) == 2 for topic, streams, _ in sent)
    assert all(epsilon == (2 if "open:0" in streams else 1) for _, streams, epsilon in sent)


def test_many_workers_in_step_do_not_overshoot():
    run, count = Run(updates_topic="u", features=raw(3)), 16
    workers = [messages(run, sphere(5000, seed=i), 1 / count, seed=i) for i in range(count)]
    for sweep in zip(*workers, strict=False):
        for update, _ in sweep:
            run.learner.apply(update)
    alone = Run(features=raw(3)).feed(sphere(5000))
    assert np.linalg.norm(run.learner.weights) < 1.5 * np.linalg.norm(alone.learner.weights)
    assert accuracy(run.model, sphere(2000, seed=99)) > 0.97


def test_a_worker_takes_the_lead_after_silence_and_yields_it_to_another():
    clock = ManualClock()
    learner, lead = Run().learner, DiscoveryLead(2, clock)
    assert DiscoveryLead(0, clock).is_mine(learner.document())
    assert not lead.is_mine(learner.document())
    clock.sleep(2 * SILENCE_SECONDS)
    learner.state.records += 100
    lead.note_own(100)
    assert lead.is_mine(learner.document())
    learner.state.records += 100
    assert not lead.is_mine(learner.document())
    learner.state.records += 10**7  # a discovery that never ends does not starve the others
    assert lead.is_mine(learner.document())


def test_a_round_that_is_not_full_ends_with_age():
    clock, run = ManualClock(), Run(updates_topic="u", features=raw(3))
    run.feed(sphere(10_000))
    size = run.learner.snapshot().training.batch_size
    pipeline = run.worker(clock=clock)
    assert not list(pipeline.feed(Chunk("a", sphere(size), range(size)), run.decoder))
    clock.sleep(0.9 * ROUND_SECONDS)
    assert not pipeline.rounds.due
    clock.sleep(0.2 * ROUND_SECONDS)
    assert pipeline.rounds.due
