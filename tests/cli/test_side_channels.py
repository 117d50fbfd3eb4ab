"""What the process could tell of its records, beside its models."""

import json
import os
import resource
import select
import signal
from pathlib import Path

import pytest

from tests.support import jsonl, running, sphere, wait_for

LINES = jsonl(sphere(16))


@pytest.mark.parametrize("cause", [pytest.param("signal", marks=pytest.mark.slow), "silence"])
def test_a_pipe_that_stands_inside_a_line_is_not_flushed(plain, cause):
    """How many records fit into a writer's block tells how long they are."""
    flags = [*plain(), "--publish-interval", 0, "--stdout", "all"]
    with running("run", *flags, *["--flush-after", 0.05] * (cause == "silence")) as process:
        process.stdin.write(LINES[:-9])
        while json.loads(process.stdout.readline())["records"] < 10:
            pass
        if cause == "signal":
            process.send_signal(signal.SIGTERM)
            assert (process.stdout.read(), process.wait()) == (b"", 0)
            assert b"the last 5 records were read but not used" in process.stderr.read()
        else:
            assert not select.select([process.stdout], [], [], 1)[0]
            process.stdin.write(LINES[-9:])
            assert json.loads(process.stdout.readline())["records"] == 16


def test_the_daemon_dumps_no_core(tmp_path, plain):
    def allow_cores():
        resource.setrlimit(resource.RLIMIT_CORE, [resource.getrlimit(resource.RLIMIT_CORE)[1]] * 2)

    with running("run", *plain(), preexec_fn=allow_cores, cwd=tmp_path) as process:
        wait_for((tmp_path / "state/model.json").exists)
        assert resource.prlimit(process.pid, resource.RLIMIT_CORE) == (0, 0)
        # Where dumps are piped to a program, only this keeps the memory out of them.
        assert int(Path(f"/proc/{process.pid}/coredump_filter").read_text(), 16) == 0
        process.send_signal(signal.SIGABRT)
        assert not os.WCOREDUMP(os.waitpid(process.pid, 0)[1])
