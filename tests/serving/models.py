"""Models that differ in every score, records for them, and clients that never pause."""

import http.client
import json
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.support import http as request
from tests.support import jsonl, streamdp

FIXTURES = Path(__file__).parents[1] / "fixtures"
THREE_CLASSES = FIXTURES / "format-1" / "state" / "model.json"


def model(step, scale=None, **changes):
    document = json.loads((FIXTURES / "format-2" / "model.json").read_text())
    weights = np.array(document["weights"]) * (1 + step / 10 if scale is None else scale)
    return json.dumps(document | {"step": step, "weights": weights.tolist()} | changes).encode()


def publish(path, document):
    path.with_suffix(".tmp").write_bytes(document)
    return path.with_suffix(".tmp").replace(path)


def records(count, first=0):
    numbers = np.random.default_rng(first).standard_normal((count, 5)).tolist()
    return [
        dict(zip("abcde", row, strict=True), kind=f"k{n % 3}", n=n)
        for n, row in enumerate(numbers, first)
    ]


def predicted(folder, document, some, *flags):
    """What `streamdp predict` says."""
    path = publish(folder / "predicted.json", document)
    done = streamdp("predict", "--model", path, *flags, stdin=jsonl(some))
    assert done.returncode == 0, done.stderr
    return list(map(json.loads, done.stdout.splitlines()))


def ask(scorer, body):
    return json.loads(request(scorer.port, "/v1/predict", json.dumps(body).encode())[1])


def reach_step(scorer, step):
    scorer.until(lambda: scorer.model().get("step") == step)


def assert_agrees(answer, expected):
    assert answer["prediction"] == expected["prediction"]
    assert answer["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-9, rel=0)


class Load:
    """Each client keeps one connection, and never tries again. The last sends large arrays."""

    def __init__(self, port, some, sizes=(1, 1, 1, 200), pause=0.004):
        self.answers, self.failures = [], []  # an answer comes with its record's position
        self._port, self._records, self._pause = port, some, pause
        self._stopping = threading.Event()
        self._clients = [threading.Thread(target=self._send, args=[size]) for size in sizes]

    def __enter__(self):
        for client in self._clients:
            client.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for client in self._clients:
            client.join()

    def has_met(self, step):
        return any(answer["model"]["step"] == step for _, answer in self.answers[-300:])

    def _send(self, size):
        connection, sent = http.client.HTTPConnection("127.0.0.1", self._port, timeout=60), 0
        try:
            while not self._stopping.wait(self._pause * size):
                places = [(sent + i) % len(self._records) for i in range(size)]
                some, sent = [self._records[place] for place in places], sent + size
                connection.request("POST", "/v1/predict", json.dumps(some if size > 1 else some[0]))
                response = connection.getresponse()
                answers = json.load(response) if size > 1 else [json.load(response)]
                assert response.status == 200
                assert len({answer["model"]["step"] for answer in answers}) == 1
                self.answers += zip(places, answers, strict=True)
        except Exception as failure:
            self.failures.append(failure)
        finally:
            connection.close()
