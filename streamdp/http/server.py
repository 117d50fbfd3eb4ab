"""Answers routes with aiohttp, on an event loop that has a thread of its own."""

import asyncio
import logging
import socket
import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from aiohttp import HttpVersion11, web

from streamdp.errors import describe_unforeseen, lacks_memory
from streamdp.http.base import MAX_CONNECTIONS, Request, Response, Routes, refusal
from streamdp.http.connections import MAX_WAITING_BODIES, Connection, Connections
from streamdp.limits import MAX_BODY_BYTES

log = logging.getLogger(__name__)

# A longer body waits for a turn, and is answered beside the loop, so that it holds up no probe.
SMALL_BODY_BYTES = 16 << 10
MAX_HEADER_BYTES = 16 << 10
_PIECE_BYTES = 64 << 10
_TICK_SECONDS = 0.2
_CLOSING_SECONDS = 1.0
_RECENT_SECONDS = 0.05


@contextmanager
def running(listener: socket.socket, routes: Routes) -> Iterator[None]:
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop, server = runner.get_loop(), _Server(routes)
    loop.set_exception_handler(lambda _, facts: _report(facts.get("exception")))

    def run() -> None:
        with runner:
            runner.run(server.run(listener))

    thread = threading.Thread(target=run, name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(server.closing.set)
        thread.join(2 * _CLOSING_SECONDS)


def _report(error: BaseException | None) -> None:
    if error is not None and not isinstance(error, OSError):
        log.error("%s", describe_unforeseen(error))


def _failure(error: Exception) -> Response:
    _report(error)
    if lacks_memory(error):
        return refusal(503, "out of memory; send fewer records at a time", **{"Retry-After": "1"})
    return refusal(500, "a bug in streamdp; its log tells where")


class _Server:
    def __init__(self, routes: Routes) -> None:
        self.closing = asyncio.Event()
        self._routes = routes
        self._connections = Connections()
        self._beside = ThreadPoolExecutor(1, "http-large")

    async def run(self, listener: socket.socket) -> None:
        silent = logging.Logger("aiohttp")  # its messages quote requests
        silent.disabled = True
        protocols = web.Server(
            self._handle,
            logger=silent,
            access_log=None,
            auto_decompress=False,
            read_bufsize=SMALL_BODY_BYTES,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        accepting = await asyncio.get_running_loop().create_server(
            lambda: Connection(protocols(), self._connections),
            sock=listener,
            backlog=MAX_CONNECTIONS,
        )
        while not self.closing.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.closing.wait(), _TICK_SECONDS)
            self._connections.drop_overdue()
        accepting.close()
        await self._finish()

    async def _finish(self) -> None:
        """A busy client gets one more answer, which tells it that the connection ends."""
        connections = self._connections.open.values()
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                while any(c.is_busy or c.quiet_seconds < _RECENT_SECONDS for c in connections):
                    await asyncio.sleep(_RECENT_SECONDS / 5)
        for connection in list(connections):
            self._connections.drop(connection)
        self._beside.shutdown(wait=False, cancel_futures=True)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if (connection := self._connections.open.get(request.transport)) is None:
            raise ConnectionResetError
        connection.in_request = True
        try:
            return await self._answer(request, connection)
        except OSError as error:
            # They hold the body, in a cycle that would last until the next collection.
            traceback.clear_frames(error.__traceback__)
            raise
        except Exception as error:  # aiohttp would answer in plain text, and log nothing
            traceback.clear_frames(error.__traceback__)
            if not lacks_memory(error):
                raise
            return await self._send(request, _failure(error), last=True)
        finally:
            connection.in_request, connection.answered = False, True

    async def _answer(self, request: web.BaseRequest, connection: Connection) -> web.StreamResponse:
        length = request.content_length or 0
        if refused := self._refuse_body(request, length):
            return await self._send(request, refused, last=True)
        if length <= SMALL_BODY_BYTES:
            return await self._send(request, self._route(request, await _read(request, connection)))
        async with self._connections.turn(connection):
            body, loop = await _read(request, connection), asyncio.get_running_loop()
            async with connection.waiting():
                response = await loop.run_in_executor(self._beside, self._route, request, body)
            return await self._send(request, response)

    def _refuse_body(self, request: web.BaseRequest, length: int) -> Response | None:
        if "Transfer-Encoding" in request.headers:
            return refusal(411, "send the body with a Content-Length")
        if length > MAX_BODY_BYTES:
            return refusal(413, f"the body is over the limit of {MAX_BODY_BYTES:,} bytes")
        if length > SMALL_BODY_BYTES and self._connections.waiting_bodies >= MAX_WAITING_BODIES:
            return refusal(503, "too many large bodies are waiting", **{"Retry-After": "1"})
        return None

    def _route(self, request: web.BaseRequest, body: bytes) -> Response:
        method, path = "GET" if request.method == "HEAD" else request.method, request.path
        if route := self._routes.get((method, path)):
            try:
                return route(Request(request.headers, body))
            except Exception as error:
                return _failure(error)
        if allowed := [method for method, known in self._routes if known == path]:
            return refusal(405, f"use {allowed[0]}", Allow=allowed[0])
        return refusal(404, "no such route; try " + ", ".join(path for _, path in self._routes))

    async def _send(
        self, request: web.BaseRequest, response: Response, last: bool = False
    ) -> web.StreamResponse:
        status, body = response.status, response.body
        headers = {"Server": "streamdp", "Content-Type": response.content_type, **response.headers}
        is_short = len(body) <= _PIECE_BYTES or request.method == "HEAD"
        if is_short:
            sent: web.StreamResponse = web.Response(status=status, body=body, headers=headers)
        else:
            sent = web.StreamResponse(status=status, headers=headers)
            sent.content_length = len(body)
        if last or self.closing.is_set():
            sent.force_close()
        if not is_short:  # in pieces, or each slow reader would have its own copy of a model
            await sent.prepare(request)
            for start in range(0, len(body), _PIECE_BYTES):
                await sent.write(body[start : start + _PIECE_BYTES])
        return sent


async def _read(request: web.BaseRequest, connection: Connection) -> bytes:
    expects = request.headers.get("Expect", "").lower() == "100-continue"
    if expects and request.version >= HttpVersion11:
        connection.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    pieces = []
    while not request.content.at_eof():
        pieces.append(await request.content.readany())
    return b"".join(pieces)
