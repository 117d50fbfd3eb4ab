"""A new model in a new group passes over all that the old one's workers have used."""

import shutil

import pytest

from tests.workers.fleet import account

pytestmark = pytest.mark.slow


@pytest.fixture
def early(fleet):
    """The model after 20 records, of a fleet that went on to use 30. Ten more are unused."""
    fleet.create()
    fleet.produce(20)
    learner, worker = fleet.learner(), fleet.worker()
    account(learner, 20)
    early = shutil.copy(fleet.folder / "state/model.json", fleet.folder / "early.json")
    learner.stop()
    fleet.produce(10)  # their sum goes out, and the learner never hears of it
    worker.until(lambda: fleet.group_offsets()[0] == 30)
    worker.stop()
    fleet.produce(10)
    fleet.group += "-new"
    fleet.updates_topic += "-new"
    return early


def test_from_a_folder_it_goes_on_after_the_workers_last_claim(fleet, early):
    refused = fleet.learner("--warm-start", early, state="new")
    assert refused.exit_status() == 3 and "no offsets for the topic" in refused.log

    learner = fleet.learner("--warm-start", fleet.folder / "state", state="new")
    fleet.worker()
    assert learner.reach(10)["offsets"][f"{fleet.topic}:0"] == 40
    assert fleet.spans() == {0: [(30, 40)]}
