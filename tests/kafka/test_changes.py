"""A restart with other settings, on a real broker, and the ways on that a refusal names."""

import json

import pytest

from tests.support import http, sphere
from tests.workers.fleet import account

pytestmark = pytest.mark.slow

PERSON = "--person", "who", "--max-per-person", 1
EVENTS = "--event-id", "id", "--event-window", 5000


def with_ids(first, count):
    return [
        json.dumps(x | {"id": first + i, "who": first + i}).encode()
        for i, x in enumerate(sphere(count))
    ]


def without_x2(pipeline):
    config = pipeline.folder / "streamdp.toml"
    config.write_text(config.read_text().replace('x2 = "raw"', ""))


def test_a_killed_daemon_goes_on_with_other_settings_and_no_pause(pipeline):
    pipeline.create()
    pipeline.produce(with_ids(0, 20))
    flags = *PERSON, *EVENTS, "--model-topic", pipeline.model_topic
    daemon = pipeline.run(*flags)
    old = daemon.reach(20)
    daemon.kill()
    without_x2(pipeline)
    daemon = pipeline.run(*flags, "--epsilon", 0.5)
    assert daemon.reach(20)["weights"][0][:2] == old["weights"][0][:2]
    pipeline.produce(with_ids(20, 10))
    new = daemon.reach(30)
    assert new["id"] == old["id"] and daemon.status()["phase"] == "learning"
    metrics = http(daemon.port, "/metrics")[1].decode()
    assert "privacy_epsilon 1.0\n" in metrics and "privacy_epsilon_now 0.5\n" in metrics
    facts = json.loads(http(daemon.port, "/v1/privacy")[1])
    assert (facts["epsilon"], facts["now"]["epsilon"], facts["former_fields"]) == (1, 0.5, ["x2"])
    daemon.stop()
    models = [json.loads(message.value()) for message in pipeline.published()]
    assert [m["step"] for m in models] == sorted({m["step"] for m in models}) and new in models
    assert all(("x2" in m["terms"]) == (m["step"] <= old["step"]) for m in models)


@pytest.mark.parametrize("kind", [PERSON, EVENTS], ids=["person", "events"])
def test_the_way_on_from_a_looser_epsilon_learns_from_the_new_records_alone(pipeline, kind):
    pipeline.create()
    pipeline.produce(with_ids(0, 20))
    pipeline.learn(20, *kind)
    refused = pipeline.run(*kind, "--epsilon", 2)
    assert refused.exit_status() == 3
    if kind is PERSON:
        assert "a new --group, without --from-beginning" in refused.log
        pipeline.group += "-new"
        daemon = pipeline.run(*kind, "--epsilon", 2, state="new", from_beginning=False)
    else:
        old = pipeline.folder / "state"
        assert refused.log.endswith(f"--warm-start {old} and the same --group\n")
        daemon = pipeline.run(*kind, "--epsilon", 2, "--warm-start", old, state="new")
    before = daemon.reach(0)
    pipeline.produce(with_ids(20, 10))
    assert daemon.reach(10)["weights"] != before["weights"]
    assert daemon.status()["phase"] == "learning"


def test_a_worker_with_the_former_settings_stops_and_its_last_sum_counts_as_lost(fleet):
    fleet.create()
    fleet.produce(20)
    learner, worker = fleet.learner(), fleet.worker()
    old = account(learner, 20)
    learner.stop()
    fleet.produce(10)
    worker.until(lambda: len(fleet.sums()) == 3)
    without_x2(fleet)
    learner = fleet.learner("--epsilon", 0.5)
    assert worker.exit_status() == 3 and "the same settings as `streamdp run`" in worker.log
    fleet.produce(10)
    fleet.worker("--epsilon", 0.5)
    new = account(learner, 40)
    assert (new["id"], new["records"], new["lost"]) == (old["id"], 30, 10)
    assert "an update for a model with other settings" in learner.log
    assert [each["epsilon"] for each in fleet.sums()] == [1, 1, 1, 0.5]
    assert (new["privacy"]["epsilon"], new["privacy"]["epsilon_now"]) == (1, 0.5)
