"""Schemas by id, from a registry that follows Confluent's REST API."""

import functools
import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote
from uuid import UUID

import msgspec

from streamdp.errors import SettingsError
from streamdp.formats.base import Rejection
from streamdp.http_client import Endpoint, fetch, parse_url
from streamdp.kafka.background import Outage
from streamdp.kafka.tls import TLS_PROPERTIES, tls_context
from streamdp.settings import KafkaSettings

# Turns the bytes after a value's schema id into JSON bytes, a dict, or a Rejection. Its second
# argument is whether the model reads dates.
BodyReader = Callable[[bytes, bool], Any]

UNKNOWN_SCHEMA = Rejection("unknown schema id")
UNUSABLE_SCHEMA = Rejection("the schema is neither JSON Schema nor an Avro record")
INVALID_SCHEMA = Rejection("the Avro schema is not valid")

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
_MAX_ID = (1 << 31) - 1  # the registry's ids are signed 32-bit integers
_NOT_FOUND = (40401, 40402, 40403)  # the registry's codes: no such subject, version, schema
_BY_ID, _BY_GUID = "/schemas/ids/", "/schemas/guids/"
_HEADERS = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
_BETWEEN_URLS = re.compile(r"\s*,\s*(?=https?://)")  # a password may hold a comma too

RegistryConfig = tuple[Endpoint, ...]  # the servers of one registry


def registry_config(settings: KafkaSettings, properties: dict[str, str]) -> RegistryConfig | None:
    if not (urls := settings.schema_registry or properties.get("schema.registry.url")):
        return None
    return tuple(_server(url, properties) for url in _BETWEEN_URLS.split(urls.strip(", ")))


def _server(url: str, properties: dict[str, str]) -> Endpoint:
    if not (server := parse_url(url)) or "," in server.path:
        raise SettingsError(
            "the schema registry must be one URL, such as https://HOST:8081, "
            "or several with commas between them"
        )
    return replace(
        server,
        path=server.path.rstrip("/"),
        query="",
        login=properties.get("basic.auth.user.info") or server.login,
        tls=tls_context(properties, _PREFIX) if server.origin.startswith("https:") else None,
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
    """Fetches and caches schemas. Without `avro`, only JSON Schema is usable."""

    def __init__(self, config: RegistryConfig, avro: bool) -> None:
        self._servers = deque(config)
        self._avro = avro
        self._cached = functools.lru_cache(_CACHED_SCHEMAS)(self._load)

    def reader_for(self, schema_id: int | UUID) -> BodyReader | Rejection:
        """Raises Outage if the registry cannot say."""
        try:
            if isinstance(schema_id, UUID):
                return self._cached(f"{_BY_GUID}{schema_id}")
            return self._cached(f"{_BY_ID}{schema_id}") if schema_id <= _MAX_ID else UNKNOWN_SCHEMA
        except _NotFound:
            # Not cached, or one record could spoil an id for those written after it is registered.
            return UNKNOWN_SCHEMA

    def _load(self, path: str) -> BodyReader | Rejection:
        schema = self._get(path)
        if schema.schema_type == "JSON":
            return lambda body, dated: body
        if schema.schema_type != "AVRO" or not self._avro:
            return UNUSABLE_SCHEMA
        from streamdp.kafka.values.avro import AvroSchema

        try:
            avro = AvroSchema(self._with_references(schema, set()))
        except ValueError:
            return INVALID_SCHEMA
        return avro.read if avro.holds_records else UNUSABLE_SCHEMA

    def _with_references(self, schema: _Schema, fetched: set[_Reference]) -> list[str]:
        texts = []
        for reference in schema.references or ():
            if reference not in fetched and len(fetched) < _MAX_REFERENCES:
                fetched.add(reference)
                path = f"/subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
                texts += self._with_references(self._get(f"{path}?deleted=true"), fetched)
        return [*texts, schema.schema]

    def _get(self, path: str) -> _Schema:
        """Asks each server in turn, and stays with the one that answers."""
        troubles = []
        for _ in range(len(self._servers)):
            try:
                return _fetch_schema(self._servers[0], path)
            except Outage as outage:
                troubles.append(str(outage))
                self._servers.rotate(-1)
        raise Outage("; ".join(dict.fromkeys(troubles)))


def _fetch_schema(server: Endpoint, path: str) -> _Schema:
    """No error quotes the path, since the schema id in it comes from a record."""
    try:
        status, _, body, _ = fetch(
            replace(server, path=server.path + path),
            timeout=_TIMEOUT_SECONDS,
            max_bytes=_MAX_ANSWER_BYTES,
            headers=_HEADERS,
        )
    except ConnectionError:
        raise Outage("cannot reach the schema registry") from None
    with suppress(msgspec.DecodeError, UnicodeError):
        if status == 200:
            return msgspec.json.decode(body, type=_Schema)
        if status == 404 and msgspec.json.decode(body, type=_Error).error_code in _NOT_FOUND:
            raise _NotFound
    if status in (401, 403):
        raise Outage("the schema registry denies access; check basic.auth.user.info")
    if status in (404, 405) and path.startswith(_BY_GUID):
        # An older registry has no such route, and one record must not pause the stream for ever.
        _fetch_schema(server, f"{_BY_ID}1")  # raises Outage if it is the URL that is wrong
        raise _NotFound
    raise Outage(f"the schema registry gives no schemas (HTTP {status}); check its URL")
