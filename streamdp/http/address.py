"""Parses the value of `--listen`, and opens a socket on it."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

from streamdp.errors import SettingsError, StreamdpError


def parse_address(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 2**16):
        raise SettingsError("listen must be PORT or HOST:PORT, such as 127.0.0.1:9464")
    return host.strip("[]") or "127.0.0.1", int(port)


@contextmanager
def open_listener(listen: str, backlog: int) -> Iterator[tuple[socket.socket, str]]:
    """Gives the listening socket and its URL."""
    host, port = parse_address(listen)
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((host, port))
            listener.listen(backlog)
        except OSError as error:
            raise StreamdpError(f"cannot listen on {listen}: {error.strerror}") from None
        yield listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
