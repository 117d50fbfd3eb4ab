"""Schemas by id, from a registry that follows Confluent's REST API."""

import functools
import re
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote
from uuid import UUID

import msgspec

from streamdp.errors import SettingsError
from streamdp.formats.base import Rejection
from streamdp.http_client import CUT_SHORT, Endpoint, fetch, parse_url
from streamdp.kafka.background import Outage
from streamdp.kafka.properties import REGISTRY, Properties
from streamdp.kafka.tls import take_tls
from streamdp.settings import KafkaSettings
from streamdp.sources.base import Chunk

# Turns the bytes after a value's schema id into JSON bytes, a dict, or a Rejection. Its second
# argument is whether the model reads dates.
BodyReader = Callable[[bytes, bool], Any]

UNKNOWN_SCHEMA = Rejection("unknown schema id")
FORBIDDEN_SCHEMA = Rejection("a schema id that is unknown, or forbidden to this login")
UNUSABLE_SCHEMA = Rejection("the schema is neither JSON Schema nor an Avro record")
INVALID_SCHEMA = Rejection("the Avro schema is not valid")
PROTOBUF = Rejection("Protobuf, which streamdp cannot read (convert the topic to Avro or JSON)")

_MAX_SCHEMA_BYTES = 2 << 20  # with all that it refers to. Hosted registries allow 1 MB
HUGE_SCHEMA = Rejection(f"the schema is longer than {_MAX_SCHEMA_BYTES >> 20} MiB")

_LOGIN_SOURCES = "USER_INFO", "URL", "SASL_INHERIT"
_TIMEOUT_SECONDS = 3
_CACHED_IDS = 4096  # more than the records that are retried together, or a retry might never end
_MAX_REFERENCES = 100
_MAX_ID = (1 << 31) - 1  # the registry's ids are signed 32-bit integers
_NOT_FOUND = (40401, 40402, 40403)  # the registry's codes: no such subject, version, schema
_BY_ID, _BY_GUID = "/schemas/ids/", "/schemas/guids/"
_HEADERS = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
_CONTEXT = re.compile(r":\.[^:]*:")  # before the name of a subject
_BETWEEN_URLS = re.compile(r"\s*,\s*(?=https?://)")  # a password may hold a comma too

RegistryConfig = tuple[Endpoint, ...]  # the servers of one registry


def take_registry(
    properties: Properties, settings: KafkaSettings, sasl_login: str
) -> RegistryConfig | None:
    if settings.schema_registry:
        properties.take_if(f"{REGISTRY}url", re.escape(settings.schema_registry.rstrip("/")) + "/?")
    if not (urls := settings.schema_registry or properties.take(f"{REGISTRY}url")):
        return None
    servers = list(map(_server, _BETWEEN_URLS.split(urls.strip(", "))))
    source = properties.choose("basic.auth.credentials.source", "USER_INFO", *_LOGIN_SOURCES)
    login = properties.take("basic.auth.user.info") if source == "USER_INFO" else None
    if source == "SASL_INHERIT" and (login := sasl_login) == ":":
        raise SettingsError("basic.auth.credentials.source=SASL_INHERIT needs a SASL password")
    is_secure = any(server.origin.startswith("https:") for server in servers)
    tls = take_tls(properties, REGISTRY).context if is_secure else None
    return tuple(replace(server, login=login or server.login, tls=tls) for server in servers)


def _server(url: str) -> Endpoint:
    if not (server := parse_url(url)) or "," in server.path or server.query:
        raise SettingsError(
            "--schema-registry or schema.registry.url must be one URL, such as https://HOST:8081, "
            "or several with commas between them"
        )
    return replace(server, path=server.path.rstrip("/"))


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _Schema(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str = "AVRO"
    references: list[_Reference] | None = None
    subject: str | None = None
    id: int | None = None


class _Error(msgspec.Struct):
    error_code: int


class _NotFound(Exception):
    rejection = UNKNOWN_SCHEMA


class _Hidden(_NotFound):
    rejection = FORBIDDEN_SCHEMA


class _TooLong(Exception):
    pass


class _Forbidden(Outage):
    pass


class Registry:
    """Fetches and caches schemas. Without `avro`, only JSON Schema is usable."""

    def __init__(self, config: RegistryConfig, avro: bool) -> None:
        self._servers = deque(config)
        self._avro = avro
        self._cached = functools.lru_cache(_CACHED_IDS)(self._load)
        self._unknown: OrderedDict[Hashable, Rejection] = OrderedDict()

    def reader_for(self, schema_id: int | UUID, chunk: Chunk) -> BodyReader | Rejection:
        """Raises Outage if the registry cannot say."""
        # An id may be registered later, so it stays unknown for this chunk alone. That is enough
        # for a chunk of many such ids to get through a registry that limits the rate.
        question = schema_id, chunk.stream, chunk.offsets[-1]
        if question not in self._unknown:
            try:
                return self._cached(schema_id, chunk.topic)
            except _NotFound as absent:
                self._unknown[question] = absent.rejection
                if len(self._unknown) > _CACHED_IDS:
                    self._unknown.popitem(last=False)
        return self._unknown[question]

    def _load(self, schema_id: int | UUID, topic: str | None) -> BodyReader | Rejection:
        try:
            schema = self._if_allowed(schema_id, topic)
            if schema.schema_type == "JSON":
                return lambda body, dated: body
            if schema.schema_type != "AVRO" or not self._avro:
                return PROTOBUF if schema.schema_type == "PROTOBUF" else UNUSABLE_SCHEMA
            from streamdp.kafka.values.avro import AvroSchema

            avro = AvroSchema(self._with_references(schema, {None: len(schema.schema)}))
        except _TooLong:
            return HUGE_SCHEMA
        except ValueError:
            return INVALID_SCHEMA
        return avro.read if avro.holds_records else UNUSABLE_SCHEMA

    def _if_allowed(self, schema_id: int | UUID, topic: str | None) -> _Schema:
        """A registry with access rules forbids unknown ids too, and one record must not pause us.

        So a forbidden id counts as unknown, if the topic's own schema may be read by its id.
        """
        try:
            return self._by_id(schema_id, topic)
        except _Forbidden as forbidden:
            try:
                own = self._get(f"/subjects/{quote(topic or '')}-value/versions/latest")
                self._by_id(own.id or 0, topic)
            except (_NotFound, _TooLong):
                raise forbidden from None
        with suppress(_Forbidden):  # the right may have been granted just now
            return self._by_id(schema_id, topic)
        raise _Hidden

    def _by_id(self, schema_id: int | UUID, topic: str | None) -> _Schema:
        if isinstance(schema_id, UUID):
            return self._get(f"{_BY_GUID}{schema_id}")
        if schema_id > _MAX_ID:
            raise _NotFound
        # Each context numbers its own schemas, and the topic's subject tells which is meant.
        if topic:
            with suppress(_NotFound, _Forbidden):  # the subject may be named after the record
                return self._get(f"{_BY_ID}{schema_id}?subject={quote(topic)}-value")
        return self._get(f"{_BY_ID}{schema_id}")

    def _with_references(self, schema: _Schema, sizes: dict[_Reference | None, int]) -> list[str]:
        """Return the texts that a schema refers to, and then its own. `sizes` has those fetched."""
        texts, context = [], _CONTEXT.match(schema.subject or "")
        for reference in schema.references or ():
            if reference not in sizes and len(sizes) <= _MAX_REFERENCES:
                subject, version = reference.subject, reference.version
                if context and not _CONTEXT.match(subject):
                    subject = context[0] + subject
                path = f"/subjects/{quote(subject, safe='')}/versions/{version}?deleted=true"
                sizes[reference] = len((imported := self._get(path)).schema)
                if sum(sizes.values()) > _MAX_SCHEMA_BYTES:
                    raise _TooLong
                texts += self._with_references(imported, sizes)
        return [*texts, schema.schema]

    def _get(self, path: str) -> _Schema:
        """Asks each server in turn, and stays with the one that answers."""
        troubles = {}
        for _ in range(len(self._servers)):
            try:
                return _fetch_schema(self._servers[0], path)
            except Outage as outage:
                troubles[str(outage)] = type(outage)
                self._servers.rotate(-1)
        raise (_Forbidden if _Forbidden in troubles.values() else Outage)("; ".join(troubles))


def _fetch_schema(server: Endpoint, path: str) -> _Schema:
    """No error quotes the path, since the schema id in it comes from a record."""
    try:
        status, _, body, defect = fetch(
            replace(server, path=server.path + path),
            timeout=_TIMEOUT_SECONDS,
            max_bytes=_MAX_SCHEMA_BYTES,
            headers=_HEADERS,
        )
    except ConnectionError:
        raise Outage("cannot reach the schema registry") from None
    if status == 200 and defect not in (None, CUT_SHORT):
        raise _TooLong
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        if status == 200:
            return msgspec.json.decode(body, type=_Schema)
        if status == 404 and msgspec.json.decode(body, type=_Error).error_code in _NOT_FOUND:
            raise _NotFound
    if status == 401:
        raise Outage("the schema registry denies access; check basic.auth.user.info")
    if status == 403:
        raise _Forbidden(
            "the schema registry denies access; check basic.auth.user.info, and its right to read "
            "the topic's subjects"
        )
    if status in (404, 405) and path.startswith(_BY_GUID):
        # An older registry has no such route, and one record must not pause the stream for ever.
        with suppress(_TooLong):
            _fetch_schema(server, f"{_BY_ID}1")  # raises Outage if it is the URL that is wrong
        raise _NotFound
    raise Outage(f"the schema registry gives no schemas (HTTP {status}); check its URL")
