import logging

from streamdp.clock import ManualClock
from streamdp.workers.status import WorkerStatus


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
