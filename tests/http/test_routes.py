"""The routes of a real daemon, whose records hold values that must never show."""

import json
import subprocess
import sys

import pytest

from streamdp import Model
from tests.support import free_port, http, jsonl, running, served_model, sphere, streamdp, wait_for

SECRETS = ["Jane Roe 1984", "dx_rare_77", "987654.321", "secret label"]
PLANTED = [
    {"x0": SECRETS[0], "x1": float(SECRETS[2]), SECRETS[1]: 1, "y": 1},
    {"x0": 1, "y": SECRETS[3]},
]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("served")
    flags = ["--epsilon", 5, "--label", "y", "--listen", port, "--state", folder / "state"]
    records = sphere(12_000)
    for place in 3, 200, 900, 11_990:
        records[place : place + 2] = PLANTED
    with (
        (folder / "log").open("wb") as log,
        running("run", *flags, "--flush-after", 0.5, stderr=log) as process,
    ):
        process.stdin.writelines([jsonl(records[i : i + 10]) for i in range(0, 12_000, 10)])
        process.stdin.write(f'{{"x0": "{SECRETS[0]}\n'.encode())
        wait_for(lambda: served_model(port).get("records") == 12_001)
        yield port, folder


def test_the_model_is_served_with_an_etag(daemon):
    port, folder = daemon
    status, body, headers = http(port, "/v1/model")
    assert status == 200 and body == (folder / "state" / "model.json").read_bytes()
    for known in headers["ETag"], f'"old", W/{headers["ETag"]}', "*":
        assert http(port, "/v1/model", headers={"If-None-Match": known})[:2] == (304, b"")
    assert http(port, "/v1/model", headers={"If-None-Match": '"old"'})[0] == 200


def test_status_and_probes(daemon):
    port, _ = daemon
    status = json.loads(http(port, "/v1/status")[1])
    assert (status["records"], status["source"]["up"], status["reason"]) == (12_001, True, None)
    assert [http(port, path)[0] for path in ("/livez", "/readyz")] == [200, 200]


def test_predictions_match_the_python_model_and_teach_nothing(daemon):
    port, _ = daemon
    before = http(port, "/v1/model")[1]
    record = {"x0": 0.6, "x1": 0.5, "x2": 0.4}
    answer = json.loads(http(port, "/v1/predict", json.dumps(record, indent=2).encode())[1])
    assert answer["prediction"] == "1"
    assert answer["probabilities"] == pytest.approx(
        Model.from_json(before).predict_proba_one(record)
    )
    many = json.loads(http(port, "/v1/predict", json.dumps([record, 7]).encode())[1])
    assert many[0] == answer and "error" in many[1]
    assert http(port, "/v1/model")[1] == before


def test_metrics_are_clean_and_the_same_when_scraped_twice(daemon, program):
    port, _ = daemon
    text = http(port, "/metrics")[1]
    assert text == http(port, "/metrics")[1]
    assert b"streamdp_records_total 12001.0" in text and b"streamdp_accuracy_ratio 0.9" in text
    done = subprocess.run(
        [program("promtool"), "check", "metrics"], input=text, capture_output=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")


def test_the_statement_is_the_same_over_http_and_from_the_state(daemon):
    port, folder = daemon
    served = json.loads(http(port, "/v1/privacy")[1])
    stored = json.loads(streamdp("statement", "--state", folder / "state", "--json").stdout)
    assert stored | {"date": served["date"]} == served  # midnight may fall between the two
    assert (served["epsilon"], served["delta"], served["private"]) == (5, 1e-8, True)
    page = " ".join(streamdp("statement", "--state", folder / "state").stdout.split())
    assert "ε = 5, δ = 1e-08, per record" in page and "does not unlearn" in page


def test_no_file_log_or_response_holds_a_planted_value(daemon):
    port, folder = daemon
    paths = ["/metrics", "/v1/model", "/v1/status", "/v1/privacy", f"/{SECRETS[1]}"]
    outputs = [http(port, path)[1] for path in paths]
    outputs += [http(port, "/v1/predict", jsonl(PLANTED[:1])[:cut])[1] for cut in (None, 40)]
    outputs += [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
    assert b"rejected record 5 (line 5)" in (folder / "log").read_bytes()
    assert not [secret for secret in SECRETS for output in outputs if secret.encode() in output]


def test_no_command_imports_aiohttp_before_it_listens():
    modules = ["daemon.job", "workers.job", "serving.job", "check.dry_run"]
    code = "".join(f"import streamdp.{name}; " for name in modules)
    code += "import sys; print('aiohttp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
