"""Reads the newest model of each group from a model topic. It joins no group."""

import time
from typing import NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition

from streamdp.errors import SettingsError
from streamdp.kafka.background import Outage
from streamdp.kafka.clients import connect, describe_topic, end_offsets, explained
from streamdp.kafka.config import ClientConfig

MAX_GROUPS = 1000
_POLL_MS = 200
_RECORDS_AT_ONCE = 16


class Written(NamedTuple):
    document: bytes
    at: float  # in Unix time


class ModelReader:
    def __init__(self, config: ClientConfig, topic: str) -> None:
        self._admin = connect(KafkaAdminClient, config)
        self._consumer = connect(
            KafkaConsumer,
            config,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            fetch_max_wait_ms=_POLL_MS,
            metrics_enabled=False,
        )
        self._topic, self._patience = topic, 3 * config.request_seconds
        self._partition = TopicPartition(topic, 0)
        self._topic_id: object = None
        self._offset = 0
        self._newest: dict[str, Written] = {}

    def newest(self) -> dict[str, Written]:
        """By group, as of now. Raises Outage rather than give what is known to be older."""
        if (topic := describe_topic(self._admin, self._topic)) is None:
            raise Outage(f"there is no topic {self._topic!r}, which its learner would create")
        with explained(f"the topic {self._topic!r}"):
            end = end_offsets(self._admin, [self._partition])[self._partition]
            if topic["topic_id"] != self._topic_id or end < self._offset:
                self._topic_id, self._offset, self._newest = topic["topic_id"], 0, {}
            if self._offset < end:
                self._consumer.assign([self._partition])
                try:
                    self._read_to(end)
                finally:
                    self._consumer.unsubscribe()  # or it would create a deleted topic anew
        return self._newest

    def _read_to(self, end: int) -> None:
        consumer, deadline = self._consumer, time.monotonic() + self._patience
        consumer.seek(self._partition, self._offset)
        while self._offset < end:
            if time.monotonic() > deadline:
                raise Outage(f"the topic {self._topic!r} is slow to read")
            for record in consumer.poll(_POLL_MS, _RECORDS_AT_ONCE).get(self._partition, ()):
                group = (record.key or b"").decode(errors="replace")
                if record.value is None:
                    self._newest.pop(group, None)
                elif group in self._newest or len(self._newest) < MAX_GROUPS:
                    self._newest[group] = Written(record.value, record.timestamp / 1000)
                else:
                    raise SettingsError(
                        f"the topic {self._topic!r} has over {MAX_GROUPS} keys, so it is not "
                        "a model topic"
                    )
            self._offset = consumer.position(self._partition, _POLL_MS) or self._offset
