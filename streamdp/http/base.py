"""What a route takes and gives, and `serve`, which answers routes from a thread."""

import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from streamdp import codec
from streamdp.errors import SettingsError, StreamdpError

MAX_CONNECTIONS = 512


class Request(NamedTuple):
    headers: Mapping[str, str]
    body: bytes


class Response(NamedTuple):
    status: int
    body: bytes
    content_type: str = "application/json"
    headers: Mapping[str, str] = {}


Routes = Mapping[tuple[str, str], Callable[[Request], Response]]


def refusal(status: int, reason: str, **headers: str) -> Response:
    return Response(status, codec.encode({"error": reason}) + b"\n", headers=headers)


def parse_address(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 2**16):
        raise SettingsError("listen must be PORT or HOST:PORT, such as 127.0.0.1:9464")
    return host.strip("[]") or "127.0.0.1", int(port)


@contextmanager
def serve(listen: str, routes: Routes) -> Iterator[str]:
    """Gives the URL. Two routes may run at the same time."""
    host, port = parse_address(listen)
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # Connections inherit it, and asyncio sets it only on sockets that it made.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            listener.bind((host, port))
            listener.listen(MAX_CONNECTIONS)
        except OSError as error:
            raise StreamdpError(f"cannot listen on {listen}: {error.strerror}") from None
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"

        from streamdp.http.server import running  # aiohttp is slow to import

        with running(listener, routes):
            yield url
