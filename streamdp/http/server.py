"""Runs an aiohttp application on a thread of its own, beside a command's main loop."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from aiohttp import web

from streamdp.http.address import open_listener
from streamdp.http.connections import MAX_CONNECTIONS, SMALL_BODY_BYTES, Connection, Connections
from streamdp.http.responses import errors_as_json, log_failure
from streamdp.limits import MAX_BODY_BYTES

KEEP_ALIVE_SECONDS = 75  # longer than most load balancers keep their connections
MAX_HEADER_BYTES = 16 << 10
_STALL_CHECK_SECONDS = 0.2
# A stop waits this long at most three times: once to drain, and twice inside aiohttp.
_SHUTDOWN_SECONDS = 0.5


@contextmanager
def serve(listen: str, routes: Iterable[web.RouteDef]) -> Iterator[str]:
    """Serves the routes until the block ends. Gives the server's URL."""
    with open_listener(listen, backlog=MAX_CONNECTIONS) as (listener, url):
        runner, stopping = asyncio.Runner(loop_factory=asyncio.new_event_loop), asyncio.Event()
        loop = runner.get_loop()
        loop.set_exception_handler(lambda _, context: log_failure(context.get("exception")))

        def run() -> None:
            with runner:
                runner.run(_serve_until(stopping, listener, routes))

        thread = threading.Thread(target=run, name="http", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            loop.call_soon_threadsafe(stopping.set)
            thread.join(4 * _SHUTDOWN_SECONDS)


async def _serve_until(
    stopping: asyncio.Event, listener: socket.socket, routes: Iterable[web.RouteDef]
) -> None:
    connections = Connections()
    app = web.Application(
        middlewares=[connections.apply_limits, errors_as_json], client_max_size=MAX_BODY_BYTES
    )
    app.add_routes(routes)
    silent = logging.Logger("aiohttp")  # its messages quote requests
    silent.disabled = True
    runner = web.AppRunner(
        app,
        logger=silent,
        access_log=None,
        auto_decompress=False,
        read_bufsize=SMALL_BODY_BYTES,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        keepalive_timeout=KEEP_ALIVE_SECONDS,
        shutdown_timeout=_SHUTDOWN_SECONDS,
    )
    await runner.setup()
    make_protocol = runner.server
    assert make_protocol is not None
    # A web.SockSite would leave no way to wrap each connection.
    accepting = await asyncio.get_running_loop().create_server(
        lambda: Connection(make_protocol(), connections), sock=listener, backlog=MAX_CONNECTIONS
    )
    while not stopping.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), _STALL_CHECK_SECONDS)
        connections.drop_stalled()
    accepting.close()
    with suppress(TimeoutError):
        await asyncio.wait_for(connections.drain(), _SHUTDOWN_SECONDS)
    await runner.cleanup()
