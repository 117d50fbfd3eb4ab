import json
import os
import pty
import subprocess
import sys

import pytest

from streamdp import Model
from streamdp.config import make_settings
from tests.support import free_port, jsonl, running, served_model, sphere, streamdp, train, wait_for

BASIC = ["--epsilon", 1, "--label", "y"]


@pytest.mark.parametrize(
    ("flags", "toml", "said"),
    [
        (["--label", "y"], "", "epsilon has no default"),
        (["--epsilon", 1], "", "--label"),
        (["--epsilon", "nan", "--label", "y"], "", "bad value for epsilon"),
        (["--epsilon", 1e-30, "--label", "y"], "", "raise epsilon"),
        ([*BASIC, "--delta", 1], "", "bad value for delta"),
        ([*BASIC, "--delta", 0], "", "must be declared or come from a CSV header"),
        ([*BASIC, "--epsilom", 1], "", "--epsilon"),
        ([*BASIC, "--classes", "1,1.0"], "", "distinct"),
        ([*BASIC, "--person", "id"], "", "together"),
        ([*BASIC, "--passes", 2], "", "needs a FILE"),
        ([*BASIC, "--listen", "here"], "", "HOST:PORT"),
        ([*BASIC, "--kafka", "127.0.0.1:1", "--topic", "t"], "", "--state"),
        ([*BASIC, "no such file.csv"], "", "no such file.csv"),
        ([*BASIC, "--max-batch-size", 0], "", "bad value for max_batch_size"),
        ([*BASIC, "--max-batch-size", 500, "--batch-size", 501], "", "above max_batch_size"),
        ([*BASIC, "--steps", 0], "", "bad value for steps"),
        ([*BASIC, "--steps", 10**6], "", "bad value for steps"),
        ([*BASIC, "--steps", 2, "--delta", 0], "", "steps must be 1"),
        ([*BASIC, "--steps", 2], "[learning]\nmomentum = 0", "steps must be 1"),
        (BASIC, "[learning]\nbatch_sise = 1", "did you mean 'batch_size'"),
        (BASIC, "[learning]\nschedule = 'fast'", "'1/sqrt(t)'"),
        (BASIC, "epsilon = 1", "under [privacy]"),
        (BASIC, "[features]\nage = {min = 5, max = 5}", "min below max"),
        (BASIC, "[features]\ny = 'raw'", "cannot also be a feature"),
        (BASIC, "[features", "not valid TOML"),
    ],
)
def test_bad_settings_get_one_line_and_status_2(tmp_path, flags, toml, said):
    (tmp_path / "c.toml").write_text(toml)
    done = streamdp("run", "--config", tmp_path / "c.toml", *flags, stdin=jsonl(sphere(5)))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert said in done.stderr


def test_flags_beat_variables_which_beat_the_file(plain):
    def epsilon(*flags, **variables):
        model = train(*plain()[:2], *flags, stdin=jsonl(sphere(5)), env=variables)
        return model["privacy"]["epsilon"]

    assert epsilon(STREAMDP_SERVICE_PORT="9464") == 1
    assert epsilon(STREAMDP_EPSILON="2") == 2
    assert epsilon("--epsilon", 3, STREAMDP_EPSILON="2") == 3
    misspelt = streamdp("run", *plain(), env={"STREAMDP_EPSILOM": "2"})
    assert misspelt.returncode == 2 and "STREAMDP_EPSILON" in misspelt.stderr


def test_a_bad_record_is_logged_takes_its_slot_and_stops_nothing(plain):
    data = jsonl(sphere(4)) + b'{"x0": "Jane Roe", "y": 1}\n{"x0": 1\n' + jsonl(sphere(14))
    done = streamdp("run", *plain(), stdin=data)
    assert (done.returncode, json.loads(done.stdout)["records"]) == (0, 20)
    assert "record 5 (line 5): not a number in field 'x0'" in done.stderr
    assert "2 of 20 records rejected" in done.stderr and "Jane" not in done.stderr


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize(
    ("data", "said"),
    [("", "no records"), ("a,y\n", "no records"), ("a,y\n1,maybe\n", "every record was rejected")],
)
def test_useless_input_ends_with_its_cause(tmp_path, command, data, said):
    (tmp_path / "data.csv").write_text(data)
    done = streamdp(command, *BASIC, tmp_path / "data.csv")
    assert done.returncode == 1 and said in done.stderr


def test_one_record_gives_an_update_or_a_warning(plain):
    model = train(*plain(), stdin=jsonl(sphere(1)))
    assert (model["step"], model["records"]) == (1, 1) and all(model["weights"][0])
    assert (
        "before anything could be learned" in streamdp("run", *BASIC, stdin=jsonl(sphere(1))).stderr
    )


def test_a_slow_pipe_is_learned_from_as_it_arrives(plain):
    port = free_port()
    with running("run", *plain(), "--listen", port, "--flush-after", 0.3) as process:
        process.stdin.write(b"x0,x1,x2,y\n")
        for total in 3, 6:
            process.stdin.write(b"0.1,0.2,0.3,1\n" * 3)
            wait_for(lambda total=total: served_model(port).get("records") == total)
        assert served_model(port)["step"] == 2


def test_predict_gives_one_line_for_each_record(tmp_path, plain):
    train(*plain(epsilon=50), stdin=jsonl(sphere(500)))
    path = tmp_path / "state" / "model.json"
    done = streamdp("predict", "--model", path, stdin="x2,x1,x0\n1,1,1\nJane,1,1\n-1,,-1\n")
    first, bad, last = map(json.loads, done.stdout.splitlines())
    assert (first["prediction"], last["prediction"]) == ("1", "0")
    assert bad == {"error": "not a number in field 'x2'"}
    expected = Model.load(path).predict_proba_one({"x0": -1, "x2": -1})
    assert last["probabilities"] == pytest.approx(expected)
    path.write_text('{"format": 99}')
    assert "newer streamdp" in streamdp("predict", "--model", path).stderr


def test_passes_divide_the_budget_and_resume(tmp_path, plain):
    data = tmp_path / "data.jsonl"
    data.write_bytes(jsonl(sphere(25)))
    model = train(*plain(), "--passes", 3, data)
    assert (model["records"], model["step"], model["privacy"]["epsilon"]) == (75, 9, 1)
    assert train(*plain(), "--passes", 3, "--resume", data) == model
    assert "Each of the 3 passes" in streamdp("statement", "--state", tmp_path / "state").stdout


def test_a_statement_tells_how_its_state_has_learned(tmp_path, plain):
    def mechanism(*flags):
        train(*flags, stdin=jsonl(sphere(20)))
        return json.loads(streamdp("statement", *flags[-2:], "--json").stdout)["mechanism"]

    assert "many sums" in mechanism(*BASIC, "--state", tmp_path / "held")
    assert "correlated" in mechanism(*BASIC, "--batch-size", 10, "--state", tmp_path / "small")
    assert "Song" in mechanism(*plain())


def test_check_leaves_no_state(tmp_path, plain):
    done = streamdp("check", *plain(), stdin=jsonl(sphere(9)) + b"{\n")
    assert (done.returncode, done.stdout) == (0, "ok\n") and "9 of 10" in done.stderr
    assert not (tmp_path / "state").exists()


def test_a_terminal_shows_progress_and_the_records_that_wait(plain):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with running("run", *plain(), stderr=theirs, env=environment) as process:
        process.stdin.write(jsonl(sphere(23)))
        shown = b""
        while b"learning: 20 records, 3 waiting" not in shown:
            shown += os.read(ours, 4096)
        process.stdin.close()
        assert json.loads(process.stdout.read())["records"] == 23
    os.close(ours)
    os.close(theirs)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "streamdp", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and not imported & {"numpy", "river", "kafka", "rich"}


@pytest.mark.parametrize("typed", [".5", "+0.5", "5.e-1", " .5"])
def test_a_number_may_be_typed_in_any_usual_way(typed):
    given = {"epsilon": typed, "clip": typed, "topics": ["t"], "topic_epsilon": {"t": typed}}
    privacy = make_settings(label=".5", **given).privacy
    assert (privacy.epsilon, privacy.clip, privacy.topic_epsilon) == (0.5, 0.5, {"t": 0.5})


@pytest.mark.parametrize(
    "command",
    [
        ["run", "--epsilon", 1, "--label", "y"],
        ["check", "--epsilon", 1, "--label", "y"],
        ["serve", "--model", "model.json", "--listen", 0],
    ],
    ids=lambda command: command[0],
)
def test_a_kafka_property_without_kafka_is_refused_by_its_name(command):
    done = streamdp(*command, "-X", "sasl.password=secret")
    assert done.returncode == 2 and "need --kafka" in done.stderr
    assert "'sasl.password'" in done.stderr and "secret" not in done.stderr
