"""`streamdp serve` on a file or a daemon's URL."""

import base64
import json
import os
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from streamdp.config import read_toml
from streamdp.errors import PrivacyError, SettingsError, StreamdpError
from streamdp.serving.checks import scorer_settings
from streamdp.serving.model_source import fetch_document, open_source
from tests.serving.models import (
    THREE_CLASSES,
    Load,
    ask,
    assert_agrees,
    model,
    predicted,
    publish,
    reach_step,
    records,
)
from tests.support import free_port, http, jsonl, running, served_model, sphere, streamdp, wait_for

BAD_MODELS = [b"", model(9)[:500], model(9, format=99), model(9, classes=["only"]), b"\xff[]"]


@pytest.mark.slow
def test_a_file_is_followed_forth_and_back_and_a_bad_one_changes_nothing(serve, tmp_path):
    path, some = publish(tmp_path / "model.json", model(5)), records(300)
    scorer = serve("--model", path)
    reach_step(scorer, 5)
    with Load(scorer.port, some) as load:
        for count, bad in enumerate(BAD_MODELS, 1):
            publish(path, bad)
            scorer.until(lambda count=count: scorer.metric("scorer_bad_models_total") == count)
        path.unlink()
        scorer.until(lambda: "No such file" in scorer.status()["reason"])
        assert (scorer.status()["step"], scorer.metric("model_source_up")) == (5, 0)
        assert [http(scorer.port, probe)[0] for probe in ("/readyz", "/livez")] == [200, 200]
        for step in 7, 2:
            publish(path, model(step))
            scorer.until(lambda step=step: load.has_met(step))
    assert not load.failures
    assert (scorer.status()["reason"], scorer.metric("model_source_up")) == (None, 1)
    expected = {step: predicted(tmp_path, model(step), some) for step in (5, 7, 2)}
    for place, answer in load.answers:
        assert_agrees(answer, expected[answer["model"]["step"]][place])
    assert "keeping the last good one" in scorer.log
    scorer.stop()


def test_the_age_is_the_models_own_and_no_metric_tells_of_a_record(serve, tmp_path, program):
    path = publish(tmp_path / "model.json", model(1, id='a"\nb'))
    os.utime(path, (time.time() - 7200,) * 2)
    first = serve("--model", path)
    second = serve("--model", f"http://127.0.0.1:{first.port}")
    for scorer, record in (first, {"a": 1}), (second, "unreadable"):
        reach_step(scorer, 1)
        assert 7200 <= scorer.metric("model_age_seconds") < 7400
        assert ask(scorer, record)["model"] == {"id": 'a"\nb', "step": 1}
    texts = [http(scorer.port, "/metrics")[1] for scorer in (first, second)]
    steady = [[line for line in text.splitlines() if b"_age_" not in line] for text in texts]
    assert steady[0] == steady[1]
    check = [program("promtool"), "check", "metrics"]
    done = subprocess.run(check, input=texts[0], capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")


@pytest.mark.slow
def test_a_daemon_is_awaited_followed_and_outlived(serve):
    port = free_port()
    scorer = serve("--model", f"http://user:hunter2@127.0.0.1:{port}?token=hunter2")
    scorer.until(lambda: "waiting" in scorer.log)
    assert [http(scorer.port, path)[0] for path in ("/readyz", "/v1/model")] == [503, 503]
    record = {"x0": 0.6, "x1": 0.5, "x2": 0.4}
    with running("run", "--epsilon", 5, "--label", "y", "--listen", port) as daemon:
        daemon.stdin.write(jsonl(sphere(5000)))
        wait_for(lambda: served_model(port).get("step"))
        scorer.until(lambda: scorer.model() == served_model(port))
    scorer.until(lambda: not scorer.status()["source"]["up"])
    assert ask(scorer, record)["model"]["step"] > 0
    assert "hunter2" not in scorer.log + json.dumps(scorer.status())


def test_a_login_is_sent_to_its_own_url_alone_and_is_never_shown():
    logins = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(self.headers["Authorization"])
            body = model(3) if self.path != "/page" else b"<html>"
            self.send_response({"/v1/model": 302, "/denied": 401}.get(self.path, 200))
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", str(len(body) + (self.path == "/short")))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://me:hunter%402@127.0.0.1:{server.server_port}"
        assert fetch_document(url).step == 3
        assert logins == ["Basic " + base64.b64encode(b"me:hunter@2").decode(), None]
        for path, cause in ("/denied", "401"), ("/short", "cut short"), ("/page", "not a streamdp"):
            with pytest.raises(StreamdpError, match=cause) as failure:
                fetch_document(url + path)
            assert "hunter" not in str(failure.value)
        server.shutdown()
    for url in "ftp://me:hunter2@127.0.0.1/m", "http://me:hunter/2@127.0.0.1", "http://me:1/2@x":
        with pytest.raises(SettingsError, match=r"^the model's URL must look like [^@]*$"):
            open_source(url)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--model", "absent.json"], "cannot read the model"),
        (["--model", THREE_CLASSES, "--threshold", 0.2], "needs a model of two classes"),
    ],
)
def test_a_first_model_that_cannot_be_used_ends_the_start(flags, cause):
    done = streamdp("serve", "--listen", free_port(), *flags)
    assert done.returncode == 2 and cause in done.stderr


TOPIC = {"model": "m", "servers": "k", "topics": ["in"], "output_topic": "out", "group": "g"}
LEARNER = '[privacy]\nepsilon = 1\n[kafka]\nservers = "k"\ntopics = ["train"]\ngroup = "learn"\n'


def settings_of(tables=None, **flags):
    return scorer_settings(tables or {}, **dict.fromkeys([*TOPIC, "model_topic"]) | flags)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"listen": "1"}, "name the model"),
        ({"model": "m"}, "needs --listen"),
        ({"model_topic": "m", "listen": "1"}, "need --kafka"),
        (TOPIC | {"model_topic": "m"}, "not both"),
        (TOPIC | {"output_topic": None}, "add --output-topic"),
        (TOPIC | {"group": None}, "a --group that no learner uses"),
        (TOPIC | {"output_topic": "in"}, "must differ from --topic"),
        (TOPIC | {"model": None, "model_topic": "out"}, "a topic of its own"),
        (TOPIC | {"threshold": "1.5"}, "bad value for threshold"),
        (TOPIC | {"keep": ["id", "prediction"]}, "has that key already"),
    ],
)
def test_settings_that_do_not_fit_are_refused(flags, cause):
    with pytest.raises(SettingsError, match=cause):
        settings_of(**flags)


def test_the_learners_file_may_be_shared_but_not_its_group_or_topic(tmp_path):
    (tmp_path / "learner.toml").write_text(LEARNER)
    tables = read_toml(tmp_path / "learner.toml")
    assert settings_of(tables, model_topic="m", listen="1")[0].kafka.servers == "k"
    assert settings_of(tables, **TOPIC)[0].kafka.group == "g"
    with pytest.raises(PrivacyError, match="learner's group"):
        settings_of(tables, **TOPIC | {"group": None})
    with pytest.raises(SettingsError, match="the learner reads"):
        settings_of(tables, **TOPIC | {"output_topic": "train"})
