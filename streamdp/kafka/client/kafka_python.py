"""The client interface on kafka-python's consumer, producer and admin client."""

import importlib.util
import itertools
import logging
import socket
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal
from uuid import UUID

import kafka
from kafka import OffsetAndMetadata, OffsetSpec, TopicPartition, errors
from kafka.admin import MemberToRemove
from kafka.coordinator.assignors.range import ConsumerProtocolAssignment, RangePartitionAssignor

from streamdp.errors import SettingsError, StreamdpError
from streamdp.kafka.background import Outage
from streamdp.kafka.client import base, exceptions, patches
from streamdp.kafka.client.base import End, Entry, Membership, Partition, Records, UsedOffset
from streamdp.kafka.client.config import ClientConfig
from streamdp.kafka.client.oauth import Tokens
from streamdp.sources.ledger import stream_name

# kafka-python logs every retry, and on some errors the bytes that it was reading.
_LOG = logging.getLogger("kafka")
_LOG.propagate = False
_LOG.setLevel(logging.INFO)
patches.apply()

_DEFAULTS = kafka.KafkaProducer.DEFAULT_CONFIG | kafka.KafkaConsumer.DEFAULT_CONFIG
_TEXTS = "sasl_kerberos_name", "sasl_kerberos_domain_name", "proxy_url"
_SIZES = "send_buffer_bytes", "receive_buffer_bytes"
_NO_DELAY = socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
# Properties with few values: the option that each sets, and what each value means there.
_CHOICES: dict[str, tuple[str, dict[str, Any]]] = {
    "compression.type": (
        "compression_type",
        {"none": None} | {codec: codec for codec in ("gzip", "snappy", "lz4", "zstd")},
    ),
    "socket.keepalive.enable": (
        "socket_options",
        {"false": [_NO_DELAY], "true": [_NO_DELAY, (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]},
    ),
}
_UNREADABLE = errors.CorruptRecordError, errors.UnsupportedCodecError
_PACKAGES = {"GSSAPI": "gssapi", "AWS_MSK_IAM": "botocore"}


def options(name: str, value: str) -> dict[str, Any]:
    """Return a property as the library's options, or nothing if it cannot take it."""
    if name in _CHOICES:
        key, meanings = _CHOICES[name]
        return {key: meanings[value.lower()]} if value.lower() in meanings else {}
    key = name.replace(".", "_")
    if type(default := _DEFAULTS.get(key)) is int or key in _SIZES:
        return {key: int(value)} if value.isdecimal() and len(value) <= 10 else {}
    return {key: value} if type(default) is str or key in _TEXTS else {}


def _as_keywords(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace(".", "_"): value for name, value in properties.items()}


def _error_name(error: Any) -> str:
    if isinstance(error, errors.CommitFailedError):
        return "REBALANCE_IN_PROGRESS"
    if type(error) is errors.KafkaError and "invalid records" in str(error):
        return "INVALID_RECORD"  # of another record in its batch
    return str(getattr(error, "message", None) or type(error).__name__)


@contextmanager
def _translated(kind: Literal["topic", "group"], which: str) -> Iterator[None]:
    try:
        yield
    except (Outage, StreamdpError, MemoryError):
        raise
    except Exception as error:  # socket, TLS and SASL errors come through unwrapped
        raise exceptions.translate(_error_name(error), kind, which) from None


def _at(partition: Partition) -> Any:
    return TopicPartition(partition.topic, partition.number)


def _commits(offsets: Mapping[Partition, int], token: str) -> dict[Any, Any]:
    return {_at(p): OffsetAndMetadata(at, token, base.NO_EPOCH) for p, at in offsets.items()}


class _LogCapture(logging.Handler):
    """Collects kafka-python's log, the only place where it says why it cannot connect."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text += f"{record.msg} {record.args!r}\n"


class LibraryClient:
    def __init__(self, config: ClientConfig) -> None:
        self._config, self._admin = config, None
        login, request_ms = config.login, config.request_ms
        if (package := _PACKAGES.get(login.mechanism)) and not importlib.util.find_spec(package):
            raise SettingsError(f"{login.mechanism} needs `pip install {package}`")
        self._tokens = login.oauth and Tokens(login.oauth)
        self._options: dict[str, Any] = {
            "client_id": config.client_id,
            "security_protocol": config.protocol,
            "ssl_context": config.tls and config.tls.context,
            "sasl_mechanism": login.mechanism or None,
            "sasl_plain_username": login.username,
            "sasl_plain_password": login.password,
            "sasl_oauth_token_provider": self._tokens,
            "request_timeout_ms": request_ms,
            "connections_max_idle_ms": max(540_000, 2 * request_ms),
            "bootstrap_timeout_ms": min(request_ms, 1000 * exceptions.CONNECT_SECONDS),
            "reconnect_backoff_max_ms": 1000,
        }

    def partitions(self, topics: Iterable[str]) -> dict[str, Partition]:
        found = []
        for topic in topics:
            with self._admin_call("topic", topic) as admin:
                (answer,) = admin.describe_topics([topic])
            if code := answer["error_code"]:
                raise exceptions.translate(_error_name(errors.for_code(code)), "topic", topic)
            uuid = answer.get("topic_id")
            topic_id = base.topic_id_text(UUID(uuid).bytes) if uuid else ""
            found += [
                Partition(topic, p["partition_index"], topic_id) for p in answer["partitions"]
            ]
        return {partition.stream: partition for partition in sorted(found)}

    def log_offsets(self, partitions: Collection[Partition], end: End) -> dict[str, int]:
        spec = OffsetSpec.EARLIEST if end == "oldest" else OffsetSpec.LATEST
        level = "read_committed" if end == "stable" else "read_uncommitted"
        with self._admin_call("topic", base.topics_of(partitions)) as admin:
            found = admin.list_partition_offsets(dict.fromkeys(map(_at, partitions), spec), level)
        return {stream_name(*at): answer.offset for at, answer in found.items()}

    def commits(self, group: str) -> list[UsedOffset]:
        with self._admin_call("group", group) as admin:
            found = admin.list_group_offsets(group)[group]
        commits = [(*at, c.offset, c.metadata) for at, c in found.items() if c.offset >= 0]
        return list(itertools.starmap(base.parse_commit, commits))

    def members(self, group: str) -> list[str] | None:
        with self._admin_call("group", group) as admin:
            found = admin.describe_groups([group])[group]
            if found["group_state"] == "Dead":
                return None
            if found["error"]:  # text such as "[Error 30] ..."
                raise errors.for_code(int(found["error"].split()[1].rstrip("]")))
        return [member["client_id"] for member in found["members"]]

    def alter_offsets(self, group: str, offsets: Mapping[Partition, int], token: str) -> None:
        with self._admin_call("group", group) as admin:
            for outcome in admin.alter_group_offsets(group, _commits(offsets, token)).values():
                if outcome is not errors.NoError:
                    raise outcome

    def create_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        wanted = {topic: {"num_partitions": partitions, "configs": config}}
        with self._admin_call("topic", topic) as admin:
            (answer,) = admin.create_topics(wanted, raise_errors=False)["topics"]
        name = _error_name(errors.for_code(answer["error_code"]))
        exceptions.check_creation(name, answer.get("error_message"), topic)

    def consumer(self, offsets: Mapping[Partition, int]) -> base.Consumer:
        sizes = _as_keywords(base.fetch_sizes(len(offsets)))
        return _Consumer(self._consumer(auto_offset_reset="none", **sizes), offsets)

    def producer(self, *, retry: bool) -> base.Producer:
        config = self._config
        producer = self._connect(
            _QuietProducer,
            acks="all",
            enable_idempotence=False,
            retries=float("inf") if retry else 0,
            max_in_flight_requests_per_connection=1,  # keeps the order through a retry
            linger_ms=config.linger_ms if retry else 0,
            batch_size=config.batch_bytes,
            max_request_size=config.max_request_bytes,
            max_block_ms=config.request_ms,
            delivery_timeout_ms=config.delivery_ms,
            metrics_enabled=False,
        )
        return _Producer(producer, 2 * config.request_seconds + config.delivery_ms / 1000)

    def member(self, membership: Membership) -> base.Member:
        connect = partial(
            self._consumer,
            metadata_max_age_ms=3000,  # so that added partitions are assigned
            partition_assignment_strategy=[_Assignor(membership)],
            **_as_keywords(membership.properties(self._config)),
        )
        admin_call = partial(self._admin_call, "group", membership.group)
        return _Member(self._config, membership, connect, self.members, admin_call=admin_call)

    def close(self) -> None:
        if self._admin is not None:
            self._admin.close()
            self._admin = None

    @contextmanager
    def _admin_call(self, kind: Literal["topic", "group"], which: str) -> Iterator[Any]:
        with _translated(kind, which):
            try:
                if (admin := self._admin) is None:
                    admin = self._admin = self._connect(kafka.KafkaAdminClient)
                    brokers = admin.describe_cluster()["brokers"]
                    self._config.remember_brokers((each["host"], each["port"]) for each in brokers)
                yield admin
            except Exception:
                self.close()  # it would go on asking a coordinator or a controller that has moved
                raise

    def _consumer(self, **options: Any) -> Any:
        return self._connect(
            kafka.KafkaConsumer,
            enable_auto_commit=False,
            isolation_level="read_committed",
            metrics_enabled=False,
            **options,
        )

    def _connect(self, kind: Any, **own: Any) -> Any:
        tuning = {k: v for k, v in self._config.tuning.items() if k in kind.DEFAULT_CONFIG}
        options = self._options | base.tuned(own, tuning, "metadata_max_age_ms")
        if self._tokens:
            self._tokens.token()  # fetched now, so that a failure gets its own message
        capture, networks = _LogCapture(), []

        def network(**config: Any) -> Any:
            networks.append(kind.DEFAULT_CONFIG["kafka_client"](**config))
            # The option of this name never reaches the requests, so a deleted topic would return.
            networks[-1].cluster.config["allow_auto_create_topics"] = False
            return networks[-1]

        _LOG.addHandler(capture)
        try:
            for servers in self._config.bootstrap_attempts():
                try:
                    return kind(**options, bootstrap_servers=servers, kafka_client=network)
                except Exception as error:
                    if networks:
                        networks.pop().close()  # or its thread would stay
                    if isinstance(error, errors.KafkaConfigurationError):
                        names = ", ".join([*tuning, "request_timeout_ms"]).replace("_", ".")
                        raise SettingsError(
                            f"kafka-python refuses these together: {names}"
                        ) from None
        finally:
            _LOG.removeHandler(capture)
        raise exceptions.diagnose(capture.text, self._config.servers, self._config.protocol)


class _Consumer:
    def __init__(self, consumer: Any, offsets: Mapping[Partition, int]) -> None:
        self._consumer, self._topics = consumer, base.topics_of(offsets)
        self._at = {partition.stream: _at(partition) for partition in offsets}
        self._buffered: list[Records] = []
        consumer.assign(list(self._at.values()))
        for partition, offset in offsets.items():
            consumer.seek(_at(partition), offset)

    def poll(self, seconds: float) -> list[Records]:
        buffered, self._buffered = self._buffered, []
        return buffered + self._poll(0 if buffered else seconds, base.POLL_RECORDS)

    def position(self, stream: str) -> int:
        with self._reading():
            return 0 if self._buffered else int(self._consumer.position(self._at[stream], 0))

    def pause_only(self, streams: Collection[str]) -> None:
        # Poll first. A pause would drop a pending error, and leave the client in an endless loop.
        self._buffered += self._poll(0, 1)
        for stream, at in self._at.items():
            (self._consumer.pause if stream in streams else self._consumer.resume)(at)

    def close(self) -> None:
        self._consumer.close(autocommit=False)

    def _poll(self, seconds: float, most: int) -> list[Records]:
        with self._reading():
            polled = self._consumer.poll(1000 * seconds, most)
        return [_records(stream_name(*at), records) for at, records in polled.items()]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (errors.OffsetOutOfRangeError, errors.LogTruncationError):
            raise exceptions.OffsetLost from None
        except MemoryError:
            raise
        except Exception as error:  # each codec has errors of its own
            if isinstance(error, errors.KafkaError) and not isinstance(error, _UNREADABLE):
                raise exceptions.translate(_error_name(error), "topic", self._topics) from None
            raise exceptions.UnreadableBatch from None


def _records(stream: str, records: list[Any]) -> Records:
    return Records(
        stream,
        [record.offset for record in records],
        [record.value for record in records],
        [record.headers for record in records],
        [record.leader_epoch for record in records],
        keys=(record.key for record in records),
        milliseconds=(record.timestamp for record in records),
    )


class _QuietProducer(kafka.KafkaProducer):  # type: ignore[misc]
    def close(self, *_: Any, **__: Any) -> None:
        """Close at once. At exit, an unsent message would cause a wait and a traceback."""
        with suppress(errors.KafkaError):
            super().close(timeout=0)


class _Producer:
    def __init__(self, producer: Any, timeout: float) -> None:
        self._producer, self._timeout = producer, timeout

    def send(self, topic: str, entries: Sequence[Entry], partition: int | None) -> list[int | None]:
        def unless_too_large(step: Any, *arguments: Any) -> Any:
            with suppress(errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
                return step(*arguments)

        with _translated("topic", topic):
            futures = [
                unless_too_large(self._producer.send, topic, value, key, list(headers), partition)
                for key, value, headers in entries
            ]
            # No flush: it fails whenever the client splits a batch that is too large for the topic.
            written = [future and unless_too_large(future.get, self._timeout) for future in futures]
        return [each and each.offset for each in written]

    def close(self) -> None:
        self._producer.close()


class _Assignor(RangePartitionAssignor):  # type: ignore[misc]
    """Assigns partitions round-robin. When `run` leads its group, it takes them all."""

    def __init__(self, membership: Membership) -> None:
        # `run` offers the name that every client has. Nobody else offers the other two.
        self.name = "range" if membership.role == "run" else f"streamdp-{membership.role}"
        self._instance = membership.instance

    def assign(self, cluster: Any, members: Sequence[Any]) -> dict[str, Any]:
        eligible = [m for m in members if self._instance in (None, m.group_instance_id)]
        assigned: dict[str, Any] = {member.member_id: defaultdict(list) for member in members}
        turns = itertools.count()
        for topic in sorted({topic for each in eligible for topic in each.metadata.topics}):
            ids = sorted(each.member_id for each in eligible if topic in each.metadata.topics)
            for number in sorted(cluster.partitions_for_topic(topic) or ()):
                assigned[ids[next(turns) % len(ids)]][topic].append(number)
        return {m: ConsumerProtocolAssignment(0, list(s.items()), b"") for m, s in assigned.items()}


class _Interruption(Exception):
    """Raised by a rebalance listener, which has no other way to end a poll."""


class _Member(base.Member, kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    """A member that joins within one long poll: a join that spans two may repeat, or never end."""

    def __init__(self, *arguments: Any, admin_call: Any) -> None:
        super().__init__(*arguments)
        self._admin_call, self._may_join = admin_call, False

    def on_partitions_assigned(self, assigned: Any) -> None:
        for at in assigned:
            self._consumer.pause(at)
            self._consumer.seek(at, 0)  # or it would look up a starting offset
        self._assignment = {stream_name(*at) for at in assigned}
        raise _Interruption

    def on_partitions_revoked(self, revoked: Any) -> None:
        self._assignment = None
        if not self._may_join:
            raise _Interruption

    def _subscribe(self) -> None:
        self._consumer.subscribe(list(self._membership.topics), listener=self)
        with _translated("group", self.group):  # or it might assign before it knows the partitions
            self._consumer.partitions_for_topic(self._membership.topics[0])

    def _leave(self) -> None:
        identity, self._may_join = self._consumer.group_metadata(), True
        self._consumer.close(autocommit=False, timeout_ms=1000)
        if identity.group_instance_id and identity.member_id:  # a static member does not leave
            member = MemberToRemove(identity.member_id, identity.group_instance_id)
            with suppress(Outage, StreamdpError), self._admin_call() as admin:
                admin.remove_group_members(self.group, [member])

    def _poll(self, seconds: float) -> None:
        self._may_join = seconds > 0
        if self._may_join or self._assignment is not None:
            with _translated("group", self.group):
                try:
                    self._consumer.poll(1000 * seconds)
                except errors.KafkaError as error:
                    if not isinstance(error.__cause__, _Interruption):
                        raise

    def _generation(self) -> object:
        identity = self._consumer.group_metadata()
        return identity.generation_id, identity.member_id

    def _has_foreign_member(self) -> bool:
        # The assignor's name keeps all others out, unless one brings the protocol of KIP-848.
        return self._members(self.group) is None

    def _commit(self, offsets: Mapping[Partition, int], token: str) -> None:
        with _translated("group", self.group):
            self._consumer.commit(_commits(offsets, token))
