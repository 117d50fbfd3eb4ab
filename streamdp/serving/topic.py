"""Scores a topic into another: read, score, write, and only then commit the offsets."""

from collections import deque

from streamdp import codec
from streamdp.formats.kept import KeptFields
from streamdp.kafka.background import Background, Outage, OutageWatch
from streamdp.kafka.client.base import open_client
from streamdp.kafka.client.config import client_config
from streamdp.kafka.reader import TURN_RECORDS
from streamdp.kafka.scorer_consumer import ScorerConsumer
from streamdp.kafka.scorer_producer import Output, ScorerProducer
from streamdp.kafka.values.decoder import scorer_decoding
from streamdp.scoring.answers import Answerer
from streamdp.serving.status import ScorerStatus
from streamdp.settings import ScoringSettings, Settings
from streamdp.sources.base import Chunk, Health

UNTRAINED = "waiting for a model that has learned something"
_IDLE_SECONDS = 0.02
_MOST_PIECES = 16  # that are gathered, each of some megabytes at most
_WRITE_BYTES = 4 << 20  # of answers, that are sent together
# A shorter interruption, such as a change of a partition's leader, is not reported.
_OUTAGE_SECONDS = 1


class TopicScorer:
    def __init__(self, settings: Settings, scoring: ScoringSettings, status: ScorerStatus) -> None:
        assert scoring.output_topic
        config = client_config(settings.kafka)
        self._prepare, self._decoder = scorer_decoding(settings, config.registry)
        KeptFields(scoring.keep).check(self._decoder.header)
        self._client = open_client(config)
        self._consumer = ScorerConsumer(config, self._client, settings.kafka)
        self._producer = ScorerProducer(self._client, scoring.output_topic)
        self._status = status
        self._health = status.topic = Health(up=False)
        topics = ", ".join(map(repr, settings.kafka.topics))
        resumed = f"scoring {topics} into {scoring.output_topic!r}"
        self._outages = OutageWatch(self._health, _OUTAGE_SECONDS, resumed)
        self._begun = False
        self._unwritten: deque[Chunk] = deque()
        self.background = Background("topic", self._step, self._close)

    def _step(self) -> None:
        try:
            self._score_batch()
        except Outage as outage:
            self._outages.note(str(outage), self._status.clock.monotonic())
            raise
        self._outages.note(None, self._status.clock.monotonic())

    def _score_batch(self) -> None:
        status, clock = self._status, self._status.clock
        # Wait for the first poll of the models: their topic may show that the group is a learner's.
        if not self._begun and (status.publication or status.source_error):
            self._producer.begin(self._consumer.begin())
            self._begun = True
        self._require_answerer()  # records stay in Kafka until there is a trained model
        if not self._unwritten:
            self._read()
        if not self._unwritten:
            clock.sleep(_IDLE_SECONDS)
        # A scorer that has been away may have lost its partitions, and would repeat outputs.
        while self._unwritten and self._consumer.keep_alive():
            self._write(self._require_answerer())
        self._unwritten.clear()
        self._consumer.commit()
        status.outputs = self._consumer.finished
        self._health.lag, self._health.waiting = self._consumer.lag(), self._consumer.waiting

    def _read(self) -> None:
        """Gathers the records of several partitions, if each has few, for one write."""
        count = 0
        while count < TURN_RECORDS and (piece := self._consumer.take()):
            self._unwritten.append(piece.chunk)
            count += max(len(piece.chunk.offsets), TURN_RECORDS // _MOST_PIECES)
            if piece.turn_end is None or not self._consumer.behind:
                break

    def _require_answerer(self) -> Answerer:
        """Raises Outage while all weights are 0: outputs are final, and these would be useless."""
        publication = self._status.publication
        if not (self._begun and publication and publication.model.weights.any()):
            raise Outage(UNTRAINED)
        return publication.answerer

    def _write(self, answerer: Answerer) -> None:
        """Writes the first of the unwritten records. After an Outage, they are still there."""
        left, outputs, size = self._unwritten.copy(), list[Output](), 0
        while left and size < _WRITE_BYTES:
            chunk, length = left.popleft(), answerer.slice_length
            keyed, offsets = chunk.payloads[:length], chunk.offsets[:length]
            if rest := chunk.payloads[length:]:
                left.appendleft(chunk._replace(payloads=rest, offsets=chunk.offsets[length:]))
            if keyed:
                keys, values = map(list, zip(*keyed, strict=True))
                payloads = self._prepare(chunk._replace(payloads=values, offsets=offsets)).payloads
                answers = list(map(codec.encode, answerer.many(payloads, self._decoder)))
                origins = (f"{chunk.stream}:{offset}".encode() for offset in offsets)
                outputs += map(Output, keys, answers, origins)
                size += sum(map(len, answers))
        self._producer.write(outputs, lambda reason: codec.encode(answerer.error(reason)))
        self._unwritten = left

    def _close(self) -> None:
        self._consumer.close()
        self._producer.close()
        self._client.close()
