"""OAuth tokens by the client-credentials grant. kafka-python sends a token, but fetches none."""

import base64
import http.client
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from urllib.parse import urlencode

import msgspec

from streamdp.errors import SettingsError
from streamdp.kafka.background import Outage
from streamdp.kafka.client.exceptions import CONNECT_SECONDS, NO_TOKEN, BadSettings

_NAMES = ("token.endpoint.url", "client.id", "client.secret", "scope", "extensions", "method")
OAUTH_PROPERTIES = tuple(f"sasl.oauthbearer.{name}" for name in _NAMES)


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class Tokens:
    def __init__(self, properties: Mapping[str, str]) -> None:
        url, name, secret, scope, extensions, _ = (properties.get(n, "") for n in OAUTH_PROPERTIES)
        if not (url.startswith(("https://", "http://")) and name and secret):
            raise SettingsError(f"OAUTHBEARER needs {', '.join(OAUTH_PROPERTIES[:3])}")
        form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._request = urllib.request.Request(url, urlencode(form).encode())
        login = base64.b64encode(f"{name}:{secret}".encode()).decode()
        self._request.add_unredirected_header("Authorization", f"Basic {login}")
        self._extensions = dict(x.strip().partition("=")[::2] for x in extensions.split(",") if x)
        self._token, self._renew_at = "", -float("inf")

    def token(self) -> str:
        if time.monotonic() >= self._renew_at:
            try:
                with urllib.request.urlopen(self._request, timeout=CONNECT_SECONDS) as answer:
                    grant = msgspec.json.decode(answer.read(1 << 20), type=_Grant, strict=False)
            except (OSError, ValueError, http.client.HTTPException) as error:
                refused = isinstance(error, urllib.error.HTTPError) and error.code in (400, 401)
                raise (BadSettings if refused else Outage)(NO_TOKEN) from None
            self._token = grant.access_token
            # The client logs in again when most of the token's life has passed.
            self._renew_at = time.monotonic() + grant.expires_in / 2
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions
