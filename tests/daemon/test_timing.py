"""The daemon's intervals, on a clock that moves only when the test says so."""

from contextlib import closing

import pytest

from streamdp.clock import ManualClock
from streamdp.config import make_settings
from streamdp.daemon.loop import POLL_SECONDS, Daemon
from streamdp.daemon.stop import DRAIN_SECONDS, Stop
from streamdp.http.status import DaemonStatus
from streamdp.pipeline import memory_pipeline
from streamdp.schema.spec import ModelSpec
from streamdp.state.store import Store
from tests.daemon.scripted import Script
from tests.harness import raw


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
    return list(dict.fromkeys(models))  # the last one comes again, with its quality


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
