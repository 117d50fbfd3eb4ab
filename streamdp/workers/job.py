"""Assembles one `streamdp worker` from its settings."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from streamdp.errors import SettingsError
from streamdp.intake.rejections import RejectionLog
from streamdp.learning.recipe import Recipe
from streamdp.privacy.entropy import warn_if_seeded
from streamdp.service.daemon import POLL_SECONDS, Stop
from streamdp.service.http import serve
from streamdp.service.job import FileInput, check_input
from streamdp.settings import Settings
from streamdp.workers.monitoring import worker_routes
from streamdp.workers.roles import check_scale_out
from streamdp.workers.status import Status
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
    status = Status()
    with ExitStack() as stack:
        if listen := settings.service.listen:
            log.info("serving %s", stack.enter_context(serve(listen, worker_routes(status))))
        yield WorkerJob(Recipe(settings), status)


class WorkerJob:
    def __init__(self, recipe: Recipe, status: Status) -> None:
        self.stop = Stop()
        self._status, self._rejections = status, RejectionLog()
        self._background = Worker(recipe, status, self._rejections).background

    def run(self) -> None:
        """The work is done on a thread, so that a broker that hangs cannot hold up a stop."""
        self._background.start()
        while not self.stop.requested and self._background.failure is None:
            time.sleep(POLL_SECONDS)
        self._background.stop(_STOP_SECONDS)
        self._background.raise_failure()
        self._rejections.summarise()
        log.info(
            "%s records sent, in %s sums", f"{self._status.records:,}", f"{self._status.sums:,}"
        )
