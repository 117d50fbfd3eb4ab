"""What can be checked without a container engine, a cluster or a running systemd."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from streamdp.errors import PrivacyError, SettingsError
from tests.deploy import shipped
from tests.deploy.shipped import ROOT, output
from tests.support import streamdp

UNIT = ROOT / "deploy/systemd/streamdp.service"


def check_settings(arguments, variables):
    """The flags and variables of a `run` or a `worker`, through `streamdp check`."""
    command, *flags = arguments
    assert command in ("run", "worker")
    done = streamdp("check", *flags, "--records", 0, env=os.environ | variables)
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


def test_the_manual_has_a_row_for_every_alert():
    manual = (ROOT / "docs/operations.md").read_text()
    assert set(re.findall(r"^\| `(Streamdp\w+)`", manual, re.MULTILINE)) == set(shipped.alerts())


@pytest.mark.parametrize("stack", shipped.STACKS)
def test_compose(program, stack):
    services = shipped.compose_services(program, stack)
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    for service in services.values():
        for mount in service.get("volumes", []):
            assert mount["type"] == "volume" or Path(mount["source"]).exists()
    for name in ["streamdp", "worker"] if stack == "workers" else ["streamdp"]:
        check_settings(services[name]["command"], shipped.variables(services[name]))


@pytest.mark.parametrize(
    ("folder", "kinds"), [("base", ["StatefulSet"]), ("workers", ["Deployment", "StatefulSet"])]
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


def test_systemd(program, tmp_path):
    text = UNIT.read_text()
    keys = dict(re.findall(r"^(\w+)=(.*)", text, re.MULTILINE))
    executable, *arguments = keys["ExecStart"].split()
    # systemd-analyze insists that the program exists.
    (tmp_path / UNIT.name).write_text(text.replace(executable, sys.executable))
    assert output(program("systemd-analyze"), "verify", tmp_path / UNIT.name) == ""

    refusals = f"{SettingsError.exit_status} {PrivacyError.exit_status}"
    assert keys["RestartPreventExitStatus"] == refusals
    name, _, path = keys["Environment"].partition("=")
    check_settings(arguments, {name: str(UNIT.with_name(Path(path).name))})
