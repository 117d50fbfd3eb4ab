"""Runs one `streamdp serve` from its settings."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack

from streamdp.clock import SYSTEM_CLOCK
from streamdp.kafka.background import Background
from streamdp.serving.follower import Follower
from streamdp.serving.model_source import FileModelSource, open_source
from streamdp.serving.status import ScorerStatus
from streamdp.settings import ScoringSettings, Settings

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
# How long a stopping scorer may take to write its last outputs and leave its group.
_STOP_SECONDS = 2.5


def run_scorer(
    settings: Settings,
    scoring: ScoringSettings,
    on_stop_signal: Callable[[Callable[[], None]], None],
) -> None:
    """Polls the model and scores the topic on threads, so that neither delays a stop."""
    clock, stop = SYSTEM_CLOCK, threading.Event()
    status = ScorerStatus(clock, alive_at=clock.monotonic())
    threads = _make_threads(settings, scoring, status)
    with ExitStack() as stack:
        if listen := settings.service.listen:
            from streamdp.http.server import serve  # aiohttp is slow to import
            from streamdp.serving.monitoring import scorer_routes

            server = serve(listen, scorer_routes(status), settings.service.token_file)
            log.info("serving %s", stack.enter_context(server))
        on_stop_signal(stop.set)
        for thread in threads:
            thread.start()
        while not (stop.is_set() or any(thread.failure for thread in threads)):
            status.alive_at = clock.monotonic()
            clock.sleep(_POLL_SECONDS)
        for thread, seconds in threads.items():
            thread.stop(seconds)
        for thread in threads:
            thread.raise_failure()
        if status.topic:
            log.info("%s outputs written", f"{status.outputs:,}")


def _make_threads(
    settings: Settings, scoring: ScoringSettings, status: ScorerStatus
) -> dict[Background, float]:
    """Return each thread, with the seconds that a stop waits for it."""
    if scoring.model:
        source = open_source(scoring.model)
    else:
        from streamdp.serving.topic_models import TopicModelSource  # slow to import

        source = TopicModelSource(settings.kafka, scoring)
    follower = Follower(source, status, scoring, settings.input)
    if isinstance(source, FileModelSource):
        follower.poll()  # so that the first request finds a model
    threads = {follower.background: 0.0}
    if scoring.output_topic:
        from streamdp.serving.topic import TopicScorer

        threads[TopicScorer(settings, scoring, status).background] = _STOP_SECONDS
    return threads
