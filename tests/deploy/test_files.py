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
from streamdp.http.admission import PROBES
from streamdp.http.metrics import DaemonCollector
from streamdp.http.status import DaemonStatus, Publication
from streamdp.serving.checks import scorer_settings
from tests.deploy import shipped
from tests.deploy.shipped import ROOT, output
from tests.harness import Run
from tests.support import streamdp

MANUAL = (ROOT / "docs/operations.md").read_text()
PROMETHEUS_PODS = {
    "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}},
    "podSelector": {"matchLabels": {"app.kubernetes.io/name": "prometheus"}},
}
# By systemd's NEWS, the newest of these came with 247. Check there before you add one.
DIRECTIVES_OF_SYSTEMD_247 = """
After CapabilityBoundingSet Description DynamicUser Environment ExecStart LimitCORE LoadCredential
LockPersonality MemoryMax MemorySwapMax NoNewPrivileges PrivateDevices PrivateTmp PrivateUsers
ProtectClock ProtectControlGroups ProtectHome ProtectHostname ProtectKernelLogs ProtectKernelModules
ProtectKernelTunables ProtectProc ProtectSystem Restart RestartPreventExitStatus RestartSec
RestrictAddressFamilies RestrictNamespaces RestrictRealtime StartLimitIntervalSec StateDirectory
StateDirectoryMode SystemCallArchitectures SystemCallErrorNumber SystemCallFilter TimeoutStopSec
Type UMask WantedBy Wants
"""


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


def admitted(objects, labels):
    """Whom the NetworkPolicies let reach a pod with these labels."""
    policies = [item["spec"] for item in objects if item["kind"] == "NetworkPolicy"]
    own = [
        each for each in policies if each["podSelector"]["matchLabels"].items() <= labels.items()
    ]
    assert all(each["policyTypes"] == ["Ingress"] for each in own)
    return [peer for each in own for rule in each["ingress"] for peer in rule["from"]]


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
        place, key = variables["STREAMDP_TOKEN_FILE"].rsplit("/", 1)
        (mount,) = [each for each in container["volumeMounts"] if each["mountPath"] == place]
        (volume,) = [each for each in pod["spec"]["volumes"] if each["name"] == mount["name"]]
        assert volume["secret"] == {"secretName": "streamdp-token", "defaultMode": 0o440}
        assert f"generic streamdp-token --from-file={key}=" in MANUAL and "subPath" not in mount
        (tmp_path / key).write_text("a-token")
        local = {"STREAMDP_CONFIG": str(config), "STREAMDP_TOKEN_FILE": str(tmp_path / key)}
        check_settings(container["args"], variables | local)
        probes = [probe for name, probe in container.items() if name.endswith("Probe")]
        assert {probe["httpGet"]["path"] for probe in probes} == set(PROBES)

        is_scorer = container["args"] == ["serve"]
        assert container["resources"]["limits"]["memory"] == "2Gi"
        clients = [{"podSelector": {"matchLabels": {"streamdp-client": "true"}}}] * is_scorer
        assert admitted(objects, pod["metadata"]["labels"]) == [PROMETHEUS_PODS, *clients]


@pytest.mark.parametrize("name", ["streamdp.service", "streamdp-scorer.service"])
def test_systemd(program, tmp_path, name):
    unit = ROOT / "deploy/systemd" / name
    text = unit.read_text()
    keys = dict(re.findall(r"^(\w+)=(.*)", text, re.MULTILINE))
    executable, *arguments = keys["ExecStart"].split()
    (drop_in,) = re.findall(r"```ini\n(.*?)```", MANUAL, re.DOTALL)
    text += drop_in
    assert set(re.findall(r"^(\w+)=", text, re.MULTILINE)) <= set(DIRECTIVES_OF_SYSTEMD_247.split())
    assert "%" not in text  # the specifier for credentials came with 251
    # systemd-analyze insists that the program exists.
    (tmp_path / unit.name).write_text(text.replace(executable, sys.executable))
    assert output(program("systemd-analyze"), "verify", tmp_path / unit.name) == ""

    refusals = f"{SettingsError.exit_status} {PrivacyError.exit_status}"
    assert keys["RestartPreventExitStatus"] == refusals
    variable, _, path = keys["Environment"].partition("=")
    check_settings(arguments, {variable: str(unit.with_name(Path(path).name))})
