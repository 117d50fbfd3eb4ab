"""A small HTTP server that a slow or stalled client cannot hold up."""

import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

from streamdp import codec
from streamdp.errors import SettingsError, StreamdpError
from streamdp.limits import MAX_BODY_BYTES

MAX_CONNECTIONS = 128
IDLE_SECONDS = 10


class Request(NamedTuple):
    headers: Message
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
    """Serves from threads, and gives the URL."""
    host, port = parse_address(listen)
    try:
        server = _Server(host, port, routes)
    except OSError as error:
        raise StreamdpError(f"cannot listen on {listen}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, host: str, port: int, routes: Routes) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.routes = routes
        self._open: dict[Any, None] = {}
        super().__init__((host, port), _Handler)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._open[request] = None
        # Dropping the oldest means that clients who stall can never lock others out.
        for oldest in list(self._open)[:-MAX_CONNECTIONS]:
            self._open.pop(oldest, None)
            with suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._open.pop(request, None)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A traceback could quote a request."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    timeout = IDLE_SECONDS
    disable_nagle_algorithm = True

    def _handle(self) -> None:
        path = self.path.partition("?")[0]
        routes = self.server.routes
        body = self._body()
        if isinstance(body, Response):
            self._send(body._replace(headers={"Connection": "close"}))
            self._discard_body()
        elif route := routes.get((self.command.replace("HEAD", "GET"), path)):
            self._send(route(Request(self.headers, body)))
        elif allowed := [method for method, known in routes if known == path]:
            self._send(refusal(405, f"use {allowed[0]}", Allow=allowed[0]))
        else:
            self._send(refusal(404, "no such route; try " + ", ".join(p for _, p in routes)))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _handle

    def _body(self) -> bytes | Response:
        length = self.headers.get("Content-Length", "0").strip()
        if "Transfer-Encoding" in self.headers or not (length.isascii() and length.isdigit()):
            return refusal(411, "send the body with a Content-Length")
        if len(length) > 12 or int(length) > MAX_BODY_BYTES:
            return refusal(413, f"the body is over the limit of {MAX_BODY_BYTES:,} bytes")
        return self.rfile.read(int(length))

    def _discard_body(self) -> None:
        # Closing on unread bytes resets the connection, and the client would miss the refusal.
        self.connection.shutdown(socket.SHUT_WR)
        while self.connection.recv(1 << 16):
            pass

    def _send(self, response: Response) -> None:
        self.send_response(response.status)
        if response.status != 304:
            self.send_header("Content-Type", response.content_type)
            self.send_header("Content-Length", str(len(response.body)))
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    def version_string(self) -> str:
        return "streamdp"

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are never logged."""
