"""Client properties from a client.properties file and from -X, with their secrets filled in.

Whatever uses a property *takes* it, and whatever is left at the end is refused. So none is dropped.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import javaproperties

from streamdp.errors import SettingsError
from streamdp.settings import KafkaSettings

REGISTRY = "schema.registry."
HOST_CHECK = "ssl.endpoint.identification.algorithm"
JAAS = "sasl.jaas.config"

_REFERENCE = re.compile(r"\$\{(env|file):([^}]+)\}")
_OPTION = r"""([\w.-]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;"']++))"""
_LOGIN = re.compile(
    rf"\s*([\w.$]+)\s+(?i:required|requisite|sufficient|optional)((?:\s*{_OPTION})*+)[\s;]*", re.S
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
# A broken line in a file can leave a piece of a secret where a name should be.
_LIKE_A_NAME = re.compile(r"acks|retries|debug|partitioner|[a-z]+\d?([._][a-z]+)+")

# The name that streamdp uses for a property, and those of other clients and of JAAS's options.
SPELLINGS = {
    "bootstrap.servers": ["metadata.broker.list"],
    "sasl.mechanism": ["sasl.mechanisms"],
    "sasl.username": ["sasl.plain.username", f"{JAAS}.username"],
    "sasl.password": ["sasl.plain.password", f"{JAAS}.password"],
    "sasl.oauthbearer.client.id": [
        "sasl.oauthbearer.client.credentials.client.id",
        f"{JAAS}.clientId",
    ],
    "sasl.oauthbearer.client.secret": [
        "sasl.oauthbearer.client.credentials.client.secret",
        f"{JAAS}.clientSecret",
    ],
    "sasl.oauthbearer.scope": [f"{JAAS}.scope"],
    "sasl.kerberos.keytab": [f"{JAAS}.keyTab"],
    "sasl.kerberos.principal": [f"{JAAS}.principal"],
    "sasl.kerberos.service.name": [f"{JAAS}.serviceName"],
    "https.ca.location": [f"{JAAS}.ssl.truststore.location"],
    "https.ca.pem": [f"{JAAS}.ssl.truststore.certificates"],
    "https.truststore.type": [f"{JAAS}.ssl.truststore.type"],
    "ssl.ca.location": ["ssl.truststore.location", "ssl.cafile"],
    "ssl.ca.pem": ["ssl.truststore.certificates"],
    "ssl.certificate.location": ["ssl.keystore.location", "ssl.certfile"],
    "ssl.certificate.pem": ["ssl.keystore.certificate.chain"],
    "ssl.key.location": ["ssl.keyfile"],
    "ssl.key.pem": ["ssl.keystore.key"],
    "ssl.key.password": ["ssl.password"],
    HOST_CHECK: ["ssl.check.hostname"],
    "basic.auth.user.info": [f"{REGISTRY}basic.auth.user.info"],
    "basic.auth.credentials.source": [f"{REGISTRY}basic.auth.credentials.source"],
    "acks": ["request.required.acks"],
    "retries": ["message.send.max.retries"],
    "max.in.flight": ["max.in.flight.requests.per.connection"],
    "max.request.size": ["message.max.bytes"],
    "compression.type": ["compression.codec"],
    "linger.ms": ["queue.buffering.max.ms"],
    "fetch.max.wait.ms": ["fetch.wait.max.ms"],
    "max.partition.fetch.bytes": ["fetch.message.max.bytes"],
    "send.buffer.bytes": ["socket.send.buffer.bytes"],
    "receive.buffer.bytes": ["socket.receive.buffer.bytes"],
}
_NAMES = {
    prefix + other: prefix + name
    for name, others in SPELLINGS.items()
    for other in others
    for prefix in (("", REGISTRY) if name.startswith("ssl.") else ("",))
}


class _Entry(NamedTuple):
    shown: str  # what a message calls it
    value: str


class Properties:
    """The properties that nothing has taken yet. One with an empty value is not set."""

    def __init__(self, settings: KafkaSettings) -> None:
        path = settings.properties_file
        lines = parse(_read(path, "the Kafka properties file")) if path else {}
        in_file = (
            (name, name if _LIKE_A_NAME.fullmatch(name) else f"entry {number} of {path}", value)
            for number, (name, value) in enumerate(lines.items(), 1)
        )
        given = ((name, name, value) for name, value in settings.properties.items())
        self._entries = _entries(in_file) | _entries(given)
        self._left = {
            name: value
            for name, (shown, value) in self._entries.items()
            if value
            or shown.replace("_", ".").endswith(HOST_CHECK)  # in Java's spelling, empty means off
            or not _LIKE_A_NAME.fullmatch(name)
        }

    def left(self) -> dict[str, str]:
        return dict(self._left)

    def take(self, name: str, default: str = "") -> str:
        return self._left.pop(name, default)

    def choose(self, name: str, default: str, *choices: str) -> str:
        """Take a property that must be one of `choices`, which are in upper case."""
        if (value := self.take(name, default).upper()) not in choices:
            raise self.error(name, f"must be one of {', '.join(filter(None, choices))}")
        return value

    def take_if(self, name: str, pattern: str) -> None:
        """Take a property if its value asks for what streamdp does anyway."""
        if re.fullmatch(pattern, self._left.get(name, ""), re.IGNORECASE):
            self.take(name)

    def shown(self, name: str) -> str:
        return self._entries[name].shown if name in self._entries else name

    def error(self, name: str, fault: str) -> SettingsError:
        return SettingsError(f"{self.shown(name)} {fault}")


def parse(text: str) -> dict[str, str]:
    """Parse text in the format of java.util.Properties."""
    try:
        properties = javaproperties.loads(text)
    except ValueError:
        raise SettingsError(
            "a properties file has a broken \\u escape; write \\\\ for \\"
        ) from None
    return {name: value.rstrip(" \t") for name, value in properties.items()}


def _entries(written: Iterable[tuple[str, str, str]]) -> dict[str, _Entry]:
    """Return the entries of one source, by streamdp's names, from their (name, shown, value)."""
    entries: dict[str, _Entry] = {}
    for name, shown, value in written:
        name = name.strip().replace("_", ".")
        is_login = name == JAAS and value
        found = _login(value) if is_login else [(name, _Entry(shown, _fill_in(shown, value)))]
        for spelling, entry in found:
            first = entries.setdefault(_NAMES.get(spelling, spelling), entry)
            if first.value != entry.value:
                raise SettingsError(f"{first.shown} and {entry.shown} disagree; keep one of them")
    return entries


def _login(jaas: str) -> Iterator[tuple[str, _Entry]]:
    """Yield a JAAS entry's module, and each of its options, as properties."""
    # A reference inside the quotes is filled in last, so that the secret may hold a quote.
    indirect = _REFERENCE.fullmatch(jaas) is not None
    if not (login := _LOGIN.fullmatch(_fill_in(JAAS, jaas) if indirect else jaas)):
        raise SettingsError(f'{JAAS} must look like: MODULE required NAME="VALUE" ...;')
    yield JAAS, _Entry(f"the module of {JAAS}", login[1])
    extensions = []
    for option, *quoted in re.findall(_OPTION, login[2], re.S):
        value = re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[1]), "".join(quoted))
        value = value if indirect else _fill_in(JAAS, value)
        if option.startswith("extension_"):
            extensions.append(f"{option.removeprefix('extension_')}={value}")
        else:
            yield f"{JAAS}.{option}", _Entry(f"{option} in {JAAS}", value)
    if extensions:
        yield "sasl.oauthbearer.extensions", _Entry(f"extension_* in {JAAS}", ",".join(extensions))


def _fill_in(name: str, value: str) -> str:
    """Replace ${env:NAME}, ${file:PATH} and ${file:PATH:KEY}."""

    def look_up(reference: re.Match[str]) -> str:
        kind, target = reference.groups()
        if kind == "env":
            if target not in os.environ:
                raise SettingsError(f"the Kafka property {name} needs ${target}, which is not set")
            return os.environ[target]
        path, _, key = target.partition(":")
        text = _read(path, f"the file of the Kafka property {name}")
        if not key:
            return text.rstrip("\r\n")
        if key not in (entries := parse(text)):
            raise SettingsError(f"the Kafka property {name} needs {key}, which is not in {path}")
        return entries[key]

    return _REFERENCE.sub(look_up, value)


def _read(path: str, what: str) -> str:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise SettingsError(f"cannot read {what}, {path}: {error.strerror}") from None
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("latin-1")  # Java's own default
