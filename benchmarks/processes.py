"""Runs a whole process, and reads its cost from the kernel."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import IO, Any, NamedTuple

# A child's peak memory starts at its parent's, so each is started from a bare interpreter.
_LAUNCHER = """
import os, signal, subprocess, sys
child = subprocess.Popen(sys.argv[2:])
signal.signal(signal.SIGTERM, lambda *_: os.kill(child.pid, signal.SIGTERM))
_, status, used = os.wait4(child.pid, 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, file=open(sys.argv[1], "w"))
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    cpu_seconds: float
    megabytes: float
    output: bytes


def measure(
    *arguments: object,
    feed: Callable[[IO[bytes]], Any] | None = None,
    stop_after: Callable[[], Any] | None = None,
) -> Cost:
    """Runs `python -m ARGUMENTS`. `feed` writes its input; SIGTERM follows `stop_after`."""
    with (
        tempfile.NamedTemporaryFile("r") as usage,
        tempfile.TemporaryFile() as output,
        tempfile.TemporaryFile() as log,
    ):
        command = [sys.executable, "-c", _LAUNCHER, usage.name, sys.executable, "-m"]
        with subprocess.Popen(
            [*command, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=log,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        ) as process:
            if feed:
                feed(process.stdin)
            if stop_after:
                try:
                    stop_after()
                finally:
                    process.terminate()
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"{arguments[0]} failed: {log.read().decode()}")
        output.seek(0)
        cpu_seconds, megabytes = map(float, usage.read().split())
        return Cost(cpu_seconds, megabytes, output.read())
