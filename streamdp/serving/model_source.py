"""Reads a model from a SOURCE: a file, or the URL of a daemon."""

import base64
import http.client
import re
import urllib.error
import urllib.request
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import unquote, urlsplit

from streamdp.errors import SettingsError, StreamdpError
from streamdp.limits import MAX_DOCUMENT_BYTES
from streamdp.schema.document import Document
from streamdp.scoring.predictor import last_document, parse_document

TIMEOUT_SECONDS = 5


class Fetched(NamedTuple):
    text: bytes
    published_at: float | None  # in Unix time, if the source tells


class ModelSource(Protocol):
    name: str

    def changed(self) -> Fetched | None:
        """None if nothing is new. Raises SettingsError if waiting is unlikely to help."""


def fetch_document(source: str) -> Document:
    """Raises StreamdpError, whose text holds no password from a URL."""
    fetched = open_source(source).changed()
    assert fetched is not None
    return parse_document(fetched.text)


def open_source(source: str) -> ModelSource:
    return UrlModels(source) if re.match(r"\w+://", source) else FileModels(source)


class FileModels:
    def __init__(self, path: str) -> None:
        self.name = path
        self._version: tuple[int, ...] | None = None

    def changed(self) -> Fetched | None:
        path = Path(self.name)
        try:
            facts = path.stat()
            version = facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
            if version == self._version:
                return None
            data = path.read_bytes()
        except OSError as error:
            raise SettingsError(f"cannot read the model {path}: {error.strerror}") from None
        self._version = version
        return Fetched(last_document(data), facts.st_mtime)


class UrlModels:
    """A URL with no path stands for its /v1/model. `name` has neither login nor query."""

    def __init__(self, url: str) -> None:
        if not re.fullmatch(
            r"https?://([^\s/?#]*@)?([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?([/?][!-?A-~]*)?",
            url,
            re.ASCII | re.IGNORECASE,
        ):
            raise SettingsError(
                "the model's URL must look like http://HOST:9464; percent-encode a password in it"
            )
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        parts = parts._replace(netloc=host, path=parts.path.rstrip("/") or "/v1/model", fragment="")
        self.name = parts._replace(query="").geturl()
        self._request = urllib.request.Request(parts.geturl())
        if login:
            token = base64.b64encode(unquote(login).encode()).decode()
            self._request.add_unredirected_header("Authorization", f"Basic {token}")

    def changed(self) -> Fetched | None:
        try:
            with urllib.request.urlopen(self._request, timeout=TIMEOUT_SECONDS) as response:
                data, headers = response.read(MAX_DOCUMENT_BYTES + 1), response.headers
                cut_short = bool(response.length)
        except urllib.error.HTTPError as error:
            error.close()
            if error.code == 304 and self._request.has_header("If-none-match"):
                return None
            hint = " (a daemon does so until it has a model)" if error.code == 503 else ""
            raise self._failure(f"it answered {error.code}{hint}") from None
        except OSError as error:
            cause = getattr(error, "reason", error)
            raise self._failure(getattr(cause, "strerror", None) or str(cause)) from None
        except (http.client.HTTPException, ValueError):
            raise self._failure("its answer is not valid HTTP") from None
        if len(data) > MAX_DOCUMENT_BYTES:
            raise self._failure(f"its answer is longer than {MAX_DOCUMENT_BYTES >> 20} MiB")
        if cut_short:
            raise self._failure("its answer was cut short")
        self._request.remove_header("If-none-match")
        if etag := headers["ETag"]:
            self._request.add_header("If-None-Match", etag)
        modified = parsedate_tz(headers["Last-Modified"])
        return Fetched(last_document(data), mktime_tz(modified) if modified else None)

    def _failure(self, why: str) -> StreamdpError:
        return StreamdpError(f"cannot fetch the model from {self.name}: {why}")
