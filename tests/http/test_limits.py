"""What the HTTP server does about odd, idle and stalled clients."""

import gc
import json
import logging
import select
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse
from threading import Event

import pytest
from aiohttp import web

from streamdp.clock import SYSTEM_CLOCK
from streamdp.http import admission, connections, routes, server
from streamdp.http.responses import json_response
from streamdp.http.status import Publication
from streamdp.limits import MAX_BODY_BYTES
from streamdp.settings import ScoringSettings
from tests.serving.models import model
from tests.support import free_port, http, wait_for

RECORD = b'{"a": 1}'
LARGEST = RECORD.ljust(MAX_BODY_BYTES)
CHUNKED = b"POST /v1/predict HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(autouse=True)
def check_for_stalls_often(monkeypatch):
    monkeypatch.setattr(server, "_POLL_SECONDS", 0.01)


@contextmanager
def serving(document=None, **scoring):
    port, publication = (
        free_port(),
        Publication(document or model(1), 0, ScoringSettings(**scoring)),
    )
    with server.serve(str(port), routes.model_routes(lambda: publication)):
        yield port


@pytest.fixture
def port(caplog):
    caplog.set_level(logging.INFO)
    with serving() as port:
        yield port
    assert not [each for each in caplog.get_records("call") if each.levelno >= logging.ERROR]


@contextmanager
def peak_under(megabytes):
    """With the garbage collector off, so that a body that is held in a cycle counts."""
    gc.disable()
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] >> 20 < megabytes
    finally:
        tracemalloc.stop()
        gc.enable()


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


def test_a_record_in_an_array_is_read_as_it_is_alone(port):
    texts = [b'{"a": NaN}', b'{"a": -Infinity}', b'{"a": 1e999}', b'{"a": "\xff"}', RECORD]
    alone = [json.loads(http(port, "/v1/predict", text)[1]) for text in texts]
    assert ["error" in answer for answer in alone] == [False, False, False, True, False]
    for count in 1, 5:
        status, body, _ = http(port, "/v1/predict", b"[%s]" % b",".join(texts[:count]))
        assert status == 200
        for answer, expected in zip(json.loads(body), alone[:count], strict=True):
            assert answer.keys() == expected.keys()
            assert answer.get("probabilities") == pytest.approx(expected.get("probabilities"))


def test_a_wrong_method_or_path_gets_json(port):
    with client(port) as connection:
        for method in "GET", "OPTIONS", "TRACE", "PUT":
            status, body, headers = ask(connection, method, body=None)
            assert (status, body, headers["Allow"]) == (405, b'{"error":"use POST"}\n', "POST")
        assert json.loads(ask(connection, path="/readyz")[1]) == {"error": "use GET or HEAD"}
        for path in "*", "/nothing":
            status, body, _ = ask(connection, "OPTIONS", path, None)
            assert status == 404 and json.loads(body)["error"].endswith("/v1/model, /v1/predict")


@pytest.mark.parametrize("padding", [0, 200_000])
def test_head_tells_the_length_of_what_get_sends(padding):
    document = model(1) + b" " * padding
    with serving(document) as port, client(port) as connection:
        _, body, headers = ask(connection, "HEAD", "/v1/model", None)
        assert (body, int(headers["Content-Length"])) == (b"", len(document) + 1)
        _, body, sent = ask(connection, "GET", "/v1/model?any", None)
        assert (body, sent["ETag"]) == (document + b"\n", headers["ETag"])
        assert (sent["Content-Type"], sent["Server"]) == ("application/json", "streamdp")


def test_bad_bodies_are_refused(port):
    for body in b"", b"{", b"[" * 100_000, b"\xff":
        assert http(port, "/v1/predict", body)[0] == 400
    for body, cause in (LARGEST + b" ", b"4,194,304"), (b"[%s1]" % (b"1," * 10_000), b"10,000"):
        status, text, _ = http(port, "/v1/predict", body)
        assert status == 413 and cause in text


def test_a_length_over_the_limit_is_refused_before_its_body(port):
    with connect(port) as connection:
        connection.sendall(
            b"POST /v1/predict HTTP/1.1\r\nHost: x\r\nContent-Length: 50000000\r\n\r\n"
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_chunked_body_is_scored_within_the_same_limit(port):
    with client(port) as connection:
        expected = ask(connection)[:2]
        for chunks in [RECORD[:3], RECORD[3:]], [LARGEST]:
            assert ask(connection, body=iter(chunks))[:2] == expected
        assert ask(connection, body=iter([LARGEST, b" "]))[0] == 413


def test_the_habits_of_curl_and_java_are_met(port):
    with connect(port) as curl:
        curl.sendall(head(len(RECORD), b"Expect: 100-continue\r\n"))
        assert curl.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
        curl.sendall(RECORD)
        assert curl.recv(4096).startswith(b"HTTP/1.1 200")
    with client(port) as java:
        offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
        assert [ask(java, headers=offer)[0] for _ in range(2)] == [200, 200]


def test_a_broken_request_is_not_logged(port, caplog):
    bad_heads = b"secret\r\n\r\n", b"GET / HTTP/1.1\r\nsecret header\r\n\r\n"
    for text in *bad_heads, head(9) + b"secret", CHUNKED + b"secret\r\n":
        with connect(port) as sender:
            sender.sendall(text)
            sender.shutdown(socket.SHUT_WR)
            sender.recv(4096)
    assert http(port, "/readyz")[0] == 200
    assert "secret" not in caplog.text


def test_idle_connections_go_before_busy_ones(port, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 20)
    monkeypatch.setattr(connections, "STALLED_SECONDS", 600)
    with ExitStack() as stack:
        uploading = stack.enter_context(connect(port))
        uploading.sendall(head(len(RECORD)) + RECORD[:3])
        busy = stack.enter_context(client(port))
        idle = []
        for _ in range(6):
            assert ask(busy)[0] == 200
            idle += [stack.enter_context(connect(port)) for _ in range(4)]
        assert idle[0].recv(1) == b""
        uploading.sendall(RECORD[3:])
        assert uploading.recv(4096).startswith(b"HTTP/1.1 200") and ask(busy)[0] == 200


def test_a_server_full_of_stalled_clients_admits_another(port, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 20)
    with ExitStack() as stack:
        for _ in range(30):
            stack.enter_context(connect(port)).sendall(head(99) + b"{")
        assert http(port, "/readyz")[0] == 200


def test_a_client_that_stalls_is_dropped_and_one_that_was_answered_may_rest(port, monkeypatch):
    with client(port) as resting:
        assert ask(resting)[0] == 200
        with connect(port) as silent, connect(port) as stalled:
            stalled.sendall(head(5))
            assert http(port, "/readyz")[0] == 200
            with monkeypatch.context() as patch:
                patch.setattr(connections, "STALLED_SECONDS", 0.05)
                assert silent.recv(1) == stalled.recv(1) == b""
        assert ask(resting)[0] == 200


def test_a_client_that_rests_too_long_is_dropped(monkeypatch):
    monkeypatch.setattr(server, "KEEP_ALIVE_SECONDS", 0.5)
    with serving() as port, connect(port) as resting:
        resting.sendall(head(len(RECORD)) + RECORD)
        assert resting.makefile("rb").read().startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize(
    "start", [head(MAX_BODY_BYTES), CHUNKED + b"%x\r\n" % MAX_BODY_BYTES], ids=["sized", "chunked"]
)
def test_stalled_uploads_share_one_bound_and_lock_nobody_out(port, monkeypatch, start):
    monkeypatch.setattr(connections, "STALLED_SLOT_SECONDS", 0.05)
    monkeypatch.setattr(connections, "STALLED_SECONDS", 600)
    incomplete = LARGEST[:-1]

    def upload(sender):
        with suppress(ConnectionError):
            sender.sendall(incomplete)

    with peak_under(80), ExitStack() as stack, ThreadPoolExecutor(32) as pool:  # 128 are sent
        for _ in range(32):
            sender = stack.enter_context(connect(port))
            sender.sendall(start)
            pool.submit(upload, sender)
        for body in RECORD, LARGEST:
            assert http(port, "/v1/predict", body)[0] == 200


def test_an_idle_connection_keeps_no_body(port):
    with peak_under(30), ExitStack() as stack:  # 64 are sent
        for _ in range(16):
            assert ask(stack.enter_context(client(port)), body=LARGEST)[0] == 200


def test_slow_readers_share_one_copy_of_a_model():
    with serving(model(1).ljust(16 << 20)) as port, peak_under(40), ExitStack() as stack:
        for _ in range(8):
            reader = stack.enter_context(connect(port))
            reader.sendall(b"GET /v1/model HTTP/1.1\r\nHost: h\r\n\r\n")
            assert reader.recv(12) == b"HTTP/1.1 200"


def test_large_bodies_wait_for_a_slot_and_too_many_are_refused(monkeypatch):
    monkeypatch.setattr(connections, "MAX_WAITING_BODIES", 2)
    monkeypatch.setattr(connections, "STALLED_SLOT_SECONDS", 600)
    body = RECORD.ljust(connections.SMALL_BODY_BYTES + 1)
    with serving() as port, ExitStack() as stack:
        senders = [stack.enter_context(connect(port)) for _ in range(connections.BODY_SLOTS + 2)]
        for sender in senders:
            sender.sendall(head(len(body)))
        assert http(port, "/v1/predict", RECORD)[0] == 200
        status, _, headers = http(port, "/v1/predict", body)
        assert (status, headers["Retry-After"]) == (503, "1")
        for sender in senders:
            sender.sendall(body)
        assert {sender.recv(12) for sender in senders} == {b"HTTP/1.1 200"}


def empty_records(count):
    return b"[%b]" % b",".join([b"{}"] * count)


def test_an_answer_over_the_limit_is_refused_before_it_is_all_made():
    """Whole, it would take 540 MB."""
    with serving(model(1, classes=["a" * 30_000, "b" * 35_000])) as port:
        status, text, _ = http(port, "/v1/predict", empty_records(100))
        assert status == 200 and len(json.loads(text)) == 100
        with peak_under(60):
            status, text, _ = http(port, "/v1/predict", empty_records(5400))
    assert status == 413 and b"the answer is over the limit of 33,554,432 bytes" in text


def test_answers_that_nobody_reads_share_one_bound_and_hold_up_no_small_request(monkeypatch):
    monkeypatch.setattr(connections, "STALLED_SLOT_SECONDS", 600)
    monkeypatch.setattr(connections, "STALLED_SECONDS", 600)
    body, long_names = empty_records(500), ["a" * 1000, "b" * 1000]
    with serving(model(1, classes=long_names), reasons=3) as port, ExitStack() as stack:
        assert http(port, "/v1/predict", RECORD)[0] == 200
        with peak_under(30):  # the answers take 160
            senders = [stack.enter_context(connect(port)) for _ in range(100)]
            for sender in senders:
                sender.sendall(head(len(body)) + body)
            wait_for(lambda: len(select.select(senders, [], [], 0)[0]) == connections.BODY_SLOTS)
            assert http(port, "/v1/predict", empty_records(5))[0] == 200
        assert len(select.select(senders, [], [], 0)[0]) == connections.BODY_SLOTS
        stack.close()
        assert len(json.loads(http(port, "/v1/predict", body)[1])) == 500


@pytest.mark.parametrize("path", ["/v1/status", "/metrics"])
def test_a_probe_does_not_wait_for_all_the_requests_before_it(monkeypatch, path):
    monkeypatch.setattr(admission, "_TURN_SECONDS", 0)
    served, is_held, may_go = [], Event(), Event()

    class Counting:
        def collect(self):
            served.append(path)
            return []

    async def status(request):
        return json_response(Counting().collect())

    async def hold(request):
        is_held.set()
        return json_response(may_go.wait(30))  # it blocks the event loop

    port = free_port()
    probes = routes.monitoring_routes(Counting(), SYSTEM_CLOCK, lambda: served.append("probe") or 0)
    others = [web.get("/v1/status", status), web.get("/hold", hold)]
    with server.serve(str(port), probes + others), ExitStack() as stack:
        clients = [stack.enter_context(client(port)) for _ in range(102)]
        for each in clients:
            assert ask(each, "GET", "/v1/status", None)[0] == 200
        served.clear()
        clients[0].request("GET", "/hold")
        assert is_held.wait(30)
        for each, target in zip(clients[1:], [path] * 100 + ["/livez"], strict=True):
            each.request("GET", target)
        may_go.set()
        assert {each.getresponse().status for each in clients[:-1]} == {200}
        clients[-1].getresponse()
    assert served.index("probe") < 10


def test_a_failing_route_gives_json_and_logs_no_value(caplog):
    async def fail(request):
        return float(await request.read())

    port = free_port()
    with server.serve(str(port), [web.post("/", fail)]), caplog.at_level(logging.DEBUG):
        status, body, _ = http(port, "/", b"secret")
    assert status == 500 and "error" in json.loads(body)
    assert "ValueError" in caplog.text and "secret" not in caplog.text + body.decode()


def test_slow_scoring_is_no_stall_holds_up_no_probe_and_is_answered_at_a_stop(monkeypatch):
    began, may_end = Event(), Event()

    def slow(*_, small):
        began.set()
        return json_response({}, 200 if may_end.wait(30) else 500)

    monkeypatch.setattr(routes, "_score", slow)
    monkeypatch.setattr(server, "_SHUTDOWN_SECONDS", 30)
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack, serving() as port:
        sender = stack.enter_context(connect(port))
        sender.sendall(head(100_000) + b" " * 100_000)
        assert began.wait(30) and http(port, "/readyz")[0] == 200
        monkeypatch.setattr(connections, "STALLED_SECONDS", 0.05)
        with connect(port) as silent:
            assert silent.recv(1) == b""
        monkeypatch.setattr(connections, "STALLED_SECONDS", 600)
        pool.submit(lambda: wait_for(lambda: http(port, "/readyz")[0] == 0) and may_end.set())
        response = stack.enter_context(HTTPResponse(sender))
        answered = pool.submit(response.begin)
    answered.result()
    assert (response.status, response.headers["Connection"]) == (200, "close")
