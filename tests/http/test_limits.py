"""What the HTTP server does about odd, idle and stalled clients, in the daemon and in `serve`."""

import json
import logging
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from threading import Event
from typing import NamedTuple

import pytest

from streamdp.http import connections
from streamdp.http.base import MAX_CONNECTIONS, Response, serve
from streamdp.limits import MAX_BODY_BYTES
from tests.memory import allow_only, megabytes
from tests.serving.models import model, publish
from tests.support import free_port, http, running, wait_for

RECORD = b'{"a": 1}'


class Server(NamedTuple):
    port: int
    pid: int
    log: Path


@pytest.fixture(scope="module", params=["run", "serve"])
def server(request, tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("limits")
    (folder / "a.toml").write_text('[features]\na = "number"\n')
    flags = {
        "run": ["--epsilon", 1, "--label", "y", "--config", folder / "a.toml"],
        "serve": ["--model", publish(folder / "model.json", model(1))],
    }[request.param]
    with (
        (folder / "log").open("wb") as log,
        running(request.param, *flags, "--listen", port, stderr=log) as process,
    ):
        wait_for(lambda: http(port, "/readyz")[0] == 200)
        allow_only(process.pid, 150)
        yield Server(port, process.pid, folder / "log")
    assert not re.search("a bug|out of memory", (folder / "log").read_text())


def client(port):
    return closing(HTTPConnection("127.0.0.1", port, timeout=60))


def ask(connection, method="POST", path="/v1/predict", body=RECORD, headers=None):
    connection.request(method, path, body, headers or {})
    response = connection.getresponse()
    return response.status, response.read(), response.headers


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def head(length, more=b""):
    return b"POST /v1/predict HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n%s\r\n" % (length, more)


def test_a_record_in_an_array_is_read_as_it_is_alone(server):
    texts = [b'{"a": NaN}', b'{"a": -Infinity}', b'{"a": 1e999}', b'{"a": "\xff"}', RECORD]
    alone = [json.loads(http(server.port, "/v1/predict", text)[1]) for text in texts]
    assert ["error" in answer for answer in alone] == [False, False, False, True, False]
    for count in 1, 5:
        status, body, _ = http(server.port, "/v1/predict", b"[%s]" % b",".join(texts[:count]))
        assert status == 200
        for answer, expected in zip(json.loads(body), alone[:count], strict=True):
            assert answer.keys() == expected.keys()
            assert answer.get("probabilities") == pytest.approx(expected.get("probabilities"))


def test_every_method_gets_json(server):
    with client(server.port) as connection:
        for method in "OPTIONS", "TRACE", "PUT":
            status, body, headers = ask(connection, method, body=None)
            assert (status, json.loads(body), headers["Allow"]) == (
                405,
                {"error": "use POST"},
                "POST",
            )
        assert json.loads(ask(connection, "OPTIONS", "*", None)[1])["error"].startswith("no such")
        _, body, headers = ask(connection, "HEAD", "/v1/model", None)
        whole = ask(connection, "GET", "/v1/model?any", None)[1]
        assert (body, int(headers["Content-Length"])) == (b"", len(whole))
        assert ask(connection, body=iter([RECORD]))[0] == 411


def test_the_habits_of_curl_and_java_are_met(server):
    with connect(server.port) as curl:
        curl.sendall(head(len(RECORD), b"Expect: 100-continue\r\n"))
        assert curl.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
        curl.sendall(RECORD)
        assert curl.recv(4096).startswith(b"HTTP/1.1 200")
    with client(server.port) as java:
        offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
        assert [ask(java, headers=offer)[0] for _ in range(2)] == [200, 200]


def test_a_broken_request_is_not_logged(server):
    for text in b"secret\r\n\r\n", b"GET / HTTP/1.1\r\nsecret header\r\n\r\n", head(9) + b"secret":
        with connect(server.port) as sender:
            sender.sendall(text)
            sender.shutdown(socket.SHUT_WR)
            sender.recv(4096)
    assert http(server.port, "/livez")[0] == 200
    assert "secret" not in server.log.read_text()


def test_idle_connections_go_before_busy_ones(server):
    with ExitStack() as stack:
        uploading = stack.enter_context(connect(server.port))
        uploading.sendall(head(len(RECORD)) + RECORD[:3])
        busy = stack.enter_context(client(server.port))
        idle = []
        for _ in range(6):
            assert ask(busy)[0] == 200
            idle += [stack.enter_context(connect(server.port)) for _ in range(MAX_CONNECTIONS // 5)]
        assert http(server.port, "/livez")[0] == 200
        idle[0].settimeout(connections.STALLED_SECONDS / 2)
        assert idle[0].recv(1) == b""
        uploading.sendall(RECORD[3:])
        assert uploading.recv(4096).startswith(b"HTTP/1.1 200") and ask(busy)[0] == 200


@pytest.mark.slow
def test_stalled_uploads_share_one_bound_and_lock_nobody_out(server):
    before, padded = megabytes(server.pid, "VmHWM"), RECORD.ljust(MAX_BODY_BYTES)
    stalled = head(MAX_BODY_BYTES) + padded[:-1]
    with ExitStack() as stack, ThreadPoolExecutor(64) as pool:
        uploads = [stack.enter_context(connect(server.port)) for _ in range(64)]
        sending = [pool.submit(upload.sendall, stalled) for upload in uploads]
        assert http(server.port, "/v1/predict", RECORD)[0] == 200
        with client(server.port) as patient:
            assert ask(patient, body=padded)[0] == 200
        for sent in sending:
            with suppress(ConnectionError):
                sent.result()
    assert megabytes(server.pid, "VmHWM") - before < 100  # of the 256 that were sent


def test_more_large_bodies_than_there_is_room_for_all_get_their_turn(server):
    body = RECORD.ljust(1 << 20)
    with ThreadPoolExecutor(24) as pool:
        statuses = pool.map(lambda _: http(server.port, "/v1/predict", body)[0], range(24))
        assert list(statuses) == [200] * 24


def test_a_client_that_stalls_is_dropped(monkeypatch):
    monkeypatch.setattr(connections, "STALLED_SECONDS", 0.1)
    port = free_port()
    with serve(str(port), {}), connect(port) as silent, connect(port) as stalled:
        stalled.sendall(head(5))
        assert silent.recv(1) == stalled.recv(1) == b""


def test_a_failing_route_gives_json_and_logs_no_value(caplog):
    port = free_port()
    routes = {("POST", "/"): lambda request: float(request.body)}
    with serve(str(port), routes), caplog.at_level(logging.DEBUG):
        status, body, _ = http(port, "/", b"secret")
    assert status == 500 and "error" in json.loads(body)
    assert "ValueError" in caplog.text and "secret" not in caplog.text + body.decode()


def test_a_slow_large_request_holds_up_no_probe_and_is_answered_at_a_stop():
    port, began, may_end = free_port(), Event(), Event()

    def slow(request):
        began.set()
        return Response(200 if may_end.wait(30) else 500, b"{}")

    routes = {("POST", "/"): slow, ("GET", "/livez"): lambda _: Response(200, b"{}")}
    with ThreadPoolExecutor(2) as pool:
        with serve(str(port), routes):
            asked = pool.submit(http, port, "/", b" " * 100_000)
            assert began.wait(30) and http(port, "/livez")[0] == 200
            pool.submit(lambda: wait_for(lambda: http(port, "/livez")[0] == 0) and may_end.set())
        assert asked.result()[0] == 200
