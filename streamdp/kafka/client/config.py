"""How to reach the brokers and the schema registry. Each property is honoured, or refused."""

import difflib
import importlib.util
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from streamdp.errors import SettingsError
from streamdp.kafka.client.login import Login, take_login
from streamdp.kafka.properties import SPELLINGS, Properties
from streamdp.kafka.tls import Tls, take_tls
from streamdp.kafka.values.registry import RegistryConfig, take_registry
from streamdp.settings import KafkaSettings

USUAL_REQUEST_MS = 10_000
_REQUEST_BYTES = 33 << 20  # room for the largest value that streamdp writes
_PROTOCOLS = "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"
# All that a client may be given. None of it changes which records are read, kept or logged.
_TUNING = (
    r"(fetch|queued|reconnect|broker\.address|topic\.metadata|metadata|compression)\..*"
    r"|socket\.(?!timeout).*|retry\.backoff\..*|(send|receive)\.buffer\.bytes|proxy\.url"
    r"|client\.(rack|dns\.lookup)|max\.partition\.fetch\.bytes|receive\.message\.max\.bytes"
    r"|connections\.max\.idle\.ms|heartbeat\.interval\.ms|max\.poll\.interval\.ms"
)
_OF_TLS = r"ssl\.((cipher|curves|sigalgs|crl|engine)\..*|providers)"
_WRITES = r".*\.(ByteArray|String)Serializer", "streamdp writes JSON, and keys as they came"
_READS = r".*\.(ByteArray|String|KafkaAvro)Deserializer", "streamdp reads JSON and Avro itself"
# What streamdp decides itself: a pattern of the values that agree with it, and why.
_DECIDED = {
    "enable.auto.commit": ("false", "offsets are committed together with the model"),
    "isolation.level": ("read_committed", "a record aborted and sent again would count twice"),
    "auto.offset.reset": ("none|error", "a reset could replay records; see --from-beginning"),
    "allow.auto.create.topics": ("false", "a deleted topic must be noticed"),
    "check.crcs": ("true", "a damaged batch must be noticed"),
    "group.instance.id": ("", "it comes from the state folder"),
    "group.protocol": ("classic", "one instance must hold all partitions"),
    "partition.assignment.strategy": ("", "one instance must hold all partitions"),
    "transactional.id": ("", "streamdp writes no transactions"),
    "acks": ("all|-1", "a write must reach every replica"),
    "enable.idempotence": ("false", "streamdp repeats its own writes"),
    "retries": ("2147483647", "streamdp repeats a write until it succeeds"),
    "max.in.flight": ("1", "a retry must keep the order"),
    "partitioner": ("murmur2_random", "a key gets the partition that Java's client gives it"),
    "key.serializer": _WRITES,
    "value.serializer": _WRITES,
    "key.deserializer": _READS,
    "value.deserializer": _READS,
    "api.version.request": ("true", "streamdp needs Kafka 2.8 or later"),
    "delivery.timeout.ms": ("", "it follows request.timeout.ms"),
    "socket.timeout.ms": ("", "it follows request.timeout.ms"),
    "enable.metrics.push": ("false", "counts of bytes would tell how long records are"),
    "enable.ssl.certificate.verification": ("", "set ssl.ca.location to trust a broker"),
    "config.providers": ("(env|file|[, ])+", "only env and file are known"),
    "config.providers.env.class": (r".*\.EnvVarConfigProvider", "only Kafka's own is known"),
    "config.providers.file.class": (r".*\.FileConfigProvider", "only Kafka's own is known"),
}
# Why others are refused, by a pattern of their names.
_REASONS = {
    r"bootstrap\.servers": "use --kafka, or make the two agree",
    r"group\.id": "use --group, or make the two agree",
    r"schema\.registry\.url": "use --schema-registry, or make the two agree",
    r"basic\.auth\..*": "of no use without a schema registry, or with its other login",
    r".*store\.(type|password)": "stores are PEM files, and only ssl.key.password opens a key",
    r".*ssl\.(protocol|enabled\.protocols)": "TLS 1.2 and 1.3 are both offered",
    r".*\.aws(ProfileName|Role.*)": "name a profile in AWS_PROFILE",
}


@dataclass(frozen=True, repr=False)
class ClientConfig:
    """Validated connection settings. They hold secrets, so the class has no repr."""

    library: ModuleType  # kafka_python.py or confluent.py, with `LibraryClient` and `options`
    servers: tuple[str, ...]  # each as HOST:PORT
    client_id: str
    group: str
    protocol: str
    tls: Tls | None
    login: Login
    session_ms: int
    request_ms: int
    linger_ms: int  # of a scorer's outputs. Models and updates are written at once
    max_request_bytes: int
    batch_bytes: int
    registry: RegistryConfig | None
    tuning: dict[str, Any]  # the other properties, as the library's own options
    _brokers: list[str] = field(default_factory=list)

    @property
    def session_seconds(self) -> float:
        return self.session_ms / 1000

    @property
    def request_seconds(self) -> float:
        return self.request_ms / 1000

    @property
    def delivery_ms(self) -> int:
        return self.linger_ms + self.request_ms + 1000

    def remember_brokers(self, brokers: Iterable[tuple[str, int]]) -> None:
        """Add known brokers to the bootstrap list, in case all of `servers` go down."""
        self._brokers[:] = [_host_port(*broker) for broker in brokers]

    def bootstrap_attempts(self) -> list[list[str]]:
        """Return server lists to try in turn: all, then some alone, as a silent one blocks all."""
        given = list(self.servers)
        alone = [] if self._brokers or len(given) == 1 else [[server] for server in given[:3]]
        return [list(dict.fromkeys(given + self._brokers)), *alone]


def client_config(settings: KafkaSettings) -> ClientConfig:
    if not settings.servers:
        raise SettingsError("name the Kafka brokers with --kafka HOST:PORT")
    library, properties = _library(settings.kafka_client), Properties(settings)
    servers = _addresses(settings.servers, "--kafka")
    named = properties.left().get("bootstrap.servers", settings.servers)
    if set(_addresses(named, "bootstrap.servers")) == set(servers):
        properties.take("bootstrap.servers")
    properties.take_if("group.id", f"(?-i:{re.escape(settings.group or '')})")
    protocol = properties.choose("security.protocol", "PLAINTEXT", *_PROTOCOLS)
    tls = take_tls(properties) if protocol.endswith("SSL") else None
    login = take_login(properties, tls) if protocol.startswith("SASL") else Login()
    if login.mechanism == "AWS_MSK_IAM" and settings.kafka_client == "confluent":
        raise SettingsError("only --kafka-client kafka-python has the sasl.mechanism AWS_MSK_IAM")
    for name, (agreeing, _) in _DECIDED.items():
        properties.take_if(name, agreeing)
    largest = _number(properties, "max.request.size", _REQUEST_BYTES, 1000, 10**9)
    tunable = "|".join([_TUNING, _OF_TLS if tls else "", login.delegated])
    config = ClientConfig(
        library=library,
        servers=servers,
        client_id=properties.take("client.id", "streamdp"),
        group=settings.group or "streamdp",
        protocol=protocol,
        tls=tls,
        login=login,
        session_ms=_number(properties, "session.timeout.ms", 8000, 1000, 3_600_000),
        request_ms=_number(properties, "request.timeout.ms", USUAL_REQUEST_MS, 1000, 3_600_000),
        linger_ms=_number(properties, "linger.ms", 10, 0, 10_000),
        max_request_bytes=largest,
        batch_bytes=_number(properties, "batch.size", min(256 << 10, largest), 1, largest),
        registry=take_registry(properties, settings, f"{login.username}:{login.password}"),
        tuning=_take_tuning(properties, tunable, library),
    )
    if refused := [f"{properties.shown(name)}{_why(name, tunable)}" for name in properties.left()]:
        raise SettingsError(
            f"cannot honour these Kafka properties: {'; '.join(refused)}. "
            "Remove them, or unset a file's with -X NAME="
        )
    return config


def _library(name: str) -> ModuleType:
    if name == "confluent" and importlib.util.find_spec("confluent_kafka") is None:
        raise SettingsError("--kafka-client confluent needs `pip install confluent-kafka`")
    return importlib.import_module(f"streamdp.kafka.client.{name.replace('-', '_')}")


def _take_tuning(properties: Properties, tunable: str, library: ModuleType) -> dict[str, Any]:
    tuning: dict[str, Any] = {}
    for name, value in properties.left().items():
        if re.fullmatch(tunable, name) and (options := library.options(name, value)):
            tuning |= options
            properties.take(name)
    return tuning


def _why(name: str, tunable: str) -> str:
    if name in _DECIDED:
        return f" ({_DECIDED[name][1]})"
    for pattern, reason in _REASONS.items():
        if re.fullmatch(pattern, name):
            return f" ({reason})"
    if re.fullmatch(tunable, name):
        return " (not supported by this client, or its value is not)"
    nearest = difflib.get_close_matches(
        name, [*SPELLINGS, *_DECIDED, "security.protocol"], n=1, cutoff=0.9
    )
    if nearest and nearest != [name]:
        return f" (did you mean {nearest[0]}?)"
    if name.startswith(("sasl.", "ssl.", "https.")):
        return " (of no use with this security.protocol and login)"
    return ""


def _addresses(servers: str, name: str) -> tuple[str, ...]:
    found = []
    for server in map(str.strip, servers.split(",")):
        match = re.fullmatch(r"(?:\w+://)?(?:\[([\w:.%]+)\]|([\w.-]+))(?::(\d{1,5}))?", server)
        if not match or not 0 < (port := int(match[3] or 9092)) < 1 << 16:
            raise SettingsError(f"{name} takes HOST:PORT, or several with commas between them")
        found.append(_host_port(match[1] or match[2], port))
    return tuple(found)


def _host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _number(properties: Properties, name: str, default: int, least: int, most: int) -> int:
    value = properties.take(name, str(default))
    if not re.fullmatch(r"\d{1,10}", value) or not least <= int(value) <= most:
        raise properties.error(name, f"must be a whole number from {least} to {most}")
    return int(value)
