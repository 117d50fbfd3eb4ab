"""Answers that never end."""

import socket
import threading
import time
from contextlib import suppress

import pytest

from streamdp.http_client import fetch, parse_url


@pytest.mark.parametrize(
    ("start", "piece", "pause"),
    [
        (b"HTTP/1.1 200 OK\r\nName: ", b"a", 0.01),
        (b"HTTP/1.1 200 OK\r\n\r\n", b"a", 0.01),
        (b"HTTP/1.1 302 Found\r\nLocation: /next\r\n\r\n", bytes(1 << 16), 0),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n" * 1000, 0),
    ],
    ids=["header", "body", "redirect", "interim"],
)
def test_an_endless_answer_is_given_up(start, piece, pause):
    def answer():
        with suppress(OSError), server.accept()[0] as connection:
            connection.sendall(start)
            while True:
                connection.sendall(piece)
                time.sleep(pause)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        endpoint = parse_url(f"http://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(ConnectionError, match="does not end"):
            fetch(endpoint, timeout=0.5, max_bytes=1 << 16)
