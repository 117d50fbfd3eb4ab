"""Reads a model from what `--model` names: a file, or the URL of a daemon."""

import hashlib
import os
import re
from dataclasses import replace
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import NamedTuple, Protocol

from streamdp.errors import SettingsError, StreamdpError
from streamdp.http_client import fetch, parse_url
from streamdp.limits import MAX_DOCUMENT_BYTES
from streamdp.schema.document import Document
from streamdp.scoring.predictor import last_document, parse_document, read_document, unreadable

TIMEOUT_SECONDS = 5
USUAL_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 5, 60  # after a 429
_HINTS = {
    401: ", so it wants a login. A daemon takes its token as in http://scorer:TOKEN@HOST",
    429: ", so it gets too many requests",
    503: " (a daemon does so until it has a model)",
}


class Throttled(StreamdpError):
    """The source asks not to be polled for a while."""

    def __init__(self, message: str, retry_after: str) -> None:
        super().__init__(message)
        asked = float(retry_after) if retry_after.isdecimal() else USUAL_PAUSE_SECONDS
        self.seconds = min(asked, LONGEST_PAUSE_SECONDS)


class FetchedModel(NamedTuple):
    text: bytes
    published_at: float | None  # in Unix time, if the source tells


class ModelSource(Protocol):
    name: str

    def fetch_if_changed(self) -> FetchedModel | None:
        """None if nothing is new. Raises SettingsError if waiting is unlikely to help."""


def fetch_document(source: str) -> Document:
    """Reads a file or URL once. An error's text never holds the URL's password."""
    fetched = open_source(source).fetch_if_changed()
    assert fetched is not None
    return parse_document(fetched.text)


def open_source(source: str) -> ModelSource:
    return UrlModelSource(source) if re.match(r"\w+://", source) else FileModelSource(source)


class FileModelSource:
    def __init__(self, path: str) -> None:
        self.name = path
        self._version: tuple[int, ...] | None = None
        self._digest = b""

    def fetch_if_changed(self) -> FetchedModel | None:
        path = Path(self.name)
        try:
            with path.open("rb") as file:  # one descriptor, as the path may be replaced meanwhile
                stat = os.fstat(file.fileno())
                version = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
                if version == self._version:
                    return None
                text = read_document(file)
        except OSError as error:
            raise unreadable(path, error) from None
        # Replacing a file changes its ctime too, so a new version may hold the same text.
        self._version, before, self._digest = version, self._digest, hashlib.sha256(text).digest()
        return None if self._digest == before else FetchedModel(text, stat.st_mtime)


class UrlModelSource:
    """Polls a URL, by ETag. One with no path stands for its /v1/model."""

    def __init__(self, url: str) -> None:
        if not (endpoint := parse_url(url)):
            raise SettingsError(
                "the model's URL must look like http://HOST:9464; percent-encode a password in it"
            )
        self._endpoint = replace(endpoint, path=endpoint.path.rstrip("/") or "/v1/model")
        self.name = endpoint.origin + self._endpoint.path  # the query may hold a secret
        self._etag: str | None = None

    def fetch_if_changed(self) -> FetchedModel | None:
        try:
            reply = fetch(
                self._endpoint,
                timeout=TIMEOUT_SECONDS,
                max_bytes=MAX_DOCUMENT_BYTES,
                headers={"If-None-Match": self._etag} if self._etag else {},
            )
        except ConnectionError as error:
            raise self._failure(str(error)) from None
        if reply.status == 304 and self._etag:
            return None
        if reply.status >= 300:
            failure = self._failure(f"it answered {reply.status}{_HINTS.get(reply.status, '')}")
            if reply.status == 429:
                raise Throttled(str(failure), reply.headers.get("Retry-After", ""))
            raise failure
        if reply.defect:
            raise self._failure(reply.defect)
        self._etag = reply.headers["ETag"]
        modified = parsedate_tz(reply.headers["Last-Modified"])
        return FetchedModel(last_document(reply.body), mktime_tz(modified) if modified else None)

    def _failure(self, why: str) -> StreamdpError:
        return StreamdpError(f"cannot fetch the model from {self.name}: {why}")
