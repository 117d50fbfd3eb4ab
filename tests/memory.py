"""Caps and readings of a real process's memory. Linux only."""

import re
import resource
from pathlib import Path


def megabytes(pid, kind):
    """`kind` is a line of /proc/PID/status: VmHWM is the peak, and VmData what a cap counts."""
    return int(re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def cap(pid, limit):
    resource.prlimit(pid, resource.RLIMIT_DATA, (int(limit * 2**20),) * 2)


def allow_only(pid, more):
    """So many megabytes more than it has now."""
    cap(pid, megabytes(pid, "VmData") + more)
