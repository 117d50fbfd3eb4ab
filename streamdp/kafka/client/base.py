"""The client interface that `kafka_python.py` and `confluent.py` implement.

No object is thread-safe. A transient failure raises Outage, and any other a StreamdpError.
tests/kafka/client/test_contract.py checks both clients against these docstrings.
"""

import base64
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, Literal, NamedTuple, Protocol

from streamdp.errors import PrivacyError
from streamdp.kafka.background import Outage
from streamdp.kafka.client.config import ClientConfig
from streamdp.kafka.client.exceptions import Rebalance
from streamdp.kafka.values.decoder import Headers, payload_of
from streamdp.limits import MAX_RECORD_BYTES
from streamdp.sources.ledger import stream_name

# Below the "stable" offset, no transaction is open.
End = Literal["oldest", "stable", "newest"]
Role = Literal["run", "workers", "scorers"]
Members = Callable[[str], list[str] | None]  # as `Client.members`

# streamdp's commits carry a token. Kafka's own tools and other consumers write none like it.
COMMIT_TOKEN = re.compile("[0-9a-f]{32}")
SCORER_TOKEN = "streamdp-scorer"
NO_EPOCH = -1
MAX_VALUE_BYTES = 32 << 20
FETCH_BYTES = 4 << 20
POLL_RECORDS = 2048


class Partition(NamedTuple):
    topic: str
    number: int
    topic_id: str  # empty if the broker gives topics no id

    @property
    def stream(self) -> str:
        return stream_name(self.topic, self.number)


def topic_id_text(uuid: bytes) -> str:
    """Format a topic's id as Kafka's own tools print it. An all-zero id becomes empty."""
    return base64.urlsafe_b64encode(uuid).decode().rstrip("=") if any(uuid) else ""


def topics_of(partitions: Iterable[Partition]) -> str:
    return ", ".join(sorted({partition.topic for partition in partitions}))


def fetch_sizes(partitions: int) -> dict[str, int]:
    """Return a consumer's properties. One fetch for each partition may wait in memory."""
    each = max(64 << 10, min(1 << 20, (16 << 20) // partitions))
    return {"fetch.max.bytes": FETCH_BYTES, "max.partition.fetch.bytes": each}


class UsedOffset(NamedTuple):
    """A commit or a claim: someone may have used a stream's records below this offset."""

    stream: str
    offset: int
    token: str  # a commit's metadata


def parse_commit(topic: str, number: int, offset: int, metadata: str | None) -> UsedOffset:
    """Build a commit, cutting off the zero or stray bytes that confluent-kafka adds to a token."""
    text = metadata or ""
    ours = re.match(f"{COMMIT_TOKEN.pattern}|{SCORER_TOKEN}", text)
    return UsedOffset(stream_name(topic, number), offset, ours[0] if ours else text.rstrip("\0"))


class Entry(NamedTuple):
    key: bytes | None
    value: bytes | None  # None is a tombstone, which deletes the key
    headers: Sequence[tuple[str, bytes]] = ()


class Records(NamedTuple):
    """One or more consecutive records of a partition. The iterables can be read only once."""

    stream: str
    offsets: list[int]
    values: list[bytes | None]
    headers: list[Headers | None]
    epochs: list[int]  # of the leaders that wrote them
    keys: Iterable[bytes | None]
    milliseconds: Iterable[int]  # in Unix time

    def payloads(self, largest: int = MAX_RECORD_BYTES) -> list[Any]:
        values: list[Any] = self.values
        if any(self.headers) or not all(values) or max(map(len, values)) > largest:
            return list(map(payload_of, values, self.headers, repeat(largest)))
        return values


class Membership(NamedTuple):
    group: str
    topics: Sequence[str]
    # Each role offers one assignor, so Kafka keeps `run` out of a group with the other two.
    role: Role
    instance: str | None = None  # a static member's id, with which a restart needs no rebalance

    def properties(self, config: ClientConfig) -> dict[str, Any]:
        """Return the member's properties. Its peers can see its client id, and so its role."""
        prefix = "" if self.role == "run" else f"streamdp.{self.role}."
        return {
            "client.id": prefix + config.client_id,
            "group.id": self.group,
            "group.instance.id": self.instance,
            "session.timeout.ms": config.session_ms,
            "heartbeat.interval.ms": min(500, config.session_ms // 4),
            "max.poll.interval.ms": max(60_000, config.session_ms),
        }


def tuned(own: dict[str, Any], tuning: dict[str, Any], max_age: str) -> dict[str, Any]:
    """Return a client's options. The user's win, but metadata stays as fresh as a member needs."""
    asked = str(tuning.get(max_age))  # to librdkafka, 0 and -1 mean never
    if max_age in own and not (asked.isdecimal() and 0 < int(asked) < own[max_age]):
        return own | tuning | {max_age: own[max_age]}
    return own | tuning


def has_role(client_id: str, role: Role) -> bool:
    return client_id.startswith(f"streamdp.{role}.")


class Consumer(Protocol):
    """Reads committed records from given offsets, in no group. After an Outage, close it."""

    def poll(self, seconds: float) -> list[Records]:
        """Return the next records. Raises OffsetLost or UnreadableBatch, never skips one."""

    def position(self, stream: str) -> int:
        """Return an offset below which all records were returned. It moves past markers."""

    def pause_only(self, streams: Collection[str]) -> None: ...

    def close(self) -> None: ...


class Producer(Protocol):
    def send(self, topic: str, entries: Sequence[Entry], partition: int | None) -> list[int | None]:
        """Write entries and return their offsets, or None for each that is too large.

        Waits for all replicas. After an Outage the entries may have been written, or may yet be.
        """

    def close(self) -> None: ...


class Member(ABC):
    """A consumer group member that commits offsets and reads no records.

    Kafka accepts a commit only from a member of the group's current generation. So if a member
    joins and then reads the offsets of its partitions, nobody else can move them before one of its
    own commits fails. But a client rejoins by itself when it is polled, and would then commit under
    the new generation. This class refuses that until `join` has been called again.
    """

    def __init__(
        self,
        config: ClientConfig,
        membership: Membership,
        connect: Callable[[], Any],
        members: Members,
    ) -> None:
        self._config, self._membership, self.group = config, membership, membership.group
        self._connect, self._members = connect, members
        self._consumer: Any = None
        self._assignment: set[str] | None = None  # set by the callbacks; None while rejoining
        self._joined: object = None
        self._checked_generation: object = None  # the last one checked for foreign members

    def join(self) -> set[str]:
        """Join the group and return the assigned streams, which only a rebalance changes.

        An assignment does not show who holds the other partitions, so a worker or a scorer raises
        PrivacyError if the group has a member of another kind.
        """
        if self._consumer is None:
            self._consumer = self._connect()
            self._subscribe()
        self._poll(0)
        deadline = time.monotonic() + self._config.session_seconds + self._config.request_seconds
        while self._assignment is None:
            if (left := deadline - time.monotonic()) <= 0:
                self.leave()
                raise Outage(f"cannot join the group {self.group!r} for now")
            self._poll(left)
        generation = self._generation()
        if self._membership.role != "run" and generation != self._checked_generation:
            if self._has_foreign_member():
                raise PrivacyError(
                    f"another consumer has joined the group {self.group!r}, and streamdp would "
                    "miss the records that it takes. Stop it or give it a group of its own, and "
                    "start again"
                )
            self._checked_generation = generation
        self._joined = generation, self._assignment
        return self._assignment

    def keep_alive(self) -> None:
        """Poll the group, and raise Rebalance after one. Call it often: rebalances wait for it."""
        if self._consumer is not None:
            self._poll(0)
            if self._is_current():
                return
            self.join()  # the other members wait for this one
        self._joined = None
        raise Rebalance(self.group)

    def commit(self, offsets: Mapping[Partition, int], token: str) -> None:
        """Commit offsets. After an Outage the commit may have landed, and may be repeated."""
        if not self._is_current():
            raise Rebalance(self.group)
        self._commit(offsets, token)

    def leave(self) -> None:
        """Leave now, so the next member need not wait for a session timeout. It may rejoin."""
        if self._consumer is not None:
            self._leave()
        self._consumer = self._assignment = None

    def _is_current(self) -> bool:
        assignment = self._assignment
        return assignment is not None and (self._generation(), assignment) == self._joined

    @abstractmethod
    def _subscribe(self) -> None: ...

    @abstractmethod
    def _poll(self, seconds: float) -> None:
        """Poll for up to `seconds`, and return soon after an assignment arrives."""

    @abstractmethod
    def _generation(self) -> object:
        """Return a value that identifies the group's generation and this member's id."""

    @abstractmethod
    def _has_foreign_member(self) -> bool: ...

    @abstractmethod
    def _commit(self, offsets: Mapping[Partition, int], token: str) -> None: ...

    @abstractmethod
    def _leave(self) -> None: ...


class Client(Protocol):
    """A connection to the cluster, made on first use. It never auto-creates a topic."""

    def partitions(self, topics: Iterable[str]) -> dict[str, Partition]:
        """Return the topics' current partitions by stream, sorted. Raises UnknownTopic."""

    def log_offsets(self, partitions: Collection[Partition], end: End) -> dict[str, int]: ...

    def commits(self, group: str) -> list[UsedOffset]:
        """Return the group's committed offsets on every topic that this user may describe."""

    def members(self, group: str) -> list[str] | None:
        """Return the members' client ids, or None for no group and perhaps for a KIP-848 one."""

    def alter_offsets(self, group: str, offsets: Mapping[Partition, int], token: str) -> None:
        """Commit without joining the group. Raises Rebalance if it has members."""

    def create_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        """Create the topic if absent, with default replication. Raises TopicRejected."""

    def consumer(self, offsets: Mapping[Partition, int]) -> Consumer: ...

    def producer(self, *, retry: bool) -> Producer: ...

    def member(self, membership: Membership) -> Member: ...

    def close(self) -> None: ...


def open_client(config: ClientConfig) -> Client:
    client: Client = config.library.LibraryClient(config)
    return client
