"""The client interface on confluent-kafka, which wraps librdkafka."""

import ssl
import struct
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import compress, groupby
from typing import Any, Literal

import confluent_kafka as rdkafka
from confluent_kafka import KafkaException, Message, TopicPartition, admin

from streamdp.errors import SettingsError
from streamdp.kafka.client import base, exceptions
from streamdp.kafka.client.base import End, Entry, Membership, Partition, Records, UsedOffset
from streamdp.kafka.client.config import USUAL_REQUEST_MS, ClientConfig
from streamdp.kafka.values.decoder import Headers
from streamdp.sources.ledger import stream_name

_QUIET = {"log_level": 0}
_REFRESH = "topic.metadata.refresh.interval.ms"
_SPELLINGS = {
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "send.buffer.bytes": "socket.send.buffer.bytes",
    "receive.buffer.bytes": "socket.receive.buffer.bytes",
}
_DENIAL_SECONDS = 0.5
_TOO_LARGE = {"MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE"}
_LOST = ("_AUTO_OFFSET_RESET", "_LOG_TRUNCATION", "OFFSET_OUT_OF_RANGE")
_UNREADABLE = ("_BAD_MSG", "_BAD_COMPRESSION", "_NOT_IMPLEMENTED", "INVALID_MSG")


def options(name: str, value: str) -> dict[str, Any]:
    """Return a property as the library's options, or nothing if it cannot take it."""
    found = {_SPELLINGS.get(name, name): value}
    try:
        admin.AdminClient(found | _QUIET)  # with no servers, it connects to nothing
    except KafkaException as error:
        return found if "Failed to create" in error.args[0].str() else {}  # it needs others
    except (TypeError, ValueError):  # the property takes a Python object
        return {}
    return found


def _security(config: ClientConfig) -> dict[str, str]:
    login, tls = config.login, config.tls
    found = {
        "security.protocol": config.protocol,
        "sasl.mechanism": login.mechanism,
        "sasl.username": login.username,
        "sasl.password": login.password,
    }
    if tls:
        found |= {
            "ssl.ca.pem": tls.authorities,
            "ssl.certificate.pem": tls.certificates,
            "ssl.key.pem": tls.key,
            "ssl.key.password": tls.password,
            "ssl.endpoint.identification.algorithm": "https"
            if tls.context.check_hostname
            else "none",
        }
    if oauth := login.oauth:
        endpoint = oauth.endpoint
        # This lists the system's authorities, but no certificate that a server has signed itself.
        trusted = endpoint.tls.get_ca_certs(binary_form=True) if endpoint.tls else []
        found |= {
            "https.ca.pem": "".join(map(ssl.DER_cert_to_PEM_cert, trusted)) + oauth.authorities,
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": endpoint.origin + endpoint.path + endpoint.query,
            "sasl.oauthbearer.client.id": oauth.client_id,
            "sasl.oauthbearer.client.secret": oauth.secret,
            "sasl.oauthbearer.scope": oauth.scope,
            "sasl.oauthbearer.extensions": oauth.extensions,
        }
    return {name: value for name, value in found.items() if value}


@contextmanager
def _translated(kind: Literal["topic", "group"], which: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        error = exception.args[0]
        fenced = error.name() == "_FATAL" and "fenced" in error.str()
        raise exceptions.translate(
            "FENCED_INSTANCE_ID" if fenced else error.name(), kind, which
        ) from None


def _check(answers: list[Any]) -> list[Any]:
    """Return the per-partition results, or raise the first error among them."""
    for answer in answers:
        if answer.error:
            raise KafkaException(answer.error)
    return answers


def _parse_commit(commit: Any) -> UsedOffset:
    try:
        metadata = commit.metadata
    except UnicodeDecodeError as error:
        metadata = error.object.decode(errors="replace")
    return base.parse_commit(commit.topic, commit.partition, commit.offset, metadata)


def _commits(offsets: Mapping[Partition, int], token: str) -> list[Any]:
    return [TopicPartition(p.topic, p.number, offset, token) for p, offset in offsets.items()]


def _committed(consumer: Any, wanted: list[Any], seconds: float) -> Any:
    """Fetch committed offsets. If the group is denied, that times out, and only a poll says why."""
    with suppress(KafkaException):
        return consumer.committed(wanted, _DENIAL_SECONDS)
    _raise_if_denied(consumer)
    try:
        return consumer.committed(wanted, seconds)
    except KafkaException:
        _raise_if_denied(consumer)
        raise


def _raise_if_denied(consumer: Any) -> None:
    for message in consumer.consume(100, 0):
        if message.error().name() == "GROUP_AUTHORIZATION_FAILED":
            raise KafkaException(message.error())


class LibraryClient:
    def __init__(self, config: ClientConfig) -> None:
        self._config, self._admin, self._errors = config, None, list[Any]()
        self._has_joined = False
        # A request to a dead broker takes all of this time to fail.
        self._seconds = 3 if config.request_ms == USUAL_REQUEST_MS else config.request_seconds
        self._options = _QUIET | {
            "client.id": config.client_id,
            "socket.timeout.ms": min(300_000, config.request_ms),
            "reconnect.backoff.max.ms": 1000,
            "allow.auto.create.topics": False,
            "enable.metrics.push": False,  # its counts of bytes would tell how long records are
            **_security(config),
        }

    def partitions(self, topics: Iterable[str]) -> dict[str, Partition]:
        found = []
        for topic in topics:
            with self._admin_call("topic", topic) as conn:
                named = rdkafka.TopicCollection([topic])
                futures = conn.describe_topics(named, request_timeout=self._seconds)
                answer = futures[topic].result()
            uuid = answer.topic_id
            halves = uuid.get_most_significant_bits(), uuid.get_least_significant_bits()
            topic_id = base.topic_id_text(struct.pack(">qq", *halves))
            found += [Partition(topic, each.id, topic_id) for each in answer.partitions]
        return {partition.stream: partition for partition in sorted(found)}

    def log_offsets(self, partitions: Collection[Partition], end: End) -> dict[str, int]:
        spec = admin.OffsetSpec.earliest() if end == "oldest" else admin.OffsetSpec.latest()
        level = rdkafka.IsolationLevel["READ_COMMITTED" if end == "stable" else "READ_UNCOMMITTED"]
        wanted = {TopicPartition(p.topic, p.number): spec for p in partitions}
        with self._admin_call("topic", base.topics_of(partitions)) as conn:
            found = conn.list_offsets(wanted, isolation_level=level, request_timeout=self._seconds)
            ends = {stream_name(p.topic, p.partition): f.result().offset for p, f in found.items()}
            if min(ends.values()) < 0:  # it gives no error if it cannot reach a leader
                raise KafkaException(rdkafka.KafkaError(rdkafka.KafkaError.LEADER_NOT_AVAILABLE))
        return ends

    def commits(self, group: str) -> list[UsedOffset]:
        # The admin client could list them, but crashes the process if the coordinator is moving.
        with self._admin_call("group", group) as conn, closing(self._non_member(group)) as consumer:
            topics = conn.list_topics(timeout=self._config.request_seconds).topics
            wanted = [TopicPartition(t, number) for t in topics for number in topics[t].partitions]
            found = _check(wanted and _committed(consumer, wanted, self._config.request_seconds))
        return [_parse_commit(each) for each in found if each.offset >= 0]

    def members(self, group: str) -> list[str] | None:
        self.close()  # a request to a coordinator that has gone can abort the process
        found = self._describe(group)
        return None if found.state.name == "DEAD" else [each.client_id for each in found.members]

    def alter_offsets(self, group: str, offsets: Mapping[Partition, int], token: str) -> None:
        with _translated("group", group), closing(self._non_member(group)) as consumer:
            _check(consumer.commit(offsets=_commits(offsets, token), asynchronous=False))

    def create_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        wanted = [admin.NewTopic(topic, partitions, config=dict(config))]
        with self._admin_call("topic", topic) as conn:
            failure = conn.create_topics(wanted)[topic].exception()
        if failure:
            exceptions.check_creation(failure.args[0].name(), failure.args[0].str(), topic)

    def consumer(self, offsets: Mapping[Partition, int]) -> base.Consumer:
        options = base.fetch_sizes(len(offsets)) | {
            "queued.max.messages.kbytes": base.FETCH_BYTES >> 10,
            "queued.min.messages": 8 * base.POLL_RECORDS,
            "fetch.queue.backoff.ms": 5,
            "group.id": self._config.group,  # required, though it never joins or commits
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "check.crcs": True,
        }
        return _Consumer(self._connect(rdkafka.Consumer, options), offsets)

    def producer(self, *, retry: bool) -> base.Producer:
        options = {
            "acks": "all",
            "retries": 1 << 30 if retry else 0,
            "max.in.flight": 1,  # keeps the order through a retry
            "linger.ms": self._config.linger_ms if retry else 0,
            "batch.size": self._config.batch_bytes,
            "message.max.bytes": self._config.max_request_bytes,
            "message.timeout.ms": self._config.delivery_ms,
            "partitioner": "murmur2_random",  # as Java's client and kafka-python have it
        }
        return _Producer(self._connect(rdkafka.Producer, options))

    def member(self, membership: Membership) -> base.Member:
        options = membership.properties(self._config) | {
            _REFRESH: 3000,  # so that added partitions are assigned
            # librdkafka takes no custom assignor, so the roles use different built-in ones.
            "partition.assignment.strategy": "range" if membership.role == "run" else "roundrobin",
            "enable.auto.commit": False,
        }

        def connect() -> Any:
            # Only on the first join: this request can abort the process if a broker stops.
            if membership.instance and not self._has_joined:
                self._await_empty(membership.group, membership.instance)
            self._has_joined = True
            return self._connect(rdkafka.Consumer, options)

        return _Member(self._config, membership, connect, self.members)

    def close(self) -> None:
        self._admin = None

    def _non_member(self, group: str) -> Any:
        return self._connect(rdkafka.Consumer, {"group.id": group, "enable.auto.commit": False})

    def _await_empty(self, group: str, instance: str) -> None:
        """Wait until no other member is left. A second `run` that joined would stop both."""
        deadline = time.monotonic() + self._config.session_seconds + 2  # a dead one's session ends
        while time.monotonic() < deadline:
            if all(m.group_instance_id == instance for m in self._describe(group).members):
                return
            time.sleep(0.2)
        raise exceptions.translate("INCONSISTENT_GROUP_PROTOCOL", "group", group)

    def _describe(self, group: str) -> Any:
        with self._admin_call("group", group) as conn:
            found = conn.describe_consumer_groups([group], request_timeout=self._seconds)
            return found[group].result()

    @contextmanager
    def _admin_call(self, kind: Literal["topic", "group"], which: str) -> Iterator[Any]:
        conn = self._admin = self._admin if self._admin is not None else self._connect_admin()
        conn.poll(0)
        self._errors.clear()
        with _translated(kind, which):
            try:
                yield conn
            except KafkaException as error:
                if error.args[0].name() != "UNKNOWN_TOPIC_OR_PART":
                    self.close()  # or it would stick to a dead broker or an old epoch for minutes
                raise

    def _connect_admin(self) -> Any:
        conn = self._connect(admin.AdminClient, {"error_cb": self._errors.append})
        seconds = min(self._config.request_seconds, exceptions.CONNECT_SECONDS)
        with suppress(KafkaException):
            # `describe_cluster` aborts the process if no broker is live. Any one topic will do.
            if brokers := conn.list_topics("__consumer_offsets", timeout=seconds).brokers:
                self._config.remember_brokers((each.host, each.port) for each in brokers.values())
            return conn
        conn.poll(0)
        reported = "\n".join(error.str() for error in self._errors)
        self._errors.clear()
        raise exceptions.diagnose(reported, self._config.servers, self._config.protocol)

    def _connect(self, kind: Any, own: dict[str, Any]) -> Any:
        servers = {"bootstrap.servers": ",".join(self._config.bootstrap_attempts()[0])}
        try:
            return kind(self._options | servers | base.tuned(own, self._config.tuning, _REFRESH))
        except KafkaException as error:
            # Each value has passed `options`, so this message holds only names.
            why = error.args[0].str().partition(": ")[2]
            raise SettingsError(f"confluent-kafka refuses these client properties: {why}") from None


class _Consumer:
    """A consumer that buffers before it pauses, as librdkafka then drops what it has fetched."""

    def __init__(self, consumer: Any, offsets: Mapping[Partition, int]) -> None:
        self._consumer, self._topics = consumer, base.topics_of(offsets)
        self._partitions = {partition.stream: partition for partition in offsets}
        self._next = {partition.stream: (at, base.NO_EPOCH) for partition, at in offsets.items()}
        self._several_topics = len({partition.topic for partition in offsets}) > 1
        self._paused = set(self._partitions)
        self._buffered: list[Records] = []
        self._error: Any = None
        self.pause_only(())

    def poll(self, seconds: float) -> list[Records]:
        may_poll = not (self._buffered or self._error)
        if may_poll and (first := self._consumer.poll(seconds)) is not None:
            self._buffer([first, *self._consumer.consume(base.POLL_RECORDS - 1, 0)])
        buffered, self._buffered = self._buffered, []
        if buffered or not self._error:
            return buffered
        if (name := self._error.name()) in _LOST + _UNREADABLE:
            raise exceptions.OffsetLost if name in _LOST else exceptions.UnreadableBatch
        raise exceptions.translate(name, "topic", self._topics)

    def position(self, stream: str) -> int:
        # librdkafka's position runs one ahead at the end of a partition, which would lose a record.
        return 0 if self._buffered else self._next[stream][0]

    def pause_only(self, streams: Collection[str]) -> None:
        if pausing := set(streams) - self._paused:
            self._buffer(self._consumer.consume(100 * base.POLL_RECORDS, 0))
            self._consumer.incremental_unassign([self._position_of(stream) for stream in pausing])
        # librdkafka's `resume` may take a second.
        if resuming := self._paused - set(streams):
            self._consumer.incremental_assign([self._position_of(stream) for stream in resuming])
        self._paused = set(streams)

    def close(self) -> None:
        self._consumer.close()

    def _position_of(self, stream: str) -> Any:
        (topic, number, _), (offset, epoch) = self._partitions[stream], self._next[stream]
        return TopicPartition(topic, number, offset, leader_epoch=epoch)

    def _buffer(self, messages: list[Any]) -> None:
        if self._error:  # messages after an error may have skipped records
            return
        errors, start = list(map(Message.error, messages)), 0
        for at in compress(range(len(errors)), errors) if any(errors) else ():
            self._buffer_records(messages[start:at])
            start, name = at + 1, errors[at].name()
            if name == "_PARTITION_EOF":
                stream = stream_name(messages[at].topic(), messages[at].partition())
                self._next[stream] = messages[at].offset(), self._next[stream][1]
            elif name != "GROUP_AUTHORIZATION_FAILED":  # expected: the group is never used
                self._error = errors[at]
                return
        self._buffer_records(messages[start:])

    def _buffer_records(self, messages: list[Any]) -> None:
        by_topic = groupby(messages, Message.topic) if self._several_topics else [(None, messages)]
        for _, of_topic in by_topic:
            for number, run in groupby(of_topic, Message.partition):
                records = _records(number, list(run))
                self._buffered.append(records)
                self._next[records.stream] = records.offsets[-1] + 1, records.epochs[-1]


def _records(number: int, messages: list[Any]) -> Records:
    headers: list[Headers | None] = []
    each = map(Message.headers, messages)
    while len(headers) < len(messages):
        try:
            headers.extend(each)
        except (UnicodeError, SystemError):
            headers.append(None)  # a name is not UTF-8; asking again would crash the process
    first, last = messages[0], messages[-1]
    # Offsets and epochs only rise, so the first and last message usually give them all.
    offsets = list(range(first.offset(), last.offset() + 1)[: len(messages) + 1])
    epochs = [_epoch(first)] * len(messages)
    return Records(
        stream_name(first.topic(), number),
        offsets if len(offsets) == len(messages) else list(map(Message.offset, messages)),
        list(map(Message.value, messages)),
        headers,
        epochs if epochs[0] == _epoch(last) else list(map(_epoch, messages)),
        keys=map(Message.key, messages),
        milliseconds=(message.timestamp()[1] for message in messages),
    )


def _epoch(message: Any) -> int:
    return base.NO_EPOCH if (epoch := message.leader_epoch()) is None else int(epoch)


class _Producer:
    def __init__(self, producer: Any) -> None:
        self._producer = producer

    def send(self, topic: str, entries: Sequence[Entry], partition: int | None) -> list[int | None]:
        offsets: list[int | None] = [None] * len(entries)
        failures = []

        def delivered(index: int, error: Any, message: Any) -> None:
            if error:
                failures.append(error)
            else:
                offsets[index] = message.offset()

        number = -1 if partition is None else partition
        for index, (key, value, headers) in enumerate(entries):
            try:
                note = partial(delivered, index)
                self._producer.produce(topic, value, key, number, note, headers=list(headers))
            except KafkaException as error:
                failures.append(error.args[0])
        self._producer.flush()  # message.timeout.ms bounds it
        for name in {error.name() for error in failures} - _TOO_LARGE:
            raise exceptions.translate(name, "topic", topic)
        return offsets

    def close(self) -> None:
        self._producer.purge()


class _Member(base.Member):
    def _subscribe(self) -> None:
        topics = list(self._membership.topics)
        self._consumer.subscribe(topics, on_assign=self._on_assign, on_revoke=self._on_revoke)

    def _leave(self) -> None:
        with suppress(KafkaException):
            self._consumer.unsubscribe()  # a static member that only closes does not leave
            self._consumer.poll(0.05)
        self._consumer.close()

    def _on_assign(self, consumer: Any, partitions: list[Any]) -> None:
        consumer.assign([])
        self._assignment = {stream_name(each.topic, each.partition) for each in partitions}

    def _on_revoke(self, consumer: Any, partitions: list[Any]) -> None:
        self._assignment = None

    def _poll(self, seconds: float) -> None:
        with _translated("group", self.group):
            if (message := self._consumer.poll(min(seconds, 0.02))) is not None:
                raise KafkaException(message.error())

    def _generation(self) -> object:
        return self._consumer.consumer_group_metadata()

    def _has_foreign_member(self) -> bool:
        ids, role = self._members(self.group), self._membership.role
        return ids is None or not all(base.has_role(id, role) for id in ids)

    def _commit(self, offsets: Mapping[Partition, int], token: str) -> None:
        deadline = time.monotonic() + self._config.request_seconds
        with _translated("group", self.group):
            try:
                _check(self._consumer.commit(offsets=_commits(offsets, token), asynchronous=False))
            except KafkaException:
                # If the session ends during a commit, librdkafka sends no id and is fenced for it.
                if not self._consumer.memberid():
                    self.leave()
                    raise exceptions.Rebalance(self.group) from None
                raise
        if time.monotonic() > deadline:  # librdkafka retried, and the first try may yet land
            raise exceptions.translate("REQUEST_TIMED_OUT", "group", self.group)
