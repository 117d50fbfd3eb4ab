"""Publishes model documents to a compacted topic."""

import logging
import threading
import time

from streamdp.errors import SettingsError, StreamdpError
from streamdp.kafka.background import Background, Outage
from streamdp.kafka.client.base import MAX_VALUE_BYTES, Entry, open_client
from streamdp.kafka.client.config import client_config
from streamdp.kafka.topics.journal import Journal
from streamdp.settings import KafkaSettings

log = logging.getLogger(__name__)

_TOPIC_CONFIG = {
    "cleanup.policy": "compact",
    "max.message.bytes": str(MAX_VALUE_BYTES),
    # Kafka compacts only closed segments, and each model replaces the last.
    "segment.bytes": str(2 * MAX_VALUE_BYTES),
    "segment.ms": str(3_600_000),
}
_CLOSE_SECONDS = 1.5
_QUIET_SECONDS = 60


class ModelTopic:
    """Sends the newest document to partition 0, keyed by the group. It may skip older ones."""

    def __init__(self, settings: KafkaSettings) -> None:
        if not settings.model_topic or settings.model_topic in settings.topics:
            raise SettingsError("--model-topic must name a topic that holds no records")
        self._topic = settings.model_topic
        config = client_config(settings)
        self._key, self._client = config.group.encode(), open_client(config)
        self._journal = Journal(self._client, self._topic, _TOPIC_CONFIG)
        self._changed = threading.Condition()
        self._unsent: bytes | None = None
        self._warn_at = 0.0
        self._background = Background("kafka-models", self._step, self._finish)
        self._background.start()

    @property
    def outage(self) -> str | None:
        """Why the newest model has not reached the topic, or None."""
        return self._background.outage

    def check(self) -> None:
        """Raise if publishing an earlier document has failed permanently."""
        self._background.raise_failure()

    def publish(self, document: bytes) -> None:
        self.check()
        with self._changed:
            self._unsent = document
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            sent = self._changed.wait_for(lambda: self._unsent is None, _CLOSE_SECONDS)
        self._background.stop(timeout=0)
        if not sent:
            why = self._background.failure or self.outage or "the broker is slow"
            log.warning("the newest model may not have reached %r: %s", self._topic, why)

    def _finish(self) -> None:
        self._journal.close()
        self._client.close()

    def _step(self) -> None:
        with self._changed:
            document = self._changed.wait_for(lambda: self._unsent, timeout=1)
        if not document:
            return
        try:
            self._journal.append([Entry(self._key, document)])
        except (Outage, StreamdpError) as trouble:
            if time.monotonic() >= self._warn_at:
                self._warn_at = time.monotonic() + _QUIET_SECONDS
                log.warning("cannot publish to %r: %s", self._topic, trouble)
            raise
        with self._changed:
            if self._unsent is document:
                self._unsent = None
                self._changed.notify_all()
