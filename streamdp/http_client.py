"""The HTTP client that fetches models, schemas and OAuth tokens.

A login is kept apart from its URL, so that no message can show it and no redirect can receive it.
"""

import base64
import http.client
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from email.message import Message
from typing import NamedTuple
from urllib.parse import unquote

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
    try:
        try:
            response = urllib.request.urlopen(request, timeout=timeout, context=endpoint.tls)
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
    return reply._replace(body=b"", defect="its answer was cut short") if missing_bytes else reply
