"""Scores a topic into another: take, score, write, and only then commit."""

import logging
import math

from kafka import KafkaAdminClient

from streamdp import codec
from streamdp.formats import reasons
from streamdp.formats.base import Rejection
from streamdp.formats.kept import KeptFields
from streamdp.kafka.background import Background, Outage
from streamdp.kafka.clients import connect
from streamdp.kafka.config import client_config
from streamdp.kafka.formats import value_reader
from streamdp.kafka.inbox import Inbox, Taken
from streamdp.kafka.outbox import Outbox, Output
from streamdp.limits import MAX_RECORD_BYTES
from streamdp.scoring.answers import Answerer
from streamdp.serving.status import ScorerStatus
from streamdp.settings import ScoringSettings, Settings
from streamdp.sources.base import Health

log = logging.getLogger(__name__)

TOO_LARGE = Rejection("the answer is too large for the output topic")
UNTRAINED = "waiting for a model that has learned something"
_LAG_SECONDS = 2
# A change of leader interrupts for a moment. That is not an outage.
_OUTAGE_SECONDS = 1


class TopicScorer:
    def __init__(self, settings: Settings, scoring: ScoringSettings, status: ScorerStatus) -> None:
        assert scoring.output_topic
        config = client_config(settings.kafka, warn=bool(scoring.model))
        self._prepare, self._decoder = value_reader(settings, config.registry)
        KeptFields(scoring.keep).check(self._decoder.header)
        admin = connect(KafkaAdminClient, config)
        self._inbox = Inbox(config, settings.kafka, admin)
        self._outbox = Outbox(config, scoring.output_topic, admin)
        self._status = status
        self._health = status.topic = Health(up=False)
        self._route = f"{', '.join(map(repr, settings.kafka.topics))} into {scoring.output_topic!r}"
        self._begun = False
        self._unwritten: list[Taken] = []
        self._lag_due = -math.inf
        self._troubled_at: float | None = None
        self.background = Background("topic", self._step, self._close)

    def _step(self) -> None:
        try:
            self._turn()
        except Outage as outage:
            self._note_trouble(str(outage))
            raise
        self._troubled_at = None
        if not self._health.up:
            log.info("scoring %s", self._route)
        self._health.up, self._health.reason = True, None

    def _turn(self) -> None:
        status, clock = self._status, self._status.clock
        # Not before a first look at the models, whose topic may show that the group is a learner's.
        if not self._begun and (status.publication or status.source_trouble):
            self._outbox.begin(self._inbox.begin())
            self._begun = True
        self._answerer()  # nothing is taken without one
        self._unwritten = self._unwritten or self._inbox.take()
        if self._unwritten:
            self._write(self._answerer())
        self._inbox.commit()
        if clock.monotonic() >= self._lag_due:
            self._health.lag = self._inbox.lag()
            self._lag_due = clock.monotonic() + _LAG_SECONDS

    def _answerer(self) -> Answerer:
        """An output stays, so no backlog is spent on a model that says the same of all records."""
        publication = self._status.publication
        if not (self._begun and publication and publication.model.weights.any()):
            raise Outage(UNTRAINED)
        return publication.answerer

    def _write(self, answerer: Answerer) -> None:
        outputs: list[Output] = []
        for chunk, keys in self._unwritten:
            values = [
                reasons.TOO_LONG if value and len(value) > MAX_RECORD_BYTES else value
                for value in chunk.payloads
            ]
            payloads = self._prepare(chunk._replace(payloads=values)).payloads
            answers = map(codec.encode, answerer.many(payloads, self._decoder))
            origins = (f"{chunk.stream}:{offset}" for offset in chunk.offsets)
            outputs += map(Output, keys, answers, origins)
        self._outbox.write(outputs, codec.encode(answerer.answer(TOO_LARGE)))
        self._unwritten = []
        self._status.outputs += len(outputs)

    def _note_trouble(self, reason: str) -> None:
        now, health = self._status.clock.monotonic(), self._health
        self._troubled_at = self._troubled_at or now
        if now - self._troubled_at >= _OUTAGE_SECONDS:
            if health.reason is None:
                log.warning("paused: %s", reason)
            health.up, health.reason = False, reason

    def _close(self) -> None:
        self._inbox.close()
        self._outbox.close()
