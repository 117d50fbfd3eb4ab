"""Who is let in, and when. A probe needs no token, and waits behind no other request."""

import asyncio
import logging

from aiohttp import web
from aiohttp.typedefs import Handler

from streamdp.errors import SettingsError
from streamdp.http.responses import RETRY_SOON, error_response
from streamdp.http.tokens import presents_one, read_tokens

log = logging.getLogger(__name__)

PROBES = "/livez", "/readyz"
_QUICK = *PROBES, "/metrics"
_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="streamdp"'}
_TURN_SECONDS = 0.015


class Guard:
    """It reads the file for each request, so a token that is taken out stops working at once."""

    def __init__(self, token_file: str | None) -> None:
        self._path, self._logged = token_file, ""
        if token_file:
            read_tokens(token_file)

    def refusal(self, request: web.Request) -> web.Response | None:
        if not self._path or request.path in PROBES:
            return None
        try:
            tokens, self._logged = read_tokens(self._path), ""
        except SettingsError as error:
            if str(error) != self._logged:
                log.error("%s; refusing all requests but probes", error)
            self._logged = str(error)
            return error_response(503, "the server cannot read its token file", **RETRY_SOON)
        if presents_one(request.headers.get("Authorization", ""), tokens):
            return None
        return error_response(401, "send the token, as Authorization: Bearer TOKEN", **_CHALLENGE)


class Turns:
    """The event loop would serve all the requests that have come before it looked for a probe."""

    def __init__(self) -> None:
        self._now = asyncio.get_running_loop().time
        self._ends_at, self._is_awaited = 0.0, False

    @web.middleware
    async def take(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in _QUICK:
            return await handler(request)
        await request.read()  # so that the handler has nothing left to wait for
        while self._now() > self._ends_at:
            is_first, self._is_awaited = not self._is_awaited, True
            await asyncio.sleep(0)
            if is_first:
                self._ends_at, self._is_awaited = self._now() + _TURN_SECONDS, False
                break
        return await handler(request)
