"""OAuth tokens by the client-credentials grant. kafka-python sends a token, but fetches none."""

import time
from dataclasses import replace
from urllib.parse import urlencode

import msgspec
from kafka.net.sasl.oauth import AbstractTokenProvider

from streamdp.http_client import fetch
from streamdp.kafka.background import Outage
from streamdp.kafka.client.exceptions import CONNECT_SECONDS, NO_TOKEN, BadSettings
from streamdp.kafka.client.login import OAuth

_MAX_REPLY_BYTES = 1 << 20


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Fetches a token, and keeps it for half of its life."""

    def __init__(self, oauth: OAuth) -> None:
        form = {"grant_type": "client_credentials"} | (
            {"scope": oauth.scope} if oauth.scope else {}
        )
        self._form = urlencode(form).encode()
        self._endpoint = replace(oauth.endpoint, login=f"{oauth.client_id}:{oauth.secret}")
        pairs = filter(None, oauth.extensions.split(","))
        self._extensions = dict(pair.strip().partition("=")[::2] for pair in pairs)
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
        except (ConnectionError, ValueError, RecursionError):
            raise Outage(NO_TOKEN) from None
        raise (BadSettings if reply.status in (400, 401) else Outage)(NO_TOKEN)
