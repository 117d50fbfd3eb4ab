"""`streamdp serve` on a file or a daemon's URL."""

import base64
import json
import logging
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiohttp import web

from streamdp.clock import SYSTEM_CLOCK
from streamdp.config import read_toml
from streamdp.errors import PrivacyError, SettingsError, StreamdpError
from streamdp.http import server
from streamdp.http.routes import model_routes
from streamdp.http.status import Publication
from streamdp.serving import follower, job, model_source
from streamdp.serving.checks import scorer_settings
from streamdp.serving.model_source import fetch_document, open_source
from streamdp.serving.status import ScorerStatus
from streamdp.settings import ScoringSettings
from tests.harness import Run
from tests.kafka.pipeline import Daemon
from tests.scoring.applicants import applicants, without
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
from tests.support import free_port, http, streamdp, wait_for

BAD_MODELS = [b"", model(9)[:500], model(9, format=99), model(9, classes=["only"]), b"\xff[]"]
BAD_MODELS += [model(9, weights=[[1e308, -1e308] * 270 + [0]])]


class Scorer(Daemon):
    """Runs on a thread of the test's own process."""

    def __init__(self, source, stack, **flags):
        self.port = free_port()
        settings = settings_of(model=str(source), listen=str(self.port), **flags)
        pool, stops = stack.enter_context(ThreadPoolExecutor(1)), []
        self._running = pool.submit(job.run_scorer, *settings, stops.append)
        wait_for(lambda: stops or (self._running.done() and self._running.result()))
        stack.callback(self._running.result)
        stack.callback(*stops)

    def until(self, condition):
        wait_for(lambda: self._running.done() or condition())
        assert not self._running.done()


@pytest.fixture
def follow(monkeypatch, caplog):
    monkeypatch.setattr(follower, "_POLL_SECONDS", 0.01)
    caplog.set_level(logging.INFO, "streamdp")
    with ExitStack() as stack:
        yield lambda source, **flags: Scorer(source, stack, **flags)


def test_a_file_is_followed_forth_and_back_and_a_bad_one_changes_nothing(follow, tmp_path, caplog):
    path, some = publish(tmp_path / "model.json", model(5)), records(300)
    scorer = follow(path)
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
    assert "keeping the last good one" in caplog.text


def test_a_file_whose_times_alone_change_is_no_new_model(tmp_path):
    source = open_source(str(path := publish(tmp_path / "model.json", model(1))))
    assert source.fetch_if_changed()
    os.utime(path, (1, 1))
    assert source.fetch_if_changed() is None


def test_the_age_is_the_models_own_and_no_metric_tells_of_one_record(follow, tmp_path, program):
    path = publish(tmp_path / "model.json", model(1, id='a"\nb'))
    os.utime(path, (time.time() - 7200,) * 2)
    first = follow(path)
    second = follow(f"http://127.0.0.1:{first.port}")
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


def test_reasons_and_lost_fields_are_served_and_counted_across_models(follow, tmp_path):
    run, some = Run(epsilon=3).learn(applicants(8000)), applicants(40, seed=1)
    path = publish(tmp_path / "model.json", run.model.to_json().encode())
    scorer, lost = follow(path, reasons="2"), [without(record, "gain") for record in some[:25]]
    expected = predicted(tmp_path, path.read_bytes(), some + lost, "--reasons=2")
    answers = ask(scorer, some) + [ask(scorer, record) for record in lost]
    for answer, other in zip(answers, expected, strict=True):
        assert_agrees(answer, other)
        assert [r["field"] for r in answer["reasons"]] == [r["field"] for r in other["reasons"]]
        assert answer.get("missing") == other.get("missing")
    chances = [answer["probabilities"]["1"] for answer in answers]
    assert scorer.metric("scorer_score_sum") == pytest.approx(sum(chances))
    publish(path, run.learn(applicants(4000, seed=2)).model.to_json().encode())
    reach_step(scorer, 2)
    ask(scorer, [*lost[:9], "unreadable"])  # too few to be shown yet
    page = http(scorer.port, "/metrics")[1].decode()
    assert 'field_faults_total{fault="missing",field="gain"} 25.0' in page
    assert f'score_bucket{{le="0.5"}} {sum(p <= 0.5 for p in chances)}.0' in page
    ask(scorer, lost[0])
    assert scorer.metric("scorer_score_count") == 75


def test_a_url_is_awaited_followed_and_outlived(follow, caplog):
    port, published = free_port(), [None]
    scorer = follow(f"http://user:hunter2@127.0.0.1:{port}?token=hunter2")
    scorer.until(lambda: "waiting" in caplog.text)
    assert [http(scorer.port, path)[0] for path in ("/readyz", "/v1/model")] == [503, 503]
    assert http(scorer.port, "/v1/predict", b"{}")[0] == 503
    with server.serve(str(port), model_routes(lambda: published[-1])):
        scorer.until(lambda: "until it has a model" in scorer.status()["reason"])
        for step in 1, 2:
            published.append(Publication(model(step), 0))
            reach_step(scorer, step)
        source = open_source(f"http://127.0.0.1:{port}")
        assert source.fetch_if_changed().text == model(2) and source.fetch_if_changed() is None
    scorer.until(lambda: not scorer.status()["source"]["up"])
    assert ask(scorer, {"a": 1})["model"]["step"] == 2
    assert scorer.metric("scorer_requests_total") == 2
    assert "hunter2" not in caplog.text + json.dumps(scorer.status())


@pytest.mark.parametrize(("retry_after", "pause"), [("7", 7), ("9" * 30, 60), ("Fri, 1 Jan", 5)])
def test_a_source_that_answers_429_is_named_so_and_left_alone(retry_after, pause):
    async def busy(request):
        return web.Response(status=429, headers={"Retry-After": retry_after})

    status = ScorerStatus(SYSTEM_CLOCK, 0)
    with server.serve(str(free_port()), [web.get("/v1/model", busy)]) as url:
        following = follower.Follower(open_source(url), status, ScoringSettings(), None)
        assert following.poll() == pause
    assert status.source_error.endswith("it answered 429, so it gets too many requests")


def test_a_login_is_sent_to_its_own_url_alone_and_is_never_shown(monkeypatch):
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

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://me:hunter%402@127.0.0.1:{proxy.server_port}"
        assert fetch_document(url).step == 3
        assert logins == ["Basic " + base64.b64encode(b"me:hunter@2").decode(), None]
        for path, cause in ("/denied", "401"), ("/short", "cut short"), ("/page", "not a streamdp"):
            with pytest.raises(StreamdpError, match=cause) as failure:
                fetch_document(url + path)
            assert "hunter" not in str(failure.value)
        monkeypatch.setattr(model_source, "MAX_DOCUMENT_BYTES", len(model(3)) - 1)
        with pytest.raises(StreamdpError, match="longer than"):
            fetch_document(url)
        proxy.shutdown()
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
