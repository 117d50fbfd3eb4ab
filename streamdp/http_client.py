"""The HTTP client that fetches models, schemas and OAuth tokens.

A login is kept apart from its URL, so that no message can show it and no redirect can receive it.
"""

import base64
import http.client
import re
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from email.message import Message
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

CUT_SHORT = "its answer was cut short"
_SLOWEST = 64 << 10  # bytes a second, once twice the timeout has passed
_FRAMING_BYTES = 1 << 20  # for headers and redirects
# No "@" may follow the host: a password with a "/" in it would pass for a host and a path.
_URL = re.compile(
    r"(?P<scheme>https?)://((?P<login>[^\s/?#]*)@)?(?P<host>([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?)"
    r"(?P<target>[/?][!-?A-~]*)?",
    re.ASCII | re.IGNORECASE,
)


class Reply(NamedTuple):
    status: int
    headers: Message
    body: bytes
    defect: str | None = None  # why the body is left empty: it was too long, or incomplete


@dataclass(frozen=True, repr=False)
class Endpoint:
    origin: str  # "https://host:port"
    path: str
    query: str  # with its "?", or empty
    login: str | None  # "user:password", for Basic authentication
    tls: ssl.SSLContext | None = None


def parse_url(url: str) -> Endpoint | None:
    """None unless it is an HTTP or HTTPS URL."""
    if not (parts := _URL.fullmatch(url)):
        return None
    path, mark, query = (parts["target"] or "").partition("#")[0].partition("?")
    origin = f"{parts['scheme'].lower()}://{parts['host']}"
    return Endpoint(origin, path, mark + query, unquote(parts["login"] or "") or None)


class _Handler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    """Bounds a whole exchange. urllib times each read alone, and reads a redirect of any length."""

    def __init__(self, tls: ssl.SSLContext | None, timeout: float, max_bytes: int) -> None:
        urllib.request.HTTPSHandler.__init__(self, context=tls)
        self._deadline, self._bytes_left = (
            time.monotonic() + 2 * timeout,
            2 * max_bytes + _FRAMING_BYTES,
        )

    def do_open(self, http_class: Any, req: Any, **options: Any) -> Any:
        metered: Any = type("Metered", (http_class,), {"response_class": self._response})
        return super().do_open(metered, req, **options)

    def _response(self, *arguments: Any, **options: Any) -> Any:
        response: Any = http.client.HTTPResponse(*arguments, **options)
        raw = response.fp.raw
        raw.readinto = partial(self._metered, raw.readinto)
        return response

    def _metered(self, readinto: Any, buffer: Any) -> int:
        count: int = readinto(buffer)
        self._deadline += count / _SLOWEST
        self._bytes_left -= count
        if self._bytes_left < 0 or time.monotonic() > self._deadline:
            raise TimeoutError("its answer does not end")
        return count


def fetch(
    endpoint: Endpoint,
    *,
    timeout: float,
    max_bytes: int,
    headers: Mapping[str, str] = {},
    form: bytes | None = None,
) -> Reply:
    """A GET, or a POST of `form`. Any status is a Reply; raises ConnectionError if none comes."""
    url = endpoint.origin + endpoint.path + endpoint.query
    request = urllib.request.Request(url, form, dict(headers))
    if endpoint.login:
        login = base64.b64encode(endpoint.login.encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {login}")
    handler = _Handler(endpoint.tls, timeout, max_bytes)
    try:
        try:
            response = urllib.request.build_opener(handler).open(request, timeout=timeout)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            reply = Reply(response.status, response.headers, response.read(max_bytes + 1))
            missing_bytes = getattr(response, "length", None)
    except OSError as error:
        cause = getattr(error, "reason", error)
        raise ConnectionError(getattr(cause, "strerror", None) or str(cause)) from None
    except (http.client.HTTPException, ValueError):
        raise ConnectionError("its answer is not valid HTTP") from None
    if len(reply.body) > max_bytes:
        return reply._replace(body=b"", defect=f"its answer is longer than {max_bytes >> 20} MiB")
    return reply._replace(body=b"", defect=CUT_SHORT) if missing_bytes else reply
