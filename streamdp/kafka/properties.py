"""Client properties from a client.properties file and from -X, with their secrets filled in."""

import os
import re
from pathlib import Path

from streamdp.errors import SettingsError
from streamdp.settings import KafkaSettings

_ENTRY = re.compile(r"((?:\\.|[^\\=:\s])*)\s*[=:]?\s*(.*)")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")
_ESCAPED = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_REFERENCE = re.compile(r"\$\{(env|file):([^}]+)\}")
_JAAS_OPTION = re.compile(
    r"""(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))""", re.DOTALL
)

# Other clients' names, and the one that streamdp uses for each.
_ALIASES = {
    "metadata.broker.list": "bootstrap.servers",
    "sasl.mechanisms": "sasl.mechanism",
    "sasl.plain.username": "sasl.username",
    "sasl.plain.password": "sasl.password",
    "ssl.cafile": "ssl.ca.location",
    "ssl.certfile": "ssl.certificate.location",
    "ssl.keyfile": "ssl.key.location",
    "schema.registry.basic.auth.user.info": "basic.auth.user.info",
}


def read_properties(settings: KafkaSettings) -> tuple[dict[str, str], set[str]]:
    """All the properties, and the names of those that were given one by one, which win."""
    path = settings.properties_file
    from_file = _resolve(parse(_read(path, "the Kafka properties file"))) if path else {}
    given = _resolve(settings.properties)
    return from_file | given, set(given)


def parse(text: str) -> dict[str, str]:
    """The format of java.util.Properties."""
    properties = {}
    entry = ""
    for line in [*re.split(r"\r\n|\r|\n", text), ""]:
        line = line.lstrip()
        if not entry and (not line or line[0] in "#!"):
            continue
        entry += line
        if (len(line) - len(line.rstrip("\\"))) % 2:
            entry = entry[:-1]
        elif match := _ENTRY.match(entry):
            properties[_unescape(match[1])] = _unescape(match[2].rstrip())
            entry = ""
    return properties


def _unescape(text: str) -> str:
    return _ESCAPE.sub(
        lambda m: chr(int(m[1][1:], 16)) if len(m[1]) == 5 else _ESCAPED.get(m[1], m[1]), text
    )


def _resolve(written: dict[str, str]) -> dict[str, str]:
    dotted = {name.strip().replace("_", "."): value for name, value in written.items()}
    properties = {_ALIASES.get(name, name): value for name, value in dotted.items()}
    jaas = properties.pop("sasl.jaas.config", "")
    filled = {name: _fill(name, value) for name, value in properties.items()}
    return (_login(jaas) if jaas else {}) | filled


def _login(jaas: str) -> dict[str, str]:
    name = "sasl.jaas.config"
    # A reference inside the quotes is filled in last, so that the secret may hold a quote.
    indirect = _REFERENCE.fullmatch(jaas) is not None
    text = _fill(name, jaas) if indirect else jaas
    options = {m[1]: _unescape(m[2] or m[3] or m[4] or "") for m in _JAAS_OPTION.finditer(text)}
    if not {"username", "password"} <= options.keys():
        raise SettingsError(f"{name} needs a username and a password, for PLAIN or SCRAM")
    return {
        f"sasl.{option}": options[option] if indirect else _fill(name, options[option])
        for option in ("username", "password")
    }


def _fill(name: str, value: str) -> str:
    """Replace ${env:NAME}, ${file:PATH} and ${file:PATH:KEY}."""

    def look_up(reference: re.Match[str]) -> str:
        kind, place = reference.groups()
        if kind == "env":
            if place not in os.environ:
                raise SettingsError(f"the Kafka property {name} needs ${place}, which is not set")
            return os.environ[place]
        path, _, key = place.partition(":")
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
