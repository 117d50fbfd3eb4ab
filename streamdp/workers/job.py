"""Runs one `streamdp worker` from its settings."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack

from streamdp.clock import SYSTEM_CLOCK
from streamdp.daemon.inputs import FileInput, check_input, check_scale_out
from streamdp.errors import SettingsError
from streamdp.privacy.entropy import warn_if_seeded
from streamdp.schema.spec import ModelSpec
from streamdp.settings import Settings
from streamdp.sources.rejections import RejectionLog
from streamdp.workers.status import WorkerStatus
from streamdp.workers.worker import Worker

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
# How long a stopping worker may take to send a claimed sum and leave its group.
_STOP_SECONDS = 3


def run_worker(
    settings: Settings, on_stop_signal: Callable[[Callable[[], None], Callable[[], float]], None]
) -> None:
    """The work is done on a thread, so that a broker that hangs cannot hold up a stop."""
    check_scale_out(settings)
    check_input(settings, FileInput())
    if not settings.kafka.topics:
        raise SettingsError("a worker needs --topic")
    warn_if_seeded(settings.privacy.seed)
    clock, stop = SYSTEM_CLOCK, threading.Event()
    status, rejections = WorkerStatus(clock), RejectionLog(clock)
    with ExitStack() as stack:
        if listen := settings.service.listen:
            from streamdp.http.server import serve  # aiohttp is slow to import
            from streamdp.workers.monitoring import worker_routes

            server = serve(listen, worker_routes(status), settings.service.token_file)
            log.info("serving %s", stack.enter_context(server))
        thread = Worker(ModelSpec(settings), status, rejections, clock).background
        on_stop_signal(stop.set, lambda: status.alive_at)
        thread.start()
        while not (stop.is_set() or thread.failure):
            clock.sleep(_POLL_SECONDS)
        thread.stop(_STOP_SECONDS)
        thread.raise_failure()
        rejections.summarise()
        log.info("%s records sent, in %s sums", f"{status.records:,}", f"{status.sums:,}")
