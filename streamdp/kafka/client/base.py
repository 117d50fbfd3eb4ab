"""All that streamdp asks of a Kafka client. `kafka_python.py` and `confluent.py` provide it.

Each object is for one thread at a time. Trouble that may pass is raised as an Outage, and all else
as a StreamdpError. tests/kafka/client/test_contract.py holds both clients to what is said here.
"""

import base64
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, Literal, NamedTuple, Protocol

from streamdp.kafka.background import Outage
from streamdp.kafka.client.config import ClientConfig
from streamdp.kafka.client.exceptions import Rebalance, foreign_member_error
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
    """As Kafka's own tools print a topic's id."""
    return base64.urlsafe_b64encode(uuid).decode().rstrip("=") if any(uuid) else ""


def topics_of(partitions: Iterable[Partition]) -> str:
    return ", ".join(sorted({partition.topic for partition in partitions}))


def partition_fetch_bytes(partitions: int) -> int:
    """One fetch for each partition may wait in memory."""
    return max(64 << 10, min(1 << 20, (16 << 20) // partitions))


class UsedOffset(NamedTuple):
    """A commit or a claim: someone may have used a stream's records below this offset."""

    stream: str
    offset: int
    token: str  # a commit's metadata


def parse_commit(topic: str, number: int, offset: int, metadata: str | None) -> UsedOffset:
    """confluent-kafka writes a zero byte after a token, and reads stray bytes after one without."""
    text = metadata or ""
    ours = re.match(f"{COMMIT_TOKEN.pattern}|{SCORER_TOKEN}", text)
    return UsedOffset(stream_name(topic, number), offset, ours[0] if ours else text.rstrip("\0"))


class Entry(NamedTuple):
    key: bytes | None
    value: bytes | None  # None deletes the key
    headers: Sequence[tuple[str, bytes]] = ()


class Records(NamedTuple):
    """Consecutive records of one partition, at least one. The iterables can be read once."""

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
    # Each offers one assignor. Kafka then keeps `run` out of a group with the other two.
    role: Role
    instance: str | None = None  # a static member's id, with which a restart needs no rebalance

    def client_id(self, usual: str) -> str:
        """It is all that both clients let a member show of itself. `run` has no peers to tell."""
        return usual if self.role == "run" else f"streamdp.{self.role}.{usual}"


def has_role(client_id: str, role: Role) -> bool:
    return client_id.startswith(f"streamdp.{role}.")


class Consumer(Protocol):
    """Reads committed records from given offsets, in no group. After an Outage, close it."""

    def poll(self, seconds: float) -> list[Records]:
        """Raises OffsetLost or Unreadable rather than pass over a record."""

    def position(self, stream: str) -> int:
        """All records below it were given. It passes offsets that hold none, such as markers."""

    def pause_only(self, streams: Collection[str]) -> None: ...

    def close(self) -> None: ...


class Producer(Protocol):
    def send(self, topic: str, entries: Sequence[Entry], partition: int | None) -> list[int | None]:
        """Their offsets, once all replicas have them; None for those refused as too large.

        After an Outage they may have been written, or may yet be.
        """

    def close(self) -> None: ...


class Member(ABC):
    """A place in a consumer group. It reads no records.

    Kafka accepts a commit only from a member of the group's present generation. So if a member
    joins and then reads the offsets of its share, nobody else can move them before one of its own
    commits fails. But a client rejoins by itself when it is polled, and would then commit under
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
        self._checked_generation: object = None  # the generation whose members were looked at

    def join(self) -> set[str]:
        """The streams of its share. Without a rebalance, they stay as they were.

        A share does not show who has the rest, so a worker or a scorer raises PrivacyError if the
        group has a member of another kind.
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
                raise foreign_member_error(self.group)
            self._checked_generation = generation
        self._joined = generation, self._assignment
        return self._assignment

    def keep_alive(self) -> None:
        """Call it often: a rebalance waits for it. Raises Rebalance if there was one."""
        if self._consumer is not None:
            self._poll(0)
            if self._is_current():
                return
            self.join()  # the others wait until it has
        self._joined = None
        raise Rebalance(self.group)

    def commit(self, offsets: Mapping[Partition, int], token: str) -> None:
        """After an Outage it may have landed, and may be repeated."""
        if not self._is_current():
            raise Rebalance(self.group)
        self._commit(offsets, token)

    def leave(self) -> None:
        """Or the next member waits for this one's session to expire. It may join again."""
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
        """It returns soon after a share has come."""

    @abstractmethod
    def _generation(self) -> object:
        """With the member's id."""

    @abstractmethod
    def _has_foreign_member(self) -> bool: ...

    @abstractmethod
    def _commit(self, offsets: Mapping[Partition, int], token: str) -> None: ...

    @abstractmethod
    def _leave(self) -> None: ...


class Client(Protocol):
    """It connects when it is first needed, and never has a topic created by asking for it."""

    def partitions(self, topics: Iterable[str]) -> dict[str, Partition]:
        """By stream, sorted, as the brokers know them now. Raises Missing."""

    def log_offsets(self, partitions: Collection[Partition], end: End) -> dict[str, int]: ...

    def commits(self, group: str) -> list[UsedOffset]:
        """On every topic that this user may see."""

    def members(self, group: str) -> list[str] | None:
        """Their client ids. None for no group, and perhaps for one with KIP-848's protocol."""

    def alter_offsets(self, group: str, offsets: Mapping[Partition, int], token: str) -> None:
        """Raises Rebalance if the group has members."""

    def create_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        """With the broker's own replication, unless it exists. Raises Disallowed."""

    def consumer(self, offsets: Mapping[Partition, int]) -> Consumer: ...

    def producer(self, *, retry: bool) -> Producer: ...

    def member(self, membership: Membership) -> Member: ...

    def close(self) -> None: ...


def open_client(config: ClientConfig) -> Client:
    client: Client = config.library.LibraryClient(config)
    return client
