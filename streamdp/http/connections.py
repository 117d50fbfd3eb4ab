"""The limits that aiohttp lacks: on open connections, on stalls, and on all bodies together.

They keep idle or stalled clients from locking others out. docs/metrics.md lists them for users.
"""

import asyncio
import traceback
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from streamdp.http.admission import Guard
from streamdp.http.responses import RETRY_SOON, error_response, too_large

MAX_CONNECTIONS = 512
STALLED_SECONDS = 10
# A longer body, one of unknown length, and a long answer need a slot. That bounds their memory.
SMALL_BODY_BYTES = 16 << 10
BODY_SLOTS = 8
MAX_WAITING_BODIES = 128
STALLED_SLOT_SECONDS = 1  # for a client that holds a slot while others wait for one
_PIECE_BYTES = 64 << 10
_DRAINED_SECONDS = 0.05


class Connection(asyncio.Protocol):
    """Wraps aiohttp's protocol for one client, to note when that client was last active."""

    def __init__(self, inner: asyncio.Protocol, connections: "Connections") -> None:
        self._inner, self._connections = inner, connections
        self._now = asyncio.get_running_loop().time
        self.active_at = self._now()
        self.slot_taken_at: float | None = None
        self.request: web.Request | None = None  # the one in progress
        self.was_answered = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._connections.admit(self)
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self.active_at = self._now()
        self._inner.data_received(data)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self.active_at = self._now()
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.open.discard(self)
        self._inner.connection_lost(exc)

    @property
    def is_busy(self) -> bool:
        return self.request is not None or self.transport.get_write_buffer_size() > 0

    @property
    def idle_seconds(self) -> float:
        """0 while it waits for the server: for a slot, or for the answer to a whole request."""
        has_arrived = self.request is not None and self.request.content.is_eof()
        awaits_answer = has_arrived and not self.transport.get_write_buffer_size()
        if awaits_answer or self in self._connections.waiting:
            return 0.0
        return self._now() - self.active_at

    @property
    def eviction_rank(self) -> float:
        """The highest goes first: seconds idle, less some for a current or an earlier request."""
        return self.idle_seconds - (5 if self.is_busy else 2 if self.was_answered else 0)

    @property
    def is_stalled(self) -> bool:
        if self.idle_seconds == 0 or (self.was_answered and not self.is_busy):
            return False  # between requests, aiohttp's keep-alive timeout applies
        if self.slot_taken_at is not None and self._connections.waiting:
            is_trickling = self._now() - self.slot_taken_at > STALLED_SECONDS
            return is_trickling or self.idle_seconds > STALLED_SLOT_SECONDS
        return self.idle_seconds > STALLED_SECONDS

    async def take_slot(self) -> None:
        """It is held until the answer is out. Raises if the client has left meanwhile."""
        if self.slot_taken_at is None:
            self._connections.waiting.add(self)
            try:
                await self._connections.slots.acquire()
            finally:
                self._connections.waiting.remove(self)
            self.slot_taken_at = self.active_at = self._now()
        if self.transport.is_closing():
            raise ConnectionResetError

    def end_request(self) -> None:
        if self.slot_taken_at is not None:
            self._connections.slots.release()
        self.request, self.slot_taken_at, self.was_answered = None, None, True

    async def send(self, request: web.Request, response: web.StreamResponse) -> web.StreamResponse:
        """A long body goes out in pieces, or each slow or idle client would hold a copy of it."""
        self.active_at, body = self._now(), b""
        self.slot_taken_at = self.slot_taken_at and self.active_at  # scoring took none of its time
        if (response.content_length or 0) > _PIECE_BYTES and request.method != "HEAD":
            body = cast(bytes, cast(web.Response, response).body)
            response = web.StreamResponse(status=response.status, headers=response.headers)
            response.content_length = len(body)
        response.headers["Server"] = "streamdp"
        if self._connections.is_draining:
            response.force_close()
        if body or self.slot_taken_at is not None:
            await response.prepare(request)
            for start in range(0, len(body), _PIECE_BYTES):
                await response.write(body[start : start + _PIECE_BYTES])
            await response.write_eof()
        return response


def connection_of(request: web.Request) -> Connection:
    if (transport := request.transport) is None or transport.is_closing():
        raise ConnectionResetError
    return cast(Connection, transport.get_protocol())


class Connections:
    """All the clients of one server."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self.open: set[Connection] = set()
        self.slots = asyncio.Semaphore(BODY_SLOTS)
        self.waiting: set[Connection] = set()  # for a slot
        self.is_draining = False

    def admit(self, connection: Connection) -> None:
        if len(self.open) >= MAX_CONNECTIONS:
            evicted = max(self.open, key=lambda other: other.eviction_rank)
            self.open.remove(evicted)
            evicted.transport.abort()
        self.open.add(connection)

    def drop_stalled(self) -> None:
        for connection in [each for each in self.open if each.is_stalled]:
            connection.transport.abort()

    async def drain(self) -> None:
        """Lets active clients finish, since aiohttp reads nothing once its shutdown begins."""
        self.is_draining = True
        while any(each.idle_seconds < _DRAINED_SECONDS for each in self.open):
            await asyncio.sleep(_DRAINED_SECONDS)

    @web.middleware
    async def apply_limits(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        connection = connection_of(request)
        connection.request, length = request, request.content_length
        is_small = not request.body_exists if length is None else length <= SMALL_BODY_BYTES
        try:
            if (refusal := self._guard.refusal(request)) is not None:
                return await connection.send(request, refusal)
            if is_small:
                return await connection.send(request, await handler(request))
            if length is not None and length > request.client_max_size:
                return await connection.send(request, too_large(request))
            if len(self.waiting) >= MAX_WAITING_BODIES:
                busy = error_response(503, "too many large requests are waiting", **RETRY_SOON)
                return await connection.send(request, busy)
            await connection.take_slot()
            # A request caches its body, and an idle connection keeps its last request.
            return await connection.send(request, await handler(request.clone()))
        except OSError as error:
            traceback.clear_frames(error.__traceback__)  # they hold the response, in a cycle
            raise
        finally:
            connection.end_request()
