"""Assembles one `streamdp serve` from its settings."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from streamdp.clock import SYSTEM_CLOCK
from streamdp.kafka.background import Background
from streamdp.serving.follower import Follower
from streamdp.serving.model_source import FileModelSource, ModelSource, open_source
from streamdp.serving.status import ScorerStatus
from streamdp.settings import ScoringSettings, Settings

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_MODEL_POLL_SECONDS = 0.5
# How long a stopping scorer may take to write its last outputs and leave its group.
_STOP_SECONDS = 2.5


@contextmanager
def open_scorer(settings: Settings, scoring: ScoringSettings) -> Iterator["ScorerJob"]:
    status = ScorerStatus(SYSTEM_CLOCK, alive_at=SYSTEM_CLOCK.monotonic())
    job = ScorerJob(settings, scoring, status)
    with ExitStack() as stack:
        if listen := settings.service.listen:
            from streamdp.http.server import serve  # aiohttp is slow to import
            from streamdp.serving.monitoring import scorer_routes

            log.info("serving %s", stack.enter_context(serve(listen, scorer_routes(status))))
        yield job


class ScorerJob:
    """Polls the model and scores the topic on threads, so that neither delays a stop."""

    def __init__(self, settings: Settings, scoring: ScoringSettings, status: ScorerStatus) -> None:
        self._status, self._stopping = status, False
        source = _open_model_source(settings, scoring)
        self._follower = Follower(source, status, scoring, settings.input)
        if isinstance(source, FileModelSource):
            self._follower.poll()  # so that the first request finds a model
        self._following = Background("models", self._follow, lambda: None)
        self._threads = [self._following]
        if scoring.output_topic:
            from streamdp.serving.topic import TopicScorer  # Kafka's client is slow to import

            self._threads.append(TopicScorer(settings, scoring, status).background)

    def request_stop(self) -> None:
        self._stopping = True

    def run(self) -> None:
        clock = self._status.clock
        for thread in self._threads:
            thread.start()
        while not (self._stopping or any(thread.failure for thread in self._threads)):
            self._status.alive_at = clock.monotonic()
            clock.sleep(_POLL_SECONDS)
        for thread in self._threads:
            thread.stop(0 if thread is self._following else _STOP_SECONDS)
        for thread in self._threads:
            thread.raise_failure()
        if self._status.topic:
            log.info("%s outputs written", f"{self._status.outputs:,}")

    def _follow(self) -> None:
        self._follower.poll()
        self._following.stopping.wait(_MODEL_POLL_SECONDS)


def _open_model_source(settings: Settings, scoring: ScoringSettings) -> ModelSource:
    if scoring.model:
        return open_source(scoring.model)
    from streamdp.serving.topic_models import TopicModelSource

    return TopicModelSource(settings.kafka, scoring)
