"""Scores a topic into another: take, score, write, and only then commit."""

import logging

from streamdp import codec
from streamdp.formats.base import Rejection
from streamdp.formats.kept import KeptFields
from streamdp.kafka.background import Background, Outage
from streamdp.kafka.client.base import open_client
from streamdp.kafka.client.config import client_config
from streamdp.kafka.reader import TURN_RECORDS, Piece
from streamdp.kafka.scorer_consumer import ScorerConsumer
from streamdp.kafka.scorer_producer import Output, ScorerProducer
from streamdp.kafka.values.scorer_format import value_reader
from streamdp.scoring.answers import Answerer
from streamdp.serving.status import ScorerStatus
from streamdp.settings import ScoringSettings, Settings
from streamdp.sources.base import Health

log = logging.getLogger(__name__)

TOO_LARGE = Rejection("the answer is too large for the output topic")
UNTRAINED = "waiting for a model that has learned something"
_IDLE_SECONDS = 0.02
# A change of leader interrupts for a moment. That is not an outage.
_OUTAGE_SECONDS = 1


class TopicScorer:
    def __init__(self, settings: Settings, scoring: ScoringSettings, status: ScorerStatus) -> None:
        assert scoring.output_topic
        config = client_config(settings.kafka, warn=bool(scoring.model))
        self._prepare, self._decoder = value_reader(settings, config.registry)
        KeptFields(scoring.keep).check(self._decoder.header)
        self._client = open_client(config)
        self._inbox = ScorerConsumer(config, self._client, settings.kafka)
        self._outbox = ScorerProducer(self._client, scoring.output_topic)
        self._status = status
        self._health = status.topic = Health(up=False)
        self._route = f"{', '.join(map(repr, settings.kafka.topics))} into {scoring.output_topic!r}"
        self._begun = False
        self._unwritten: list[Piece] = []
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
        if not self._unwritten:
            self._take()
        if self._unwritten:
            self._write(self._answerer())
        else:
            clock.sleep(_IDLE_SECONDS)
        self._inbox.commit()
        self._health.lag, self._health.waiting = self._inbox.lag(), self._inbox.waiting

    def _take(self) -> None:
        """Short turns of several partitions are written together."""
        count = 0
        while count < TURN_RECORDS and (piece := self._inbox.take()):
            self._unwritten.append(piece)
            count += len(piece.chunk.offsets)
            if piece.turn_end is None or not self._inbox.behind:
                break

    def _answerer(self) -> Answerer:
        """An output stays, so no backlog is spent on a model that says the same of all records."""
        publication = self._status.publication
        if not (self._begun and publication and publication.model.weights.any()):
            raise Outage(UNTRAINED)
        return publication.answerer

    def _write(self, answerer: Answerer) -> None:
        outputs: list[Output] = []
        for chunk, _ in self._unwritten:
            keys = [key for key, _ in chunk.payloads]
            values = [value for _, value in chunk.payloads]
            payloads = self._prepare(chunk._replace(payloads=values)).payloads
            answers = map(codec.encode, answerer.many(payloads, self._decoder))
            origins = (f"{chunk.stream}:{offset}" for offset in chunk.offsets)
            outputs += map(Output, keys, answers, origins)
        self._outbox.write(outputs, codec.encode(answerer.answer(TOO_LARGE)))
        self._status.outputs = self._inbox.finished
        self._unwritten = []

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
        self._client.close()
