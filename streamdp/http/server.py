"""Runs an aiohttp application on a thread of its own, beside a command's main loop."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from aiohttp import web

from streamdp.errors import StreamdpError
from streamdp.http.address import parse_address
from streamdp.http.connections import MAX_CONNECTIONS, SMALL_BODY_BYTES, Connection, Connections
from streamdp.http.responses import errors_as_json, log_failure
from streamdp.limits import MAX_BODY_BYTES

KEEP_ALIVE_SECONDS = 75  # longer than most load balancers keep their connections
MAX_HEADER_BYTES = 16 << 10
_POLL_SECONDS = 0.1  # for stalled clients, and for a stop
# A stop waits this long at most three times: once to drain, and twice inside aiohttp.
_SHUTDOWN_SECONDS = 0.5


@contextmanager
def serve(listen: str, routes: list[web.RouteDef]) -> Iterator[str]:
    """Serves the routes until the block ends. Gives the server's URL."""
    host, port = parse_address(listen)
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((host, port))
            listener.listen(MAX_CONNECTIONS)
        except OSError as error:
            raise StreamdpError(f"cannot listen on {listen}: {error.strerror}") from None
        stop = threading.Event()
        thread = threading.Thread(
            target=lambda: asyncio.run(_run(listener, routes, stop)), name="http", daemon=True
        )
        thread.start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            stop.set()
            thread.join(4 * _SHUTDOWN_SECONDS)


async def _run(listener: socket.socket, routes: list[web.RouteDef], stop: threading.Event) -> None:
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(lambda _, context: log_failure(context.get("exception")))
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
    make_protocol = cast(web.Server, runner.server)
    # A web.SockSite would leave no way to wrap each connection.
    accepting = await loop.create_server(
        lambda: Connection(make_protocol(), connections), sock=listener, backlog=MAX_CONNECTIONS
    )
    while not stop.is_set():
        await asyncio.sleep(_POLL_SECONDS)
        connections.drop_stalled()
    accepting.close()
    with suppress(TimeoutError):
        await asyncio.wait_for(connections.drain(), _SHUTDOWN_SECONDS)
    await runner.cleanup()
