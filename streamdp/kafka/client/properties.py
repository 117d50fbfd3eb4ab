"""Client properties from a client.properties file and from -X, with their secrets filled in."""

import os
import re
from pathlib import Path

import javaproperties

from streamdp.errors import SettingsError
from streamdp.settings import KafkaSettings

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
    "sasl.oauthbearer.client.credentials.client.id": "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.credentials.client.secret": "sasl.oauthbearer.client.secret",
}
# The options of Java's login modules.
_JAAS = {
    "username": "sasl.username",
    "password": "sasl.password",
    "clientId": "sasl.oauthbearer.client.id",
    "clientSecret": "sasl.oauthbearer.client.secret",
    "scope": "sasl.oauthbearer.scope",
    "keyTab": "sasl.kerberos.keytab",
    "principal": "sasl.kerberos.principal",
    "serviceName": "sasl.kerberos.service.name",
}


def read_properties(settings: KafkaSettings) -> tuple[dict[str, str], set[str]]:
    """Return all properties, and the names of those set one by one, which override the file."""
    path = settings.properties_file
    from_file = _resolve(parse(_read(path, "the Kafka properties file"))) if path else {}
    given = _resolve(settings.properties)
    # A login module may have options that one client has no use for.
    return from_file | given, given.keys() - _JAAS.values()


def parse(text: str) -> dict[str, str]:
    """Parse text in the format of java.util.Properties."""
    try:
        properties = javaproperties.loads(text)
    except ValueError:
        raise SettingsError(
            "a properties file has a broken \\u escape; write \\\\ for \\"
        ) from None
    return {name: value.rstrip(" \t") for name, value in properties.items()}


def _resolve(written: dict[str, str]) -> dict[str, str]:
    dotted = {name.strip().replace("_", "."): value for name, value in written.items()}
    properties = {_ALIASES.get(name, name): value for name, value in dotted.items()}
    jaas = properties.pop("sasl.jaas.config", "")
    filled = {name: _interpolate(name, value) for name, value in properties.items()}
    return (_parse_jaas(jaas) if jaas else {}) | filled


def _parse_jaas(jaas: str) -> dict[str, str]:
    name = "sasl.jaas.config"
    # A reference inside the quotes is filled in last, so that the secret may hold a quote.
    indirect = _REFERENCE.fullmatch(jaas) is not None
    text = _interpolate(name, jaas) if indirect else jaas
    found = {m[1]: m[2] or m[3] or m[4] or "" for m in _JAAS_OPTION.finditer(text)}
    options = {option: javaproperties.unescape(value) for option, value in found.items()}
    if not indirect:
        options = {option: _interpolate(name, value) for option, value in options.items()}
    login = {_JAAS[option]: options[option] for option in options if option in _JAAS}
    extensions = [f"{k[10:]}={v}" for k, v in options.items() if k.startswith("extension_")]
    return login | ({"sasl.oauthbearer.extensions": ",".join(extensions)} if extensions else {})


def _interpolate(name: str, value: str) -> str:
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
