"""The records that a scorer reads as one member of a consumer group."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from kafka import (
    ConsumerRebalanceListener,
    KafkaConsumer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)

from streamdp.errors import SettingsError
from streamdp.kafka.clients import connect, describe_topic, end_offsets, explained
from streamdp.kafka.config import ClientConfig
from streamdp.kafka.scorer_group import ScorerAssignor, own_offsets, shared_group
from streamdp.kafka.usage import SCORER_TOKEN
from streamdp.settings import KafkaSettings
from streamdp.sources.base import Chunk
from streamdp.sources.ledger import stream_name

log = logging.getLogger(__name__)

_POLL_MS = 500
_RECORDS_AT_ONCE = 2000
_FETCH_BYTES = 8 << 20
_NO_EPOCH = -1


class Taken(NamedTuple):
    chunk: Chunk
    keys: Sequence[bytes | None]


class _Assignments(ConsumerRebalanceListener):  # type: ignore[misc]
    count = 0

    def on_partitions_assigned(self, assigned: Any) -> None:
        self.count += 1

    def on_partitions_revoked(self, revoked: Any) -> None:
        pass


class Inbox:
    def __init__(self, config: ClientConfig, settings: KafkaSettings, admin: Any) -> None:
        assert settings.group
        self._settings, self._group, self._admin = settings, settings.group, admin
        self._subject = f"the group {settings.group!r} or its topics"
        self._timeout_ms = int(config.request_seconds * 1000)
        session_ms = int(config.session_seconds * 1000)
        self._consumer = connect(
            KafkaConsumer,
            config,
            group_id=settings.group,
            partition_assignment_strategy=[ScorerAssignor],
            enable_auto_commit=False,
            isolation_level="read_committed",
            # For a new partition, or one whose offset is gone. `begin` sees to a new group.
            auto_offset_reset="earliest",
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 4),
            max_poll_interval_ms=max(300_000, session_ms),
            metadata_max_age_ms=30_000,
            fetch_max_bytes=_FETCH_BYTES,
            metrics_enabled=False,
        )
        self._taken: dict[Any, Any] = {}  # the offsets after all that `take` gave
        self._assignments, self._checked = _Assignments(), 0

    def begin(self) -> int:
        """Checks the topics and the group. Gives the most partitions that a topic has."""
        partitions = {topic: self._partitions(topic) for topic in self._settings.topics}
        known = {partition.topic for partition in own_offsets(self._admin, self._group)}
        new = [each for topic in partitions.keys() - known for each in partitions[topic]]
        if new and not self._settings.from_beginning:
            self._start_at_the_end(new)
        return max(map(len, partitions.values()))

    def take(self) -> list[Taken]:
        """The caller must be done with all that it took before."""
        with explained(self._subject):
            try:
                if not self._consumer.subscription():
                    own_offsets(self._admin, self._group)
                    self._consumer.subscribe(
                        list(self._settings.topics), listener=self._assignments
                    )
                polled = self._consumer.poll(_POLL_MS, _RECORDS_AT_ONCE)
            except errors.InconsistentGroupProtocolError:
                raise shared_group(self._group) from None
            except errors.KafkaError:
                # The position may have passed records that were not handed out.
                self._consumer.unsubscribe()
                raise
        self._taken |= {at: _commit(records[-1].offset + 1) for at, records in polled.items()}
        return [
            Taken(
                Chunk(stream_name(*at), [r.value for r in records], [r.offset for r in records]),
                [record.key for record in records],
            )
            for at, records in polled.items()
        ]

    def commit(self) -> None:
        """Of all that was taken. After a rebalance, the next holder reads those records again."""
        # The client rejoins by itself, and a learner may have used the group meanwhile.
        if (assignments := self._assignments.count) != self._checked:
            own_offsets(self._admin, self._group)
            self._checked = assignments
        held = self._consumer.assignment()
        if offsets := {at: offset for at, offset in self._taken.items() if at in held}:
            with explained(self._subject), suppress(errors.CommitFailedError):
                self._consumer.commit(offsets, timeout_ms=self._timeout_ms)
        self._taken = {}

    def lag(self) -> dict[str, int]:
        """Of the partitions held now. Raises Outage if Kafka is away, where `take` is silent."""
        with explained(self._subject):
            if not (held := self._consumer.assignment()):
                self._admin.describe_cluster()
                return {}
            lag = {}
            for at, end in end_offsets(self._admin, held).items():
                with suppress(errors.IllegalStateError, KeyError):  # it was just handed on
                    if (position := self._consumer.position(at, _POLL_MS)) is not None:
                        lag[stream_name(*at)] = max(0, end - position)
            return lag

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(timeout_ms=1000)

    def _partitions(self, topic: str) -> list[Any]:
        if (found := describe_topic(self._admin, topic)) is None:
            raise SettingsError(f"there is no topic {topic!r}")
        return [TopicPartition(topic, each["partition_index"]) for each in found["partitions"]]

    def _start_at_the_end(self, partitions: list[Any]) -> None:
        """Committed at once, or a crash before the first output would move the start."""
        # Kafka refuses it if the group has members. Then their offsets hold.
        with explained(self._subject), suppress(errors.CommitFailedError):
            ends = end_offsets(self._admin, partitions)
            offsets = {at: _commit(end) for at, end in ends.items()}
            self._consumer.commit(offsets, timeout_ms=self._timeout_ms)
            log.info("scoring the records that come from now on; see --from-beginning")


def _commit(offset: int) -> Any:
    return OffsetAndMetadata(offset, SCORER_TOKEN, _NO_EPOCH)
