"""Writes a scorer's outputs, and returns only once Kafka has acknowledged every one."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from streamdp.errors import StreamdpError
from streamdp.formats.base import Rejection
from streamdp.kafka.client.base import Client, Entry, Producer
from streamdp.kafka.client.exceptions import RecordRefused, UnknownTopic

log = logging.getLogger(__name__)

INPUT_HEADER = "streamdp.input"
LARGE_ANSWER = Rejection("the answer is too large for the output topic")
LARGE_KEY = Rejection("the key is too large for the output topic")


class Output(NamedTuple):
    key: bytes | None
    value: bytes
    origin: bytes  # the input's topic:partition:offset


class ScorerProducer:
    def __init__(self, client: Client, topic: str) -> None:
        self._client, self._topic = client, topic
        self._producer: Producer | None = None
        self._needs_keys = False

    def begin(self, partitions: int) -> None:
        try:
            self._client.partitions([self._topic])
        except UnknownTopic:
            self._client.create_topic(self._topic, partitions, {})
            log.info(
                "created the topic %r. Guard it as you do the records: scores tell about them",
                self._topic,
            )

    def write(self, outputs: Sequence[Output], error: Callable[[Rejection], bytes]) -> None:
        """Write the outputs, with an error in place of each that the topic cannot take."""
        for output in self._send(outputs):
            tries = (
                output,  # a client may refuse a whole batch for one of its messages
                output._replace(value=error(LARGE_ANSWER)),
                output._replace(key=output.origin, value=error(LARGE_KEY)),
            )
            if all(self._send([each]) for each in tries):
                raise StreamdpError(
                    f"even an error is too large for the topic {self._topic!r}; raise its "
                    "max.message.bytes"
                )

    def close(self) -> None:
        if self._producer:
            self._producer.close()

    def _send(self, outputs: Sequence[Output]) -> list[Output]:
        """Send the outputs, and return those that were refused as too large."""
        self._producer = self._producer or self._client.producer(retry=True)
        entries = [
            Entry(
                origin if key is None and self._needs_keys else key, value, [(INPUT_HEADER, origin)]
            )
            for key, value, origin in outputs
        ]
        try:
            offsets = self._producer.send(self._topic, entries, None)
        except RecordRefused:
            if self._needs_keys:
                raise
            self._needs_keys = True  # the topic is compacted
            return self._send(outputs)
        return [output for output, at in zip(outputs, offsets, strict=True) if at is None]
