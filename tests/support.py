"""Helpers for tests that drive streamdp from outside: by its command line and over HTTP."""

import json
import os
import random
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from tests import in_process

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
STREAMDP = [sys.executable, "-m", "streamdp"]
# docs/development.md says what it adds.
FULL_SIZE = os.environ.get("STREAMDP_TEST_FULL_SIZE") == "1"

# A port stays unbound until its process has started. So that nobody takes it meanwhile, these lie
# below the ports that the system gives to connections, and each test process has its own.
TEST_PROCESS = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
PORTS = cycle(random.sample(range(20_000 + TEST_PROCESS % 16, 32_000, 16), 750))


def streamdp(*args, stdin=b"", env=(), cwd="."):
    """Run a command to its end, in this process. `env` adds variables. The output is text."""
    data = stdin.encode() if isinstance(stdin, str) else stdin
    done = in_process.run(list(map(str, args)), data, env, cwd)
    assert "a bug in streamdp" not in done.stderr and "Traceback" not in done.stderr, done.stderr
    return done


def train(*args, **options):
    """The model that `streamdp run` prints."""
    done = streamdp("run", *args, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@contextmanager
def running(*args, **options):
    """A real process, which is killed at the end of the block."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*STREAMDP, *map(str, args)], bufsize=0, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def free_port():
    for port in islice(PORTS, 100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no port is free")


def http(port, path, body=None, headers=None):
    """(status, body, headers); the status is 0 while nothing listens."""
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, headers or {})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(request, timeout=20) as response:
            return response.status, response.read(), response.headers
    except urllib.error.HTTPError as error:
        return error.code, error.read(), error.headers
    except OSError:
        return 0, b"", {}


def served_model(port):
    status, body, _ = http(port, "/v1/model")
    return json.loads(body) if status == 200 else {}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.03)
    return result


def sphere(count, dimensions=3, seed=0):
    """Separable points on the unit sphere, as dicts with the label `y`."""
    points = np.random.default_rng(seed).standard_normal((count, dimensions))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    names = [f"x{i}" for i in range(dimensions)]
    return [dict(zip(names, row, strict=True), y=int(sum(row) > 0)) for row in points.tolist()]


def files_in(folder):
    """Any write to a file shows here, even one of the same bytes."""
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {name: (file.read_bytes(), file.stat().st_mtime_ns) for name, file in files.items()}


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def quoted_csv(records, encoding="utf-8"):
    rows = [records[0], *(record.values() for record in records)]
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows).encode(encoding)
