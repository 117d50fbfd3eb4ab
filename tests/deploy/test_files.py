"""What can be checked without a container engine, a cluster or a running systemd."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from streamdp.cli.serve import serve
from streamdp.config import read_toml
from streamdp.errors import PrivacyError, SettingsError
from streamdp.http.metrics import DaemonCollector
from streamdp.http.status import DaemonStatus, Publication
from streamdp.serving.checks import scorer_settings
from tests.deploy import shipped
from tests.deploy.shipped import ROOT, output
from tests.harness import Run
from tests.support import streamdp


def check_settings(arguments, variables):
    """The flags and variables of a `run` or a `worker`, through `streamdp check`; or a scorer's."""
    command, *flags = arguments
    if command == "serve":
        given = serve.make_context("serve", flags).params
        assert scorer_settings(
            read_toml(given.pop("config") or variables["STREAMDP_CONFIG"]), **given
        )
        return
    assert command in ("run", "worker")
    done = streamdp("check", *flags, "--records", 0, env=variables)
    assert (done.returncode, done.stdout) == (0, "ok\n"), done.stderr


def test_prometheus_accepts_the_rules_and_its_settings(program, tmp_path):
    output(program("promtool"), "check", "rules", "--lint-fatal", shipped.ALERTS)
    shutil.copy(shipped.ALERTS, tmp_path)
    checked = output(
        program("promtool"), "check", "config", shutil.copy(shipped.PROMETHEUS, tmp_path)
    )
    assert f"{len(shipped.alerts())} rules found" in checked


def test_every_alert_fires_when_it_should(program):
    path = shipped.ALERTS.with_name("alerts.test.yml")
    output(program("promtool"), "test", "rules", path)
    cases = [
        c for test in yaml.safe_load(path.read_text())["tests"] for c in test["alert_rule_test"]
    ]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == set(shipped.alerts())


@pytest.mark.parametrize("classes", [2, 4])
def test_a_model_of_shuffled_labels_raises_the_alert_and_a_good_one_does_not(
    program, tmp_path, classes
):
    rng, series = np.random.default_rng(0), []
    labels = rng.choice(classes, 30_000, p=[0.9, 0.1] if classes == 2 else [0.55, 0.15, 0.15, 0.15])
    values = (2 * labels + rng.standard_normal(len(labels))).tolist()
    for job, given in ("good", labels), ("shuffled", rng.permutation(labels)):
        run = Run(delta=1e-6, classes=list(range(classes)))
        run.learn([{"x": x, "y": y} for x, y in zip(values, given.tolist(), strict=True)])
        status = DaemonStatus(run.spec, Publication(run.model.to_json().encode(), 0))
        for family in DaemonCollector(status).collect():
            for name, tags, value, *_ in family.samples:
                tags = ",".join(f'{key}="{text}"' for key, text in (tags | {"job": job}).items())
                series.append({"series": f"{name}{{{tags}}}", "values": f"{float(value):.9f}x40"})
    summary = "The model cannot be told from one that ignores every field."
    fired = {
        "exp_labels": {"job": "shuffled", "severity": "warning"},
        "exp_annotations": {"summary": summary},
    }
    case = {"alertname": "StreamdpNoBetterThanBaseRate", "eval_time": "35m", "exp_alerts": [fired]}
    test = {"interval": "1m", "input_series": series, "alert_rule_test": [case]}
    (path := tmp_path / "test.yml").write_text(
        yaml.safe_dump({"rule_files": [str(shipped.ALERTS)], "tests": [test]})
    )
    output(program("promtool"), "test", "rules", path)


def test_the_manual_has_a_row_for_every_alert():
    manual = (ROOT / "docs/metrics.md").read_text()
    assert set(re.findall(r"^\| `(Streamdp\w+)`", manual, re.MULTILINE)) == set(shipped.alerts())


@pytest.mark.parametrize("stack", shipped.STACKS)
def test_compose(program, stack):
    services = shipped.compose_services(program, stack)
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    for service in services.values():
        for mount in service.get("volumes", []):
            assert mount["type"] == "volume" or Path(mount["source"]).exists()
    for name in ["streamdp", "scorer"] + ["worker"] * (stack == "workers"):
        check_settings(services[name]["command"], shipped.variables(services[name]))


@pytest.mark.parametrize(
    ("folder", "kinds"),
    [
        ("base", ["StatefulSet"]),
        ("workers", ["Deployment", "StatefulSet"]),
        ("scorer", ["Deployment", "StatefulSet"]),
    ],
)
def test_kubernetes(program, tmp_path, folder, kinds):
    built = output(program("kustomize"), "build", ROOT / "deploy/kubernetes" / folder)
    objects = list(yaml.safe_load_all(built))
    (settings,) = [item for item in objects if item["kind"] == "ConfigMap"]
    selectors = [item["spec"]["selector"] for item in objects if item["kind"] == "Service"]
    pods = {i["kind"]: i["spec"]["template"] for i in objects if "template" in i.get("spec", {})}
    assert sorted(pods) == kinds

    for pod in pods.values():
        assert pod["metadata"]["labels"] in selectors
        assert pod["spec"]["enableServiceLinks"] is False
        assert pod["spec"]["securityContext"]["runAsNonRoot"] is True
        assert pod["spec"]["volumes"][0]["configMap"]["name"] == settings["metadata"]["name"]
        (container,) = pod["spec"]["containers"]
        variables = {item["name"]: item["value"] for item in container["env"]}
        assert ("STREAMDP_UPDATES_TOPIC" in variables) == (folder == "workers")
        config = tmp_path / Path(variables["STREAMDP_CONFIG"]).name
        config.write_text(settings["data"][config.name])
        check_settings(container["args"], variables | {"STREAMDP_CONFIG": str(config)})


@pytest.mark.parametrize("name", ["streamdp.service", "streamdp-scorer.service"])
def test_systemd(program, tmp_path, name):
    unit = ROOT / "deploy/systemd" / name
    text = unit.read_text()
    keys = dict(re.findall(r"^(\w+)=(.*)", text, re.MULTILINE))
    executable, *arguments = keys["ExecStart"].split()
    # systemd-analyze insists that the program exists.
    (tmp_path / unit.name).write_text(text.replace(executable, sys.executable))
    assert output(program("systemd-analyze"), "verify", tmp_path / unit.name) == ""

    refusals = f"{SettingsError.exit_status} {PrivacyError.exit_status}"
    assert keys["RestartPreventExitStatus"] == refusals
    variable, _, path = keys["Environment"].partition("=")
    check_settings(arguments, {variable: str(unit.with_name(Path(path).name))})
