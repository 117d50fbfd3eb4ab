"""kafka-python's own consumer, producer and admin client, and what their errors mean to a user."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from kafka import IsolationLevel, OffsetSpec, errors

from streamdp.errors import SettingsError, StreamdpError
from streamdp.kafka.background import Outage
from streamdp.kafka.config import ClientConfig

_PASSING = (
    errors.RetriableError,
    errors.UnknownError,
    errors.BrokerNotAvailableError,
    errors.CommitFailedError,
    errors.RebalanceInProgressError,
    errors.IllegalGenerationError,
    errors.UnknownMemberIdError,
)
_UNREACHED = errors.KafkaTimeoutError, errors.KafkaConnectionError, errors.NodeNotReadyError


def connect(kind: Callable[..., Any], config: ClientConfig, **options: Any) -> Any:
    """Call it once: a client reconnects by itself, and one that fails here leaves a thread."""
    servers = [
        f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in config.servers
    ]
    milliseconds = int(config.request_seconds * 1000)
    try:
        return kind(
            bootstrap_servers=servers,
            bootstrap_timeout_ms=milliseconds,
            request_timeout_ms=milliseconds,
            reconnect_backoff_max_ms=1000,
            **config.options,
            **options,
        )
    except errors.KafkaError:  # the client gives the same error whatever the cause
        protocol = config.options["security_protocol"]
        suspects = ["the address", f"security.protocol ({protocol})"]
        suspects += ["the certificates"] * protocol.endswith("SSL")
        suspects += ["sasl.mechanism, the username and the password"] * protocol.startswith("SASL")
        raise StreamdpError(
            f"cannot connect to Kafka at {', '.join(servers)}; check {', '.join(suspects)}"
        ) from None


@contextmanager
def explained(subject: str) -> Iterator[None]:
    """`subject` is such as "the topic 'payments'". The client's own words could quote a record."""
    try:
        yield
    except errors.KafkaError as error:
        name = getattr(error, "message", None) or type(error).__name__
        if isinstance(error, errors.AuthorizationError):
            raise SettingsError(f"Kafka denies this user access to {subject} ({name})") from None
        if isinstance(error, errors.InvalidSessionTimeoutError):
            raise SettingsError(
                "the broker does not allow this session.timeout.ms; set it with -X"
            ) from None
        if isinstance(error, _UNREACHED):
            raise Outage(f"cannot reach Kafka for {subject}") from None
        if isinstance(error, _PASSING):
            raise Outage(f"Kafka cannot serve {subject} for now ({name})") from None
        raise StreamdpError(f"Kafka refused a request for {subject} ({name})") from None


def describe_topic(admin: Any, topic: str) -> dict[str, Any] | None:
    """None if there is no such topic. A consumer or producer that asked would have it created."""
    with explained(f"the topic {topic!r}"):
        (found,) = admin.describe_topics([topic])
        error = errors.for_code(found["error_code"])
        if error is errors.UnknownTopicOrPartitionError:
            return None
        if error is errors.InvalidTopicError:
            raise SettingsError(f"{topic!r} cannot be the name of a Kafka topic")
        if found["error_code"]:
            raise error
    return dict(found)


def end_offsets(admin: Any, partitions: Iterable[Any]) -> dict[Any, int]:
    """Where a reader of committed records has read everything."""
    wanted = dict.fromkeys(partitions, OffsetSpec.LATEST)
    found = admin.list_partition_offsets(wanted, IsolationLevel.READ_COMMITTED)
    return {partition: end.offset for partition, end in found.items()}
