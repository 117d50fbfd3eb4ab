"""OAuth tokens by the client-credentials grant. kafka-python sends a token, but fetches none."""

import time
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import urlencode

import msgspec
from kafka.net.sasl.oauth import AbstractTokenProvider

from streamdp.errors import SettingsError
from streamdp.http_client import fetch, parse_url
from streamdp.kafka.background import Outage
from streamdp.kafka.client.exceptions import CONNECT_SECONDS, NO_TOKEN, BadSettings

_NAMES = ("token.endpoint.url", "client.id", "client.secret", "scope", "extensions", "method")
OAUTH_PROPERTIES = tuple(f"sasl.oauthbearer.{name}" for name in _NAMES)
_MAX_REPLY_BYTES = 1 << 20


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Fetches a token, and keeps it for half of its life."""

    def __init__(self, properties: Mapping[str, str]) -> None:
        url, name, secret, scope, extensions, _ = (properties.get(n, "") for n in OAUTH_PROPERTIES)
        if not ((endpoint := parse_url(url.strip())) and name and secret):
            raise SettingsError(f"OAUTHBEARER needs {', '.join(OAUTH_PROPERTIES[:3])}")
        form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._form = urlencode(form).encode()
        self._endpoint = replace(endpoint, login=f"{name}:{secret}")
        self._extensions = dict(x.strip().partition("=")[::2] for x in extensions.split(",") if x)
        self._token, self._renew_at = "", -float("inf")

    def token(self) -> str:
        if time.monotonic() >= self._renew_at:
            grant = self._request_grant()
            self._token = grant.access_token
            # The client logs in again when most of the token's life has passed.
            self._renew_at = time.monotonic() + grant.expires_in / 2
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _request_grant(self) -> _Grant:
        try:
            reply = fetch(
                self._endpoint, timeout=CONNECT_SECONDS, max_bytes=_MAX_REPLY_BYTES, form=self._form
            )
            if reply.status < 300:
                return msgspec.json.decode(reply.body, type=_Grant, strict=False)
        except (ConnectionError, ValueError):
            raise Outage(NO_TOKEN) from None
        raise (BadSettings if reply.status in (400, 401) else Outage)(NO_TOKEN)
