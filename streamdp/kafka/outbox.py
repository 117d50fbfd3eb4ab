"""Writes a scorer's outputs, and returns only once Kafka has acknowledged every one."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from kafka import KafkaProducer, errors

from streamdp.errors import StreamdpError
from streamdp.kafka.clients import connect, describe_topic, explained
from streamdp.kafka.config import ClientConfig

log = logging.getLogger(__name__)

INPUT_HEADER = "streamdp.input"
_LINGER_MS = 10
_TOO_LARGE = errors.MessageSizeTooLargeError, errors.RecordListTooLargeError


class Output(NamedTuple):
    key: bytes | None
    value: bytes
    origin: str  # the input's topic:partition:offset


class Outbox:
    def __init__(self, config: ClientConfig, topic: str, admin: Any) -> None:
        self._topic, self._admin = topic, admin
        self._patience = 3 * config.request_seconds
        request_ms = int(config.request_seconds * 1000)
        self._producer = connect(
            KafkaProducer,
            config,
            acks="all",
            # An output may come twice anyway. One request at a time keeps each key's order.
            enable_idempotence=False,
            max_in_flight_requests_per_connection=1,
            linger_ms=_LINGER_MS,
            batch_size=256 << 10,
            max_block_ms=request_ms,
            delivery_timeout_ms=request_ms + 1000,
            metrics_enabled=False,
        )

    def begin(self, partitions: int) -> None:
        if describe_topic(self._admin, self._topic) is not None:
            return
        subject = f"the creation of the topic {self._topic!r}"
        with explained(subject), suppress(errors.TopicAlreadyExistsError):
            wanted = {self._topic: {"num_partitions": partitions}}
            self._admin.create_topics(wanted, wait_for_metadata=True)
            log.info(
                "created the topic %r. Guard it as you do the records: scores tell about them",
                self._topic,
            )

    def write(self, outputs: Sequence[Output], too_large: bytes) -> None:
        """`too_large` is the value to write in the place of one that the topic cannot take."""
        with explained(f"the topic {self._topic!r}"):
            refused = self._send(outputs)
            if refused := self._send([output._replace(value=too_large) for output in refused]):
                raise StreamdpError(
                    f"the key of {refused[0].origin} is too large for the topic {self._topic!r}"
                )

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._producer.close(timeout=0)

    def _send(self, outputs: Sequence[Output]) -> list[Output]:
        """Gives those that are too large."""
        sent, refused = [], []
        for output in outputs:
            headers = [(INPUT_HEADER, output.origin.encode())]
            try:
                sent.append(
                    (output, self._producer.send(self._topic, output.value, output.key, headers))
                )
            except _TOO_LARGE:
                refused.append(output)
        # No flush: it fails whenever the client splits a batch that is too large for the topic.
        for output, future in sent:
            try:
                future.get(self._patience)
            except _TOO_LARGE:
                refused.append(output)
            except errors.InvalidRecordError:
                raise StreamdpError(
                    f"the topic {self._topic!r} refuses an output. If it is compacted, every "
                    "record needs a key"
                ) from None
        return refused
