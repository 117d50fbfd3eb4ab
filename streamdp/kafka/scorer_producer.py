"""Writes a scorer's outputs, and returns only once Kafka has acknowledged every one."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from streamdp.errors import StreamdpError
from streamdp.kafka.client.base import Client, Entry, Producer
from streamdp.kafka.client.exceptions import UnknownTopic

log = logging.getLogger(__name__)

INPUT_HEADER = "streamdp.input"


class Output(NamedTuple):
    key: bytes | None
    value: bytes
    origin: str  # the input's topic:partition:offset


class ScorerProducer:
    def __init__(self, client: Client, topic: str) -> None:
        self._client, self._topic = client, topic
        self._producer: Producer | None = None

    def begin(self, partitions: int) -> None:
        try:
            self._client.partitions([self._topic])
        except UnknownTopic:
            self._client.create_topic(self._topic, partitions, {})
            log.info(
                "created the topic %r. Guard it as you do the records: scores tell about them",
                self._topic,
            )

    def write(self, outputs: Sequence[Output], too_large: bytes) -> None:
        """Write the outputs, with `too_large` in place of a value that the topic cannot take."""
        for output in self._send(outputs):
            # A client may refuse a whole batch for one of its messages.
            if self._send([output]) and self._send([output._replace(value=too_large)]):
                raise StreamdpError(
                    f"the key of {output.origin} is too large for the topic {self._topic!r}"
                )

    def close(self) -> None:
        if self._producer:
            self._producer.close()

    def _send(self, outputs: Sequence[Output]) -> list[Output]:
        """Send the outputs, and return those that were refused as too large."""
        self._producer = self._producer or self._client.producer(retry=True)
        entries = [Entry(o.key, o.value, [(INPUT_HEADER, o.origin.encode())]) for o in outputs]
        offsets = self._producer.send(self._topic, entries, None)
        return [output for output, at in zip(outputs, offsets, strict=True) if at is None]
