"""Ordinary operations that move a state between topics, groups and files, on a real broker."""

import json
import shutil
import signal

import confluent_kafka as rdkafka
import pytest

from tests.support import files_in, jsonl, sphere, train
from tests.workers.fleet import SESSION, account

CAP = "--person", "id", "--max-per-person", 1


@pytest.fixture
def other(fleet):
    """A second topic, beside the fleet's own."""
    fleet.create()
    fleet.create(topic=f"{fleet.topic}-other")
    return f"{fleet.topic}-other"


def visits(people):
    return [json.dumps(sphere(1)[0] | {"id": person}).encode() for person in people]


def back_up(fleet):
    shutil.copytree(fleet.folder / "state", fleet.folder / "backup")


def stop_in_an_outage(fleet):
    """The state then holds a step that Kafka never heard of."""
    daemon = fleet.run("--publish-interval", 3600, *SESSION)
    daemon.until(daemon.model)
    fleet.produce(10)
    fleet.produce([b"rejected, which shows that the batch before it is learned"])
    daemon.until(lambda: "rejected" in daemon.log)
    fleet.broker.stop()
    daemon.stop()
    fleet.broker.start()
    assert "stopping before Kafka acknowledged" in daemon.log


def append_a_file(fleet, records):
    state = "--config", fleet.folder / "streamdp.toml", "--state", fleet.folder / "state"
    return train(*state, "--append", "x", stdin=records)


@pytest.mark.slow
def test_a_workers_last_sum_is_remembered_through_a_run_on_another_topic(fleet, other):
    both = "--topic", other  # the flag adds to the fleet's own
    fleet.produce(10)
    learner, worker = fleet.learner(*both), fleet.worker(*both)
    account(learner, 10)
    learner.stop()
    fleet.produce(10, topic=other)
    worker.until(lambda: worker.metric("worker_sums") == 2)
    worker.stop()
    assert fleet.sums()[-1]["spans"] == {f"{other}:0": [0, 10]}

    fleet.learn(10)
    fleet.produce(10, topic=other)
    assert fleet.learn(20, *both, "--group", f"{fleet.group}-new")["offsets"][f"{other}:0"] == 20


@pytest.mark.slow
def test_a_file_does_not_publish_what_kafka_never_acknowledged(fleet, own_broker):
    fleet.create()
    fleet.produce(10)
    fleet.learn(10)
    stop_in_an_outage(fleet)
    fleet.produce(9)
    fleet.learn(20, *SESSION, state="successor")
    model = append_a_file(fleet, jsonl(sphere(7)))
    assert (model["records"], model["offsets"][f"{fleet.topic}:0"]) == (17, 10)

    # The former group is asked once more, so the successor's records stay used.
    fleet.produce(10)
    assert fleet.learn(27, "--group", f"{fleet.group}-new")["offsets"][f"{fleet.topic}:0"] == 40


@pytest.mark.slow
def test_a_backup_that_is_behind_on_one_topic_counts_nobody_on_another(fleet, other):
    fleet.produce(visits(range(10)))
    fleet.learn(10, *CAP)
    back_up(fleet)
    fleet.produce(visits(range(10, 20)))
    fleet.learn(20, *CAP)

    fleet.produce(visits(range(10, 20)), topic=other)
    for group in fleet.group, f"{fleet.group}-new":
        copy = shutil.copytree(fleet.folder / "backup", fleet.folder / group)
        restored = fleet.run(*CAP, "--group", group, topic=other, state=group)
        assert restored.exit_status() == 3 and "cap for each person" in restored.log
        assert json.loads((copy / "model.json").read_text())["records"] == 10
    fleet.learn(30, *CAP, topic=other)


@pytest.mark.slow
def test_nor_does_one_from_before_that_topic_until_its_offsets_are_deleted(fleet, other):
    fleet.produce(visits(range(10)))
    fleet.learn(10, *CAP)
    back_up(fleet)
    fleet.produce(visits(range(10, 20)), topic=other)
    fleet.learn(20, *CAP, topic=other)

    before = files_in(fleet.folder / "backup")
    restored = fleet.run(*CAP, state="backup")
    assert restored.exit_status() == 3 and f"the topic {other!r}" in restored.log
    assert files_in(fleet.folder / "backup") == before
    fleet.delete_group()
    fleet.learn(10, *CAP, state="backup")


def test_another_consumers_offsets_on_an_unknown_topic_are_no_rollback(fleet, other):
    request = rdkafka.ConsumerGroupTopicPartitions(
        fleet.group, [rdkafka.TopicPartition(other, 0, 5)]
    )
    fleet.admin.alter_consumer_group_offsets([request])[fleet.group].result()
    fleet.produce(visits(range(10)))
    assert fleet.learn(10, *CAP)["offsets"] == {f"{fleet.topic}:0": 10}


@pytest.mark.slow
def test_a_frozen_instance_stops_if_a_copy_has_used_another_topic(fleet, other):
    fleet.produce(visits(range(10)))
    fleet.learn(10, *CAP)
    back_up(fleet)
    frozen = fleet.run(*CAP, *SESSION)
    frozen.reach(10)
    frozen.process.send_signal(signal.SIGSTOP)
    fleet.produce(visits(range(10, 20)), topic=other)
    fleet.learn(20, *CAP, topic=other, state="backup")

    fleet.produce(visits(range(10, 20)))
    frozen.process.send_signal(signal.SIGCONT)
    assert frozen.exit_status() == 3
    assert json.loads((fleet.folder / "state" / "model.json").read_text())["records"] == 10
