"""The loops' intervals, on a clock that moves only when the test says so."""

import logging
from contextlib import closing

import pytest

from streamdp.clock import ManualClock
from streamdp.config import make_settings
from streamdp.daemon.loop import DRAIN_SECONDS, POLL_SECONDS, Daemon, Stop
from streamdp.formats import reasons
from streamdp.http.status import DaemonStatus
from streamdp.pipeline import memory_pipeline
from streamdp.schema.spec import ModelSpec
from streamdp.sources.base import Chunk
from streamdp.sources.rejections import SUMMARY_SECONDS, RejectionLog
from streamdp.state.store import Store
from streamdp.training.rounds import ROUND_SECONDS
from streamdp.workers.status import WorkerStatus
from tests.daemon.scripted import Script
from tests.harness import Run, raw
from tests.support import sphere


class Timed(Script):
    """Each poll takes `pace` seconds, and the step "stop" is a signal."""

    def __init__(self, *steps, pace=1.0, refusals=0):
        super().__init__(*steps)
        self.clock, self._pace, self._refusals = ManualClock(), pace, refusals
        self.stop = Stop(self.clock)

    def poll(self, timeout):
        self.clock.sleep(self._pace)
        if self._steps[:1] == ["stop"]:
            self._steps.pop(0)
            self.stop.request()
        return super().poll(timeout)

    def confirm(self, ledger):
        self._refusals -= 1
        return self._refusals < 0


def published(source, **options):
    """(seconds since the start, records) of each model."""
    settings = {"epsilon": 1, "label": "y", "features": raw(3), "batch_size": 10} | options
    clock, began, models = source.clock, source.clock.now, []
    status = DaemonStatus(ModelSpec(make_settings(**settings)), clock=clock)

    class Witness:
        def publish(self, document):
            models.append((clock.now - began, daemon.learner.state.records))

        def check(self):
            pass

    with closing(Store(None)) as store:
        daemon = Daemon(store, status, [Witness()], source, source.stop, clock)
        daemon.run(memory_pipeline(daemon.learner))
    assert status.alive_at == clock.now
    return models


def test_a_model_goes_out_once_in_each_interval_and_at_the_end():
    models = published(Timed(*[10] * 25, pace=60), publish_interval=600)
    assert models == [(0, 0), (600, 100), (1200, 200), (1500, 250)]


def test_a_large_model_goes_out_less_often(monkeypatch):
    monkeypatch.setattr("streamdp.daemon.loop.LARGE_DOCUMENT_BYTES", 10)
    assert published(Timed(*[10] * 25, pace=60), publish_interval=60) == [(0, 0), (1500, 250)]
    assert len(published(Timed(*[10] * 25, pace=60), publish_interval=0)) == 26


def test_an_open_batch_is_used_after_so_long_a_silence_and_not_before():
    steps = [4, *["idle"] * 58, 3, *["idle"] * 70, 10]
    models = published(Timed(*steps, pace=60), flush_after=3600, publish_interval=1)
    assert models == [(0, 0), (120 * 60, 7), (131 * 60, 17)]


def test_after_a_signal_a_backlog_is_left_at_the_end_of_a_batch():
    models = published(Timed(7, "stop", *[7] * 100, pace=0.3 * DRAIN_SECONDS))
    assert models[-1] == (pytest.approx(1.8 * DRAIN_SECONDS), 40)


def test_nothing_goes_out_while_its_claim_waits():
    (seconds, records), *_ = published(Timed(10, refusals=3000))
    assert (seconds, records) == (pytest.approx(3000 * POLL_SECONDS), 0)


def test_rejections_are_summarised_at_intervals(caplog):
    clock = ManualClock()
    log, chunk = RejectionLog(clock), Chunk("", [b""], [0])
    for _ in range(5):
        clock.sleep(0.6 * SUMMARY_SECONDS)
        log.note(chunk, 0, 1, {0: reasons.NOT_JSON})
    summaries = [text[:6] for text in caplog.messages if "records rejected" in text]
    assert summaries == ["2 of 2", "4 of 4"]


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


def test_a_worker_reports_only_trouble_that_lasts(caplog):
    clock = ManualClock()
    status = WorkerStatus(clock)
    with caplog.at_level(logging.WARNING):
        for reason in "no leader", None, "no broker", "no broker":
            status.note_trouble(reason)
            assert status.health.up
            clock.sleep(1.5)
        status.note_trouble("no broker")
    assert not status.health.up and caplog.messages == ["paused: no broker"]
