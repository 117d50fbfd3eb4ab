"""Runs an aiohttp application on a thread of its own, beside a command's main loop."""

import asyncio
import logging
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from aiohttp import web

from streamdp.errors import StreamdpError
from streamdp.http.address import parse_address
from streamdp.http.admission import Guard, Turns
from streamdp.http.connections import MAX_CONNECTIONS, SMALL_BODY_BYTES, Connection, Connections
from streamdp.http.responses import errors_as_json, log_failure
from streamdp.limits import MAX_BODY_BYTES

KEEP_ALIVE_SECONDS = 75  # longer than most load balancers keep their connections
MAX_HEADER_BYTES = 16 << 10
# For each client. The system would otherwise hold megabytes of an answer that nobody reads.
_SEND_BUFFER_BYTES = 128 << 10
# After each system call, the event loop waits this long for a thread that scores or learns.
_SWITCH_SECONDS = 0.0002
_POLL_SECONDS = 0.1  # for stalled clients, and for a stop
# A stop waits this long at most three times: once to drain, and twice inside aiohttp.
_SHUTDOWN_SECONDS = 0.5


@contextmanager
def serve(listen: str, routes: list[web.RouteDef], token_file: str | None = None) -> Iterator[str]:
    """Serves the routes until the block ends. Gives the server's URL."""
    host, port = parse_address(listen)
    connections = Connections(Guard(token_file))
    sys.setswitchinterval(_SWITCH_SECONDS)
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        try:
            listener.bind((host, port))
            listener.listen(MAX_CONNECTIONS)
        except OSError as error:
            raise StreamdpError(f"cannot listen on {listen}: {error.strerror}") from None
        stop = threading.Event()
        running = _run(listener, routes, connections, stop)
        thread = threading.Thread(target=asyncio.run, args=[running], name="http", daemon=True)
        thread.start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            stop.set()
            thread.join(4 * _SHUTDOWN_SECONDS)


async def _run(
    listener: socket.socket,
    routes: list[web.RouteDef],
    connections: Connections,
    stop: threading.Event,
) -> None:
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(lambda _, context: log_failure(context.get("exception")))
    middlewares = [connections.apply_limits, errors_as_json, Turns().take]
    app = web.Application(middlewares=middlewares, client_max_size=MAX_BODY_BYTES)
    app.add_routes(routes)
    silent = logging.Logger("aiohttp")  # its messages quote requests
    silent.disabled = True
    runner = web.AppRunner(
        app,
        logger=silent,
        access_log=None,
        auto_decompress=False,
        tcp_keepalive=False,  # idle clients are dropped long before its first probe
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
