"""The state on a real SQLite 3.24, the oldest that will do. RHEL 9 has 3.34."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

# Python may name functions that the old library lacks. Bound lazily, they are never looked for.
ON_OLD_SQLITE = """
import os, sys
sys.setdlopenflags(os.RTLD_LAZY)
import sqlite3, pytest
assert sqlite3.sqlite_version == "3.24.0", sqlite3.sqlite_version
sys.exit(pytest.main())
"""
TESTS = [
    "test_a_state_goes_on_with_its_model_its_position_and_its_people",
    "test_a_state_of_events_goes_on_with_its_model_its_position_and_its_ids",
]


@pytest.mark.slow
def test_the_states_of_all_releases_go_on(program, tmp_path):
    library = Path(program("old-sqlite3")).resolve().parents[1] / "lib"
    tests = [f"tests/state/test_released_formats.py::{name}" for name in TESTS]
    done = subprocess.run(
        [sys.executable, "-c", ON_OLD_SQLITE, "--basetemp", tmp_path / "inner", *tests],
        cwd=ROOT,
        env=os.environ | {"LD_LIBRARY_PATH": str(library)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
