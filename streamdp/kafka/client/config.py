"""How to reach the brokers and the schema registry, from the client properties."""

import difflib
import importlib.util
import logging
import re
import ssl
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import ModuleType

from streamdp.errors import SettingsError
from streamdp.kafka.client.properties import read_properties
from streamdp.kafka.tls import TLS_PROPERTIES, tls_context
from streamdp.kafka.values.registry import REGISTRY_PROPERTIES, RegistryConfig, registry_config
from streamdp.settings import KafkaSettings

log = logging.getLogger(__name__)

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_WITH_PASSWORD = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_MECHANISMS = (*_WITH_PASSWORD, "OAUTHBEARER", "GSSAPI", "AWS_MSK_IAM")
# Properties that streamdp reads itself, so that they mean the same to both clients.
_OWN = {
    *("client.id", "session.timeout.ms", "request.timeout.ms"),
    *("security.protocol", "sasl.mechanism", "sasl.username", "sasl.password"),
    *TLS_PROPERTIES,
    *REGISTRY_PROPERTIES,
}
# Properties that streamdp overrides, each with the values that agree with its own, and why.
_OVERRIDDEN = {
    "enable.auto.commit": (("false",), "offsets are committed together with the model"),
    "isolation.level": (("read_committed",), "a record aborted and sent again would count twice"),
    "auto.offset.reset": (("none", "error"), "a reset could replay records; see --from-beginning"),
    "allow.auto.create.topics": (("false",), "a deleted topic must be noticed"),
    "group.instance.id": ((), "it comes from the state folder"),
    "group.protocol": (("classic",), "one instance must hold all partitions"),
    "partition.assignment.strategy": ((), "one instance must hold all partitions"),
    "transactional.id": ((), "streamdp writes no transactions"),
    "enable.ssl.certificate.verification": (("true",), "set ssl.ca.location to trust a broker"),
}
# Properties that are never passed on: streamdp controls writes, checksums, membership and logs.
_IGNORED = re.compile(
    r"acks|debug|partitioner|(.*\.)?retries|enable\.(idempotence|gapless\..*|partition\.eof)"
    r"|(request\.required\.acks|linger|batch|queue\.buffering|max\.in\.flight|delivery)(\..*)?"
    r"|max\.(request|block|poll)\..*|(receive\.)?message\..*|check\.crcs|heartbeat\..*|group\..*"
    r"|bootstrap\..*|connections\.max\.idle\.ms|metric.*|enable\.metrics\.push|log\..*"
    r"|api\.version.*|broker\.version\.fallback"
)
_FLAGS = {"bootstrap.servers": "--kafka", "group.id": "--group"}


@dataclass(frozen=True, repr=False)
class ClientConfig:
    """Validated connection settings. They hold secrets, so the class has no repr."""

    library: ModuleType  # kafka_python.py or confluent.py, with `LibraryClient` and `accepts`
    servers: tuple[str, ...]  # each as HOST:PORT
    client_id: str
    group: str
    protocol: str
    tls: ssl.SSLContext | None
    properties: dict[str, str]
    passed: dict[str, str]  # the properties that go to the client unchanged
    session_seconds: float
    request_seconds: float
    registry: RegistryConfig | None
    _brokers: list[str] = field(default_factory=list)

    def remember_brokers(self, brokers: Iterable[tuple[str, int]]) -> None:
        """Add known brokers to the bootstrap list, in case all of `servers` go down."""
        self._brokers[:] = [_host_port(*broker) for broker in brokers]

    def bootstrap_attempts(self) -> list[list[str]]:
        """Return server lists to try in turn: all, then some alone, as a silent one blocks all."""
        given = list(self.servers)
        alone = [] if self._brokers or len(given) == 1 else [[server] for server in given[:3]]
        return [list(dict.fromkeys(given + self._brokers)), *alone]


def client_config(settings: KafkaSettings, warn: bool = True) -> ClientConfig:
    """Read and check the client properties. With `warn`, log those that have no effect."""
    if not settings.servers:
        raise SettingsError("name the Kafka brokers with --kafka HOST:PORT")
    library = _library(settings.kafka_client)
    properties, given = read_properties(settings)
    passed, warnings = _filter_properties(properties, given, library)
    protocol = _security(properties, settings.kafka_client)
    for warning in warnings if warn else ():
        log.warning("%s", warning)
    return ClientConfig(
        library=library,
        servers=tuple(_address(server) for server in settings.servers.split(",")),
        client_id=properties.get("client.id") or "streamdp",
        group=settings.group or "streamdp",
        protocol=protocol,
        tls=tls_context(properties) if protocol.endswith("SSL") else None,
        properties=properties,
        passed=passed,
        session_seconds=_seconds(properties, "session.timeout.ms", 8),
        request_seconds=_seconds(properties, "request.timeout.ms", 10),
        registry=registry_config(settings, properties),
    )


def _library(name: str) -> ModuleType:
    if name == "confluent" and importlib.util.find_spec("confluent_kafka") is None:
        raise SettingsError("--kafka-client confluent needs `pip install confluent-kafka`")
    return importlib.import_module(f"streamdp.kafka.client.{name.replace('-', '_')}")


def _filter_properties(
    properties: dict[str, str], given: set[str], library: ModuleType
) -> tuple[dict[str, str], list[str]]:
    """Return the properties to pass on, and warnings about the others."""
    passed, warnings, unused = {}, [], []
    for name, value in properties.items():
        # A broken line in a file can leave a piece of a secret where a name should be.
        shown = name if re.fullmatch(r"acks|retries|[a-z]+(\.[a-z]+)+", name) else "(unnamed)"
        if name in _OVERRIDDEN:
            agreeing, why = _OVERRIDDEN[name]
            if value and value.lower() not in agreeing:
                warnings.append(f"streamdp decides {name} itself, and overrides it: {why}")
        elif name in _OWN:
            continue
        elif _IGNORED.fullmatch(name) and not (name in given and name in _FLAGS):
            unused.append(shown)
        elif name not in _FLAGS and library.accepts(name, value):
            passed[name] = value
        elif name in given:
            raise SettingsError(f"the Kafka property {shown} is not supported{_hint(name)}")
        else:
            unused.append(shown)
    if unused:
        warnings.append(f"these Kafka properties have no effect here: {', '.join(unused)}")
    return passed, warnings


def _hint(name: str) -> str:
    if name in _FLAGS:
        return f"; use {_FLAGS[name]}"
    nearest = difflib.get_close_matches(name, _OWN, n=1, cutoff=0.8)
    return f"; did you mean {nearest[0]}?" if nearest else " by this client, or its value is not"


def _address(server: str) -> str:
    match = re.fullmatch(r"(?:\w+://)?(?:\[([\w:.%]+)\]|([\w.-]+))(?::(\d{1,5}))?", server.strip())
    if not match or not 0 < (port := int(match[3] or 9092)) < 1 << 16:
        raise SettingsError("--kafka takes HOST:PORT, or several with commas between them")
    return _host_port(match[1] or match[2], port)


def _host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _seconds(properties: dict[str, str], name: str, default: float) -> float:
    if not (value := properties.get(name)):
        return default
    if not value.isdecimal() or not 1000 <= int(value) <= 3_600_000:
        raise SettingsError(f"{name} must be a whole number from 1000 to 3600000")
    return int(value) / 1000


def _security(properties: dict[str, str], client: str) -> str:
    """Check and return the security protocol. Upper-cases `sasl.mechanism` in place."""
    protocol = properties.get("security.protocol", "").upper()
    if not protocol and any(name.startswith(("sasl.", "ssl.")) for name in properties):
        raise SettingsError(f"with SASL or TLS, set security.protocol: {', '.join(_PROTOCOLS[1:])}")
    if protocol and protocol not in _PROTOCOLS:
        raise SettingsError(f"security.protocol must be one of {', '.join(_PROTOCOLS)}")
    mechanism = properties.pop("sasl.mechanism", "").upper()
    if protocol.startswith("SASL"):
        if mechanism not in _MECHANISMS:
            raise SettingsError(f"sasl.mechanism must be one of {', '.join(_MECHANISMS)}")
        if mechanism == "AWS_MSK_IAM" and client == "confluent":
            raise SettingsError("only --kafka-client kafka-python has AWS_MSK_IAM")
        properties["sasl.mechanism"] = mechanism
        for name in ("sasl.username", "sasl.password") if mechanism in _WITH_PASSWORD else ():
            if not properties.get(name):
                raise SettingsError(
                    f"SASL needs {name}, or a username and a password in sasl.jaas.config"
                )
    return protocol or "PLAINTEXT"
