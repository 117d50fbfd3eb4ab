"""How to reach the brokers and the schema registry, from the client properties."""

import difflib
import logging
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from streamdp.errors import SettingsError
from streamdp.kafka.properties import read_properties
from streamdp.kafka.registry import REGISTRY_PROPERTIES, RegistryConfig, registry_config
from streamdp.kafka.tls import TLS_PROPERTIES, tls_context
from streamdp.settings import KafkaSettings

log = logging.getLogger(__name__)

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_KNOWN = {
    "client.id",
    "security.protocol",
    "sasl.mechanism",
    "sasl.username",
    "sasl.password",
    "session.timeout.ms",
    "request.timeout.ms",
    *TLS_PROPERTIES,
    *REGISTRY_PROPERTIES,
}
# For each property that streamdp decides itself: the values that agree with it, and why.
_FIXED = {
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
_FLAGS = {"bootstrap.servers": "--kafka", "group.id": "--group"}


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True, repr=False)
class ClientConfig:
    """Holds secrets, so it has no repr."""

    servers: tuple[Address, ...]
    options: dict[str, Any]  # keyword arguments that any kafka-python client takes
    session_seconds: float
    request_seconds: float
    registry: RegistryConfig | None


def client_config(settings: KafkaSettings, warn: bool = True) -> ClientConfig:
    """With `warn`, log the properties in the file that have no effect."""
    if not settings.servers:
        raise SettingsError("name the Kafka brokers with --kafka HOST:PORT")
    properties, given = read_properties(settings)
    unused = _check_names(properties, given)
    if unused and warn:
        log.warning("these Kafka properties have no effect here: %s", ", ".join(unused))
    return ClientConfig(
        servers=tuple(_address(server) for server in settings.servers.split(",")),
        options={"client_id": properties.get("client.id") or "streamdp", **_security(properties)},
        session_seconds=_seconds(properties, "session.timeout.ms", 8),
        request_seconds=_seconds(properties, "request.timeout.ms", 10),
        registry=registry_config(settings, properties),
    )


def _check_names(properties: dict[str, str], given: set[str]) -> list[str]:
    unused = []
    for name, value in properties.items():
        if name in _FIXED:
            agreeing, why = _FIXED[name]
            if value and value.lower() not in agreeing:
                raise SettingsError(
                    f"streamdp decides {name} itself: {why}. Remove it, or unset it with -X {name}="
                )
        elif name not in _KNOWN:
            # A broken line in a file can leave a piece of a secret where a name should be.
            shown = name if re.fullmatch(r"acks|retries|[a-z]+(\.[a-z]+)+", name) else "(unnamed)"
            if name in given:
                raise SettingsError(f"the Kafka property {shown} is not supported{_hint(name)}")
            unused.append(shown)
    return unused


def _hint(name: str) -> str:
    if name in _FLAGS:
        return f"; use {_FLAGS[name]}"
    nearest = difflib.get_close_matches(name, _KNOWN, n=1, cutoff=0.8)
    return f"; did you mean {nearest[0]}?" if nearest else "; docs/kafka.md lists those that are"


def _address(server: str) -> Address:
    match = re.fullmatch(r"(?:\w+://)?(?:\[([\w:.%]+)\]|([\w.-]+))(?::(\d{1,5}))?", server.strip())
    if not match or not 0 < (port := int(match[3] or 9092)) < 1 << 16:
        raise SettingsError("--kafka takes HOST:PORT, or several with commas between them")
    return Address(match[1] or match[2], port)


def _seconds(properties: dict[str, str], name: str, default: float) -> float:
    if not (value := properties.get(name)):
        return default
    if not value.isdecimal() or not 1000 <= int(value) <= 3_600_000:
        raise SettingsError(f"{name} must be a whole number from 1000 to 3600000")
    return int(value) / 1000


def _security(properties: dict[str, str]) -> dict[str, Any]:
    protocol = properties.get("security.protocol", "").upper()
    if not protocol and any(name.startswith(("sasl.", "ssl.")) for name in properties):
        raise SettingsError(f"with SASL or TLS, set security.protocol: {', '.join(_PROTOCOLS[1:])}")
    if protocol and protocol not in _PROTOCOLS:
        raise SettingsError(f"security.protocol must be one of {', '.join(_PROTOCOLS)}")
    options: dict[str, Any] = {"security_protocol": protocol or "PLAINTEXT"}
    if protocol.endswith("SSL"):
        options["ssl_context"] = tls_context(properties)
    if protocol.startswith("SASL"):
        options["sasl_mechanism"] = properties.get("sasl.mechanism", "").upper()
        if options["sasl_mechanism"] not in _MECHANISMS:
            raise SettingsError(f"sasl.mechanism must be one of {', '.join(_MECHANISMS)}")
        for part in ("username", "password"):
            if not properties.get(f"sasl.{part}"):
                raise SettingsError(f"SASL needs sasl.{part}, or sasl.jaas.config")
            options[f"sasl_plain_{part}"] = properties[f"sasl.{part}"]
    return options
