"""Today's code goes on from the state, the group and the topics that release 1.0.0 left."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import pytest

from tests.support import ROOT
from tests.workers.fleet import account, settle

pytestmark = pytest.mark.slow


COMMIT = "48ef2ed"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The environment in which `python -m streamdp` is that release, from the history."""
    folder = tmp_path_factory.mktemp("release")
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


def test_one_process_resumes(fleet, release, client):
    models = "--model-topic", fleet.model_topic
    fleet.create(2)
    fleet.produce(20, 0)
    fleet.produce(30, 1)
    before = fleet.learn(50, *models, env=release)

    fleet.produce(15, 0)
    fleet.produce(5, 1)
    after = fleet.learn(70, *models, *client)
    assert after["id"] == before["id"]
    assert fleet.group_offsets() == {0: 35, 1: 35}
    assert json.loads(fleet.published()[-1].value())["records"] == 70


def test_a_learner_and_its_workers_resume(fleet, release, client):
    def produce():
        for partition in (0, 1):
            fleet.produce(30, partition)

    def learn(records, count, *flags):
        learner, workers = fleet.learner(*flags), [fleet.worker(*flags) for _ in range(count)]
        settle(workers, 2)
        produce()
        model = account(learner, records)
        for daemon in (*workers, learner):
            daemon.stop()
        return model

    fleet.create(2)
    with mock.patch.dict(os.environ, release):
        before = learn(60, 1)
    produce()  # while nothing runs
    after = learn(180, 2, *client)

    assert (after["id"], after["lost"]) == (before["id"], 0)
    assert fleet.group_offsets() == {0: 90, 1: 90}
    used = {p: sum(end - start for start, end in spans) for p, spans in fleet.spans().items()}
    assert used == {0: 90, 1: 90}
