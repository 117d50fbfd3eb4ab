"""Today's code goes on from the state, the group and the topics that release 1.0.0 left."""

import json
import os
from unittest import mock

import pytest

from tests.kafka.clusters.release import unpack
from tests.workers.fleet import account, settle

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("release"))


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
