"""Publishes model documents to a compacted topic."""

import logging
import threading
import time

from kafka import errors
from kafka.protocol.admin import CreateTopicsRequest
from kafka.protocol.producer import ProduceRequest
from kafka.record import MemoryRecordsBuilder

from streamdp.errors import SettingsError, StreamdpError
from streamdp.kafka.background import RETRY_SECONDS, Background, Outage
from streamdp.kafka.cluster import Cluster, Missing, check
from streamdp.kafka.config import Address, client_config
from streamdp.kafka.topics import leader_of, list_partitions
from streamdp.settings import KafkaSettings

log = logging.getLogger(__name__)

_MAX_DOCUMENT_BYTES = 32 << 20
_TOPIC_CONFIG = {
    "cleanup.policy": "compact",
    "max.message.bytes": str(_MAX_DOCUMENT_BYTES),
    # Kafka compacts only closed segments, and each model replaces the last.
    "segment.bytes": str(2 * _MAX_DOCUMENT_BYTES),
    "segment.ms": str(3_600_000),
}
_BROKER_DEFAULT = -1
_ALL_REPLICAS = -1
_CLOSE_SECONDS = 1.5
_QUIET_SECONDS = 60


class ModelTopic:
    """Sends the newest document to partition 0, keyed by the group. It may skip older ones."""

    def __init__(self, settings: KafkaSettings) -> None:
        if not settings.model_topic or settings.model_topic in settings.topics:
            raise SettingsError("--model-topic must name a topic that holds no records")
        self._topic = settings.model_topic
        self._key = (settings.group or "streamdp").encode()
        self._cluster = Cluster(client_config(settings, warn=False))
        self._changed = threading.Condition()
        self._unsent: bytes | None = None
        self._warn_at = 0.0
        self._background = Background("kafka-models", self._step, self._cluster.close)
        self._background.start()

    @property
    def outage(self) -> str | None:
        """Why the newest model has not reached the topic."""
        return self._background.outage

    def publish(self, document: bytes) -> None:
        """Raises if an earlier document met a refusal that waiting cannot cure."""
        self._background.raise_failure()
        with self._changed:
            self._unsent = document
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            sent = self._changed.wait_for(lambda: self._unsent is None, _CLOSE_SECONDS)
        self._background.stop(patience=0)
        if not sent:
            why = self._background.failure or self.outage or "the broker is slow"
            log.warning("the newest model may not have reached %r: %s", self._topic, why)

    def _step(self) -> None:
        with self._changed:
            document = self._changed.wait_for(lambda: self._unsent, timeout=1)
        if not document:
            return
        try:
            self._send(document)
        except (Outage, StreamdpError) as trouble:
            if time.monotonic() >= self._warn_at:
                self._warn_at = time.monotonic() + _QUIET_SECONDS
                log.warning("cannot publish to %r: %s", self._topic, trouble)
            raise
        with self._changed:
            if self._unsent is document:
                self._unsent = None
                self._changed.notify_all()

    def _send(self, document: bytes) -> None:
        batch = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=0)
        batch.append(timestamp=None, key=self._key, value=document)
        batch.close()
        Topic = ProduceRequest.TopicProduceData
        data = Topic.PartitionProduceData(index=0, records=batch.buffer())
        request = ProduceRequest(
            transactional_id=None,
            acks=_ALL_REPLICAS,
            timeout_ms=int(self._cluster.config.request_seconds * 1000),
            topic_data=[Topic(name=self._topic, partition_data=[data])],
            max_version=9,
        )
        response = self._cluster.ask(self._leader(), request)
        code = response.responses[0].partition_responses[0].error_code
        if code in (errors.MessageSizeTooLargeError.errno, errors.RecordListTooLargeError.errno):
            raise StreamdpError(
                f"a model of {len(document)} bytes is too large for the topic {self._topic!r}; "
                "raise the topic's max.message.bytes"
            )
        check(code, f"the topic {self._topic!r}")

    def _leader(self) -> Address:
        def look() -> Address:
            return leader_of(next(iter(list_partitions(self._cluster, [self._topic]).values())))

        try:
            return look()
        except Missing:
            self._create()
        time.sleep(RETRY_SECONDS)  # until the brokers know of it
        return look()

    def _create(self) -> None:
        Topic = CreateTopicsRequest.CreatableTopic
        topic = Topic(
            name=self._topic,
            num_partitions=1,
            replication_factor=_BROKER_DEFAULT,
            assignments=[],
            configs=[Topic.CreatableTopicConfig(name=k, value=v) for k, v in _TOPIC_CONFIG.items()],
        )
        response = self._cluster.ask_any(
            lambda: CreateTopicsRequest(topics=[topic], timeout_ms=5000, validate_only=False)
        )
        if (code := response.topics[0].error_code) != errors.TopicAlreadyExistsError.errno:
            check(code, f"creating the topic {self._topic!r}")
