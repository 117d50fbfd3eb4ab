"""Schemas by id, from a registry that follows Confluent's REST API."""

import base64
import functools
import http.client
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec

from streamdp.errors import SettingsError
from streamdp.formats.base import Rejection
from streamdp.kafka.background import Outage
from streamdp.kafka.tls import TLS_PROPERTIES, tls_context
from streamdp.settings import KafkaSettings

# Turns the bytes after the prefix into JSON bytes, a dict, or a Rejection. It is also told
# whether the model reads dates.
BodyReader = Callable[[bytes, bool], Any]

UNKNOWN_SCHEMA = Rejection("unknown schema id")
UNUSABLE_SCHEMA = Rejection("the schema is neither JSON Schema nor an Avro record")

_PREFIX = "schema.registry."
REGISTRY_PROPERTIES = {
    "schema.registry.url",
    "basic.auth.user.info",
    "basic.auth.credentials.source",
    *(_PREFIX + name for name in TLS_PROPERTIES),
}

_TIMEOUT_SECONDS = 3
_CACHED_SCHEMAS = 256
_MAX_REFERENCES = 100
_MAX_ANSWER_BYTES = 8 << 20
_MAX_ID = (1 << 31) - 1
_NOT_FOUND = (40401, 40402, 40403)  # a subject, a version, a schema


@dataclass(frozen=True, repr=False)
class RegistryConfig:
    url: str
    login: str | None  # "user:password"
    tls: ssl.SSLContext | None


def registry_config(settings: KafkaSettings, properties: dict[str, str]) -> RegistryConfig | None:
    if not (url := settings.schema_registry or properties.get("schema.registry.url")):
        return None
    if not re.fullmatch(r"https?://([^\s/]*@)?([\w.-]+|\[[\w:]+\])(:\d+)?(/[!-+\--~]*)?", url):
        raise SettingsError("the schema registry must be one URL, such as https://HOST:8081")
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    return RegistryConfig(
        url=f"{parts.scheme}://{host}{parts.path.rstrip('/')}",
        login=properties.get("basic.auth.user.info") or unquote(login) or None,
        tls=tls_context(properties, _PREFIX) if parts.scheme == "https" else None,
    )


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _Schema(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str = "AVRO"
    references: list[_Reference] | None = None


class _Error(msgspec.Struct):
    error_code: int


class _NotFound(Exception):
    pass


class Registry:
    """Without `avro`, fastavro is not needed, and only JSON Schema is usable."""

    def __init__(self, config: RegistryConfig, avro: bool) -> None:
        self._config = config
        self._avro = avro
        self._cached = functools.lru_cache(_CACHED_SCHEMAS)(self._load)

    def reader_for(self, schema_id: int) -> BodyReader | Rejection:
        """Raises Outage if the registry cannot say."""
        try:
            return self._cached(schema_id) if schema_id <= _MAX_ID else UNKNOWN_SCHEMA
        except _NotFound:
            # Not cached, or one record could spoil an id for those written after it is registered.
            return UNKNOWN_SCHEMA

    def _load(self, schema_id: int) -> BodyReader | Rejection:
        schema = self._get(f"/schemas/ids/{schema_id}")
        if schema.schema_type == "JSON":
            return lambda body, dated: body
        if schema.schema_type != "AVRO" or not self._avro:
            return UNUSABLE_SCHEMA
        from streamdp.kafka.avro import AvroSchema

        try:
            return AvroSchema(self._with_references(schema, set())).read
        except ValueError:
            return UNUSABLE_SCHEMA

    def _with_references(self, schema: _Schema, fetched: set[_Reference]) -> list[str]:
        texts = []
        for reference in schema.references or ():
            if reference not in fetched and len(fetched) < _MAX_REFERENCES:
                fetched.add(reference)
                path = f"/subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
                texts += self._with_references(self._get(f"{path}?deleted=true"), fetched)
        return [*texts, schema.schema]

    def _get(self, path: str) -> _Schema:
        """The path comes from a record, so no error may repeat it."""
        try:
            status, body = self._request(path)
        except (OSError, http.client.HTTPException):
            raise Outage("cannot reach the schema registry") from None
        try:
            if status == 200:
                return msgspec.json.decode(body, type=_Schema)
            if status == 404 and msgspec.json.decode(body, type=_Error).error_code in _NOT_FOUND:
                raise _NotFound
        except (msgspec.DecodeError, UnicodeError):
            pass
        if status in (401, 403):
            raise Outage("the schema registry denies access; check basic.auth.user.info")
        raise Outage(f"the schema registry gives no schemas (HTTP {status}); check its URL")

    def _request(self, path: str) -> tuple[int, bytes]:
        accept = "application/vnd.schemaregistry.v1+json, application/json"
        request = urllib.request.Request(self._config.url + path, headers={"Accept": accept})
        if self._config.login:
            login = base64.b64encode(self._config.login.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {login}")
        try:
            answer = urllib.request.urlopen(
                request, timeout=_TIMEOUT_SECONDS, context=self._config.tls
            )
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return answer.status, answer.read(_MAX_ANSWER_BYTES)
