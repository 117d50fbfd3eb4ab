"""`--token-file`, on real processes and on a server in the test's own."""

import logging
import os
import socket

import pytest

from streamdp.http import server
from streamdp.http.routes import model_routes
from streamdp.http.status import Publication
from streamdp.serving.model_source import fetch_document
from tests.serving.models import model, publish
from tests.support import free_port, http, running, streamdp, wait_for

TOKEN = "hunter2-8c1f"


def bearer(token=TOKEN):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def token_file(tmp_path):
    return publish(tmp_path / "token", f"{TOKEN}\n".encode())


@pytest.fixture
def port(token_file):
    port, publication = free_port(), Publication(model(1), 0)
    with server.serve(str(port), model_routes(lambda: publication), str(token_file)):
        yield port


@pytest.mark.parametrize("command", ["serve", "run"])
def test_every_route_but_the_probes_needs_the_token(command, token_file, tmp_path):
    port, path = free_port(), publish(tmp_path / "model.json", model(1))
    flags = ["--model", path] if command == "serve" else ["--epsilon", 1, "--label", "y"]
    with running(command, *flags, "--listen", port, "--token-file", token_file) as process:
        wait_for(lambda: http(port, "/readyz")[0] == 200)
        assert http(port, "/livez")[0] == 200
        for route in "/v1/predict", "/metrics", "/v1/status", "/v1/model":
            body = b"{}" if route == "/v1/predict" else None
            status, _, headers = http(port, route, body)
            assert (status, headers["WWW-Authenticate"]) == (401, 'Bearer realm="streamdp"')
            assert http(port, route, body, bearer())[0] == 200
        process.terminate()
        assert TOKEN.encode() not in b"".join(process.communicate())


def test_a_worker_needs_it_too(token_file):
    with socket.create_server(("127.0.0.1", 0)) as silent_broker:
        flags = ["--kafka", f"127.0.0.1:{silent_broker.getsockname()[1]}", "--topic", "t"]
        flags += ["--group", "g", "--model-topic", "m", "--updates-topic", "u", "--label", "y"]
        flags += ["--epsilon", 1, "--listen", port := free_port(), "--token-file", token_file]
        with running("worker", *flags):
            wait_for(lambda: http(port, "/livez")[0] == 200)
            assert [http(port, "/metrics", None, each)[0] for each in ({}, bearer())] == [401, 200]


def test_a_login_is_not_shown_where_a_url_is_taken_for_a_file():
    for flags in (
        ["predict", "--model", f"scorer:{TOKEN}@learner:9464"],
        ["run", "--epsilon", 1, "--label", "y", "--warm-start", f"http://s:{TOKEN}@learner:9464"],
    ):
        done = streamdp(*flags, stdin="")
        assert done.returncode == 2 and "learner:9464" in done.stderr and TOKEN not in done.stderr


def test_only_the_whole_token_is_taken(port):
    wrong = ["", TOKEN, "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}0", "Bearer \xff"]
    for value in *wrong, f"Bearer {TOKEN.upper()}", f"Basic {TOKEN}", "Basic Og==", "Basic \xff":
        assert http(port, "/v1/model", headers={"Authorization": value})[0] == 401
    assert http(port, "/readyz/../v1/model")[0] == 401
    assert http(port, "/v1/model", headers={"Authorization": f"bearer  {TOKEN}"})[0] == 200
    assert fetch_document(f"http://scorer:{TOKEN}@127.0.0.1:{port}").step == 1


@pytest.mark.parametrize("length", [b"Content-Length: 4000000", b"Transfer-Encoding: chunked"])
def test_a_stranger_is_refused_before_its_body_has_come(port, length):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as stranger:
        stranger.sendall(b"POST /v1/predict HTTP/1.1\r\nHost: h\r\n%b\r\n\r\n" % length)
        assert stranger.recv(12) == b"HTTP/1.1 401"


def test_tokens_rotate_without_a_restart_and_a_lost_file_lets_nobody_in(port, token_file, caplog):
    def statuses():
        return [http(port, "/v1/model", headers=bearer(each))[0] for each in (TOKEN, "new", "")]

    assert statuses() == [200, 401, 401]
    publish(token_file, f"\ufeffnew\r\n\r\n{TOKEN}".encode())
    assert statuses() == [200, 200, 401]
    token_file.write_text("new")
    assert statuses() == [401, 200, 401]
    for spoil in lambda: token_file.write_text("\n"), token_file.unlink:
        spoil()
        assert statuses() == [503] * 3 and http(port, "/readyz")[0] == 200
    token_file.write_text(TOKEN)
    assert statuses() == [200, 401, 401]
    assert [record.levelno for record in caplog.records] == [logging.ERROR] * 2


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_text(" \n\n"), "is empty"),
        (lambda path: path.write_text(f"Bearer {TOKEN}"), "without spaces"),
        (lambda path: path.write_text(f"#{TOKEN}\nnew"), "or comments"),
        (lambda path: path.write_text(TOKEN * 400), "at most 4,096 bytes"),
    ],
)
def test_a_bad_file_ends_the_start(tmp_path, make, cause):
    make(tmp_path / "token")
    flags = ["--listen", free_port(), "--token-file", tmp_path / "token"]
    scorer = ["serve", "--model", publish(tmp_path / "model.json", model(1))]
    for command in scorer, ["check", "--epsilon", 1, "--label", "y"]:
        done = streamdp(*command, *flags)
        assert done.returncode == 2 and cause in done.stderr and TOKEN not in done.stderr
