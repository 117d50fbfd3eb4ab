"""Release 1.0.0, taken from the repository's history."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

import pytest

COMMIT = "48ef2ed"
ROOT = Path(__file__).parents[3]


def unpack(folder):
    """The environment in which `python -m streamdp` is that release."""
    if not version("kafka-python").startswith("3.0."):
        pytest.skip("release 1.0.0 needs kafka-python 3.0")
    if shutil.which("git") is None:
        pytest.skip("needs git, to unpack release 1.0.0")
    archive = subprocess.run(["git", "archive", COMMIT, "streamdp"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"release 1.0.0, commit {COMMIT}, is not in this clone")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")

    # Without the safe path, the package in the working folder would come first.
    env = {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}
    where = "from importlib.util import find_spec; print(find_spec('streamdp').origin)"
    found = subprocess.check_output([sys.executable, "-c", where], env=os.environ | env, text=True)
    assert Path(found.strip()).is_relative_to(folder)
    return env
