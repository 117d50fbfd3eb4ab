"""The Compose demonstration from end to end: producer, broker, streamdp and Prometheus."""

import json
import math
import re
import runpy
import time

import pytest

from streamdp import Model
from tests.deploy import shipped
from tests.deploy.stack import Stack
from tests.kafka.pipeline import Pipeline
from tests.support import http, served_model

pytestmark = pytest.mark.slow

RECORDS = 30_000


@pytest.mark.parametrize("name", shipped.STACKS)
def test_the_demonstration(program, broker, tmp_path, name):
    pipeline = Pipeline(broker, tmp_path)
    pipeline.create(partitions=2)
    with Stack(shipped.compose_services(program, name), pipeline) as stack:
        stack.start_streamdp("streamdp", f"--state={pipeline.folder / 'state'}")
        if name == "workers":
            stack.start_streamdp("worker")
        else:
            stack.start_streamdp("scorer")
        stack.start_prometheus(program("prometheus"))
        for port in stack.ports.values():  # what the Kubernetes probes ask
            stack.until(lambda port=port: http(port, "/readyz")[0] == 200)
            assert http(port, "/livez")[0] == 200
        if name == "alone":  # an increase shows only if a scrape came before it
            stack.expect("streamdp_scorer_score_count == 0")

        stack.produce(RECORDS)
        stack.expect(f"streamdp_records_total == {RECORDS}")
        assert_learned(Model.load(pipeline.folder / "state/model.json"))
        assert served_model(stack.ports["streamdp"])["records"] <= RECORDS
        if name == "alone":
            stack.expect(f"streamdp_scorer_outputs_total == {RECORDS}")
        for rule in shipped.alerts().values():
            stack.expect(f"absent({rule})")

        # More bad records than any noise could explain.
        pipeline.produce([b"not a record"] * 16_000)
        stack.expect(shipped.alerts()["StreamdpRecordsRejected"])
        assert_dashboard_has_data(stack)
        assert_names_exist(stack)
        if name == "alone":
            assert_a_rename_raises_both_alerts(stack)


def assert_learned(model):
    delivery = runpy.run_path(shipped.ROOT / "docker/produce.py")["delivery"]
    records = [delivery() for _ in range(1000)]
    labels = [record.pop("late") for record in records]
    right = sum(model.predict_one(x) == y for x, y in zip(records, labels, strict=True))
    assert right > 750  # always saying "yes" gets about 560


def assert_a_rename_raises_both_alerts(stack):
    began, alerts = time.time(), shipped.alerts()

    def since_then(rule):
        seconds = f"{round(time.time() - began) + 1}s"
        return rule.replace("[1h]", f"[{seconds}]").replace("offset 1h", f"offset {seconds}")

    stack.expect(f"timestamp(streamdp_scorer_score_count) > {began + 1}")
    renamed = {"km": 3.5, "parcels": 1, "weather": "clear", "vehicle": "van"}
    status, body, _ = http(
        stack.ports["scorer"], "/v1/predict", json.dumps([renamed] * 9000).encode()
    )
    assert status == 200 and json.loads(body)[0]["missing"] == ["distance_km"]
    lost = 'streamdp_scorer_usual_fault_ratio{field="distance_km", fault="missing"}'
    stack.expect(f"({alerts['StreamdpScorerFieldLost']}) and {lost}")
    stack.until(lambda: stack.query(since_then(alerts["StreamdpScoresShifted"])))


def assert_dashboard_has_data(stack):
    for query in applicable(shipped.dashboard_queries(), stack):
        values = stack.expect(query.replace("$job", "streamdp").replace("$__rate_interval", "1m"))
        assert all(map(math.isfinite, values)), query


def assert_names_exist(stack):
    """A misspelt name or label would leave an alert silent for ever."""
    selectors = re.findall(r"streamdp_\w+(?:\{.*?\})?", "\n".join(shipped.alerts().values()))
    for selector in applicable(set(selectors), stack):
        stack.expect(selector)

    pages = "".join(http(port, "/metrics")[1].decode() for port in stack.ports.values())
    served = set(re.findall(r"^streamdp_\w+", pages, re.MULTILINE))
    documented = re.findall(r"streamdp_\w+", (shipped.ROOT / "docs/metrics.md").read_text())
    assert served == set(applicable(documented, stack))


def applicable(texts, stack):
    """Each stack has either workers or a scorer, two classes and no periods."""
    scorers = "streamdp_(scorer_|model_(source|age|step|info))"
    absent = "accuracy_gain|privacy_(lifetime|period)|"
    absent += scorers if "worker" in stack.ports else "streamdp_worker_"
    return [text for text in texts if not re.search(absent, text)]
