"""Assembles one `streamdp worker` from its settings."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from streamdp.clock import SYSTEM_CLOCK, Clock
from streamdp.daemon.inputs import FileInput, check_input, check_scale_out
from streamdp.daemon.loop import POLL_SECONDS, Stop
from streamdp.errors import SettingsError
from streamdp.privacy.entropy import warn_if_seeded
from streamdp.schema.spec import ModelSpec
from streamdp.settings import Settings
from streamdp.sources.rejections import RejectionLog
from streamdp.workers.status import WorkerStatus
from streamdp.workers.worker import Worker

log = logging.getLogger(__name__)

# How long a stopping worker may take to send a claimed sum and leave its group.
_STOP_SECONDS = 3


@contextmanager
def open_worker(settings: Settings) -> Iterator["WorkerJob"]:
    check_scale_out(settings)
    check_input(settings, FileInput())
    if not settings.kafka.topics:
        raise SettingsError("a worker needs --topic")
    warn_if_seeded(settings.privacy.seed)
    status = WorkerStatus(SYSTEM_CLOCK)
    with ExitStack() as stack:
        if listen := settings.service.listen:
            from streamdp.http.server import serve  # aiohttp is slow to import
            from streamdp.workers.monitoring import worker_routes

            log.info("serving %s", stack.enter_context(serve(listen, worker_routes(status))))
        yield WorkerJob(ModelSpec(settings), status, SYSTEM_CLOCK)


class WorkerJob:
    def __init__(self, spec: ModelSpec, status: WorkerStatus, clock: Clock) -> None:
        self.stop, self._clock = Stop(clock), clock
        self._status, self._rejections = status, RejectionLog(clock)
        self._background = Worker(spec, status, self._rejections, clock).background

    def run(self) -> None:
        """The work is done on a thread, so that a broker that hangs cannot hold up a stop."""
        self._background.start()
        while not self.stop.requested and self._background.failure is None:
            self._clock.sleep(POLL_SECONDS)
        self._background.stop(_STOP_SECONDS)
        self._background.raise_failure()
        self._rejections.summarise()
        log.info(
            "%s records sent, in %s sums", f"{self._status.records:,}", f"{self._status.sums:,}"
        )
