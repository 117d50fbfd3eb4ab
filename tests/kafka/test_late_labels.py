"""The shipped example, which joins late labels to their events."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from streamdp import Model
from tests.harness import accuracy
from tests.support import sphere

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/late_labels.py"


def test_each_labelled_event_is_learned_once(pipeline):
    events, labels = (f"{pipeline.topic}-{name}" for name in ("events", "labels"))
    for topic in events, labels, pipeline.topic:
        pipeline.create(2, topic)
    records, producer = sphere(2500), pipeline.producer()

    def send(topic, ids):
        for id in ids:
            value = {k: v for k, v in records[id].items() if (k == "y") == (topic == labels)}
            producer.produce(topic, json.dumps(value), key=f"event-{id}")
        assert producer.flush(30) == 0

    send(labels, range(100))  # before their events
    for id, value in enumerate([b"{secret", b"[]", None, b'{"a": NaN, "b": 1%s}' % (b"0" * 30)]):
        producer.produce(events, value, key=f"event-{id}")  # each still gives its record
    send(events, [*range(4, 2500), *range(4, 50)])
    send(labels, range(999, 49, -1))
    flags = {"kafka": pipeline.broker.address, "events": events, "labels": labels}
    flags |= {"output": pipeline.topic, "group": events, "state": pipeline.folder / "join"}
    command = [sys.executable, EXAMPLE, *(f"--{flag}={value}" for flag, value in flags.items())]
    daemon = pipeline.run("--epsilon", 4, batch=100)
    with subprocess.Popen(command, stderr=subprocess.PIPE) as joiner:
        try:
            daemon.reach(1000, 120)
            send(events, range(4, 300))
            send(labels, range(2000))  # half of them again; 500 events never get one
            model = daemon.reach(2000)
            daemon.stop()
        finally:
            joiner.terminate()
        log = joiner.communicate(timeout=30)[1].decode()
    assert "not a JSON object" in log and "secret" not in log
    assert "2,000 records read" in daemon.log
    assert accuracy(Model.from_json(json.dumps(model)), sphere(1000, seed=1)) > 0.9
