"""The deployment files, as their own tools read them."""

import json
import subprocess

import yaml

from tests.support import ROOT

ALERTS = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = ROOT / "deploy/grafana/streamdp.json"
PROMETHEUS = ROOT / "docker/prometheus.yml"
STACKS = {"alone": ["compose.yaml"], "workers": ["compose.yaml", "compose.workers.yaml"]}


def output(*command):
    """What a tool prints. A warning is a failure too."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def compose_services(program, stack):
    files = [f"--file={ROOT / 'docker' / name}" for name in STACKS[stack]]
    config = output(program("docker-compose"), *files, "config", "--format=json")
    return json.loads(config)["services"]


def mounted(service, path):
    """The file that a Compose service sees at this path."""
    (source,) = [mount["source"] for mount in service["volumes"] if mount["target"] == path]
    return source


def variables(service):
    """A Compose service's environment, for a process outside the container."""
    given = service["environment"]
    return given | {"STREAMDP_CONFIG": mounted(service, given["STREAMDP_CONFIG"])}


def alerts():
    groups = yaml.safe_load(ALERTS.read_text())["groups"]
    return {rule["alert"]: rule["expr"] for group in groups for rule in group["rules"]}


def dashboard_queries():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel.get("targets", [])]
