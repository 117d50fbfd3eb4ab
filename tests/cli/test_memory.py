"""Real processes under a cap on memory."""

import json
import logging
from contextlib import contextmanager

import pytest
from aiohttp import web

from benchmarks.growth import flags_for, numbers, write
from streamdp.errors import OUT_OF_MEMORY
from streamdp.http.server import serve
from tests.memory import allow_only, cap
from tests.support import free_port, http, jsonl, running, streamdp, train, wait_for

LARGEST_MODEL_MEGABYTES = 1300  # docs/operations.md states it


@contextmanager
def started(state, *flags):
    with running("run", *flags, "--state", state) as process:
        wait_for((state / "model.json").exists)
        yield process


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "classes", "limit"), [(390, 200, LARGEST_MODEL_MEGABYTES), (3000, 2, 500)]
)
def test_the_largest_and_the_widest_model_fit_their_bounds(tmp_path, fields, classes, limit):
    job, published = numbers(1000, fields, classes), tmp_path / "state" / "model.json"
    flags = *flags_for(job, 8), "--batch-size", 1000, "--steps", 2, "--publish-interval", 0
    rows = write(job, tmp_path / "input.csv").read_bytes()

    def has_learned():
        with published.open("rb") as file:
            return b'"records":1000,' in file.read(200)

    with started(published.parent, *flags) as process:
        cap(process.pid, limit)
        process.stdin.writelines(rows.splitlines(keepends=True))
        wait_for(lambda: process.poll() or has_learned(), 200)
        assert process.poll() is None, process.stderr.read()


def test_a_larger_model_is_refused_at_the_start(tmp_path):
    job = numbers(1, 400, 200)
    refused = streamdp("run", *flags_for(job, 1), write(job, tmp_path / "input.csv"))
    assert refused.returncode == 2 and "400 fields" in refused.stderr


@pytest.mark.slow
def test_a_vote_on_names_that_never_repeat_fits_a_cap(tmp_path):
    """It holds one stretch of raw records, with their names."""
    records = ({f"key {n} {i}": 1 for i in range(50)} | {"y": 1} for n in range(9000))
    with started(tmp_path, "--epsilon", 1, "--label", "y") as process:
        allow_only(process.pid, 130)
        model, log = process.communicate(jsonl(records))
    assert process.returncode == 0, log
    assert json.loads(model)["records"] == 9000


def test_running_out_ends_in_one_line_and_the_state_goes_on(tmp_path):
    job, published = numbers(20_000, 30), tmp_path / "model.json"
    flags, lines = (
        [*flags_for(job, 1), "--publish-interval", 0],
        jsonl(job.records).splitlines(True),
    )
    with started(tmp_path, *flags) as process:
        process.stdin.writelines(lines[:1500])
        wait_for(lambda: json.loads(published.read_text())["records"])
        allow_only(process.pid, 1)  # the next batch is larger
        model, log = process.communicate(b"".join(lines[1500:]))
    assert (process.returncode, model) == (1, b"")
    line = log.decode().splitlines()[-1]
    # The linear algebra library ends the process itself, if its one buffer is what does not fit.
    assert line == f"streamdp: error: {OUT_OF_MEMORY}" or line.startswith("OpenBLAS error: Memory")
    assert b"Traceback" not in log and 0 < json.loads(published.read_text())["records"] < 20_000
    model = train(*flags, "--state", tmp_path, "--resume", stdin=b"".join(lines))
    assert model["records"] == 20_000


def test_a_request_that_runs_out_gets_json_and_one_line(caplog):
    async def allocate(request):
        return bytes(int(await request.read()))

    port, routes = free_port(), [web.post("/", allocate)]
    with serve(str(port), routes), caplog.at_level(logging.DEBUG, "streamdp"):
        status, body, _ = http(port, "/", b"%d" % 2**62)
    assert status == 503 and "out of memory" in json.loads(body)["error"]
    assert caplog.messages == [OUT_OF_MEMORY]
