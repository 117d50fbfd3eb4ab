"""Real workers and a real learner, as an operator runs them."""

import json

import confluent_kafka as rdkafka
import numpy as np
import pytest

from streamdp import Model
from tests.kafka.pipeline import values
from tests.support import http, running, sphere, wait_for
from tests.synthetic import auc, auc_of, purchases
from tests.workers.fleet import account, ready, settle


@pytest.mark.slow
def test_moves_to_workers_and_back_replay_nothing_though_offsets_are_reset(fleet):
    fleet.create()
    fleet.produce(20)
    fleet.learn(20, "--model-topic", fleet.model_topic)
    fleet.produce(10)
    fleet.learn(30)  # the model topic does not hear of these
    fleet.set_group_offset(0)

    fleet.produce(30)
    worker = fleet.worker()  # it must not trust the old model that it finds
    worker.until(lambda: worker.metric("worker_paused"))
    learner = fleet.learner()
    assert account(learner, 60)["lost"] == 0

    # Without its learner, the worker gets only one message ahead.
    learner.stop()
    fleet.produce(100)
    worker.until(lambda: worker.metric("worker_paused"))
    assert fleet.spans() == {0: [(start, start + 10) for start in range(30, 70, 10)]}
    worker.stop()

    fleet.set_group_offset(0)
    renamed = fleet.run("--group", "another")
    assert renamed.exit_status() == 3 and f"Keep --group {fleet.group}" in renamed.log
    model = fleet.learn(150)  # all but the sum that the learner never read
    assert model["offsets"][f"{fleet.topic}:0"] == 160


@pytest.mark.slow
def test_lost_state_and_reset_offsets_together_replay_nothing(fleet):
    fleet.create()
    fleet.produce(30)
    learner, worker = fleet.learner(), fleet.worker()
    first = account(learner, 30)
    learner.stop()

    learner = fleet.learner(state="second")  # the worker follows it to a new model
    learner.until(lambda: learner.model().get("step"))
    fleet.produce(10)
    assert account(learner, 10)["id"] != first["id"]
    worker.stop()
    learner.stop()

    fleet.set_group_offset(0)
    fleet.produce(20)
    learner, worker = fleet.learner(state="third"), fleet.worker()
    assert account(learner, 20)["offsets"][f"{fleet.topic}:0"] == 60
    assert fleet.spans() == {0: [(start, start + 10) for start in range(0, 60, 10)]}


@pytest.mark.slow
def test_a_recreated_topic_stops_both_until_it_is_accepted(fleet):
    fleet.create()
    fleet.produce(30)
    learner, worker = fleet.learner(), fleet.worker()
    account(learner, 30)
    learner.stop()
    fleet.delete()
    fleet.create()
    fleet.produce(20)
    stopped = [worker, fleet.worker(), fleet.learner()]
    for process in stopped:
        assert process.exit_status() == 3 and "deleted and made again" in process.log

    accept = stopped[-1].log.split()[-2:]
    learner, _ = fleet.learner(*accept), fleet.worker(*accept)
    assert account(learner, 50)["lost"] == 0


@pytest.mark.slow
def test_holes_are_not_losses_and_added_partitions_are_read_from_their_start(fleet):
    fleet.create()
    fleet.produce(7)  # too old: the worker starts at the newest record
    learner, worker = fleet.learner(), ready(fleet.worker(from_beginning=False))
    producer = fleet.producer(transactional_id=fleet.topic, enable_idempotence=True)
    producer.init_transactions(30)
    for end in [producer.commit_transaction, producer.abort_transaction] * 2:
        producer.begin_transaction()
        for value in values(10):
            producer.produce(fleet.topic, value)
        producer.flush(30)
        end(30)
    fleet.grow(2)
    fleet.produce(10, partition=1)
    assert account(learner, 30)["lost"] == 0
    assert worker.metric("worker_partitions") == 2


@pytest.mark.slow
def test_a_worker_goes_on_when_its_sums_were_deleted_unread(fleet):
    fleet.create()
    learner, worker = fleet.learner(), ready(fleet.worker())
    learner.until(lambda: f"{fleet.topic}:0" in learner.model()["offsets"])
    learner.stop()
    fleet.produce(60)
    worker.until(lambda: worker.metric("worker_sums") == 1)
    everything = rdkafka.TopicPartition(fleet.updates_topic, 0, rdkafka.OFFSET_END)
    for done in fleet.admin.delete_records([everything]).values():
        done.result()
    assert account(fleet.learner(), 60)["lost"] == 10


def test_a_worker_with_other_settings_refuses_to_start(fleet):
    fleet.create()
    fleet.produce(10)
    fleet.learner()
    worker = fleet.worker("--epsilon", 2)
    assert worker.exit_status() == 3 and "other privacy, input or feature settings" in worker.log
    assert not fleet.read(fleet.updates_topic) and not fleet.group_offsets()


@pytest.mark.slow
def test_a_worker_refuses_a_scorers_offsets(fleet):
    fleet.create()
    fleet.produce(10)
    fleet.learner().reach(0)
    flags = ["--kafka", fleet.broker.address, "--model-topic", f"{fleet.topic}-none"]
    flags += ["--topic", fleet.topic, "--output-topic", f"{fleet.topic}-scores"]
    with running("serve", *flags, "--group", fleet.group):
        wait_for(fleet.group_offsets)
    worker = fleet.worker()
    assert worker.exit_status() == 3 and "a --group each" in worker.log


@pytest.mark.slow
def test_discovery_and_quality_work_across_workers(fleet):
    (fleet.folder / "streamdp.toml").write_text('[privacy]\nepsilon = 2\n[input]\nlabel = "y"\n')
    fleet.create(3)
    learner, workers = fleet.learner(batch=None), [fleet.worker() for _ in range(3)]
    settle(workers, 3)
    records = [record | {"x0": 5000 + 1000 * record["x0"]} for record in sphere(30_000)]
    records[0]["rare_name"] = "rare_value"
    for partition in range(3):
        fleet.produce([json.dumps(r).encode() for r in records[partition::3]], partition)
    document = account(learner, 30_000)

    model = Model.load(fleet.folder / "state" / "model.json")
    right = [model.predict_one(record) == str(record["y"]) for record in records[-1000:]]
    assert np.mean(right) > 0.9
    assert document["lost"] == 0 and learner.metric("accuracy_ratio") > 0.8
    assert [worker.metric("worker_records") for worker in workers] == [10_000] * 3
    published = [message.value() for message in fleet.read(fleet.updates_topic)]
    published += [http(worker.port, "/metrics")[1] for worker in workers]
    assert not any(b"rare_" in text for text in published)


@pytest.mark.slow
def test_workers_take_up_a_new_field_and_a_new_unit(fleet):
    (fleet.folder / "streamdp.toml").write_text('[privacy]\nepsilon = 3\n[input]\nlabel = "y"\n')
    fleet.create(2)
    learner, workers = fleet.learner(batch=None), [fleet.worker() for _ in range(2)]
    settle(workers, 2)
    changed = {"unit": 100, "device": "number"}
    for seed, (shape, count, total) in enumerate(
        [({}, 30_000, 30_000), (changed, 100_000, 130_000)]
    ):
        records = purchases(count, seed, **shape)[0]
        for partition in range(2):
            fleet.produce([json.dumps(r).encode() for r in records[partition::2]], partition)
        assert account(learner, total)["lost"] == 0

    test, logits = purchases(5000, seed=9, **changed)
    assert (
        auc_of(Model.load(fleet.folder / "state" / "model.json"), test) > auc(logits, test) - 0.025
    )
    assert "field 'amount': rescaled" in learner.log and "rejected" not in learner.log


@pytest.mark.slow
def test_seeded_workers_draw_different_noise(fleet):
    fleet.create(2)
    learner, workers = fleet.learner("--seed", 1), [fleet.worker("--seed", 1) for _ in range(2)]
    settle(workers, 2)
    for partition in range(2):
        fleet.produce([b"rejected, so that its sum is all noise"] * 10, partition)
    account(learner, 20)
    one, other = (message["update"]["gradient"]["values"] for message in fleet.sums())
    assert one != other


@pytest.mark.slow
def test_sums_and_models_of_several_megabytes(fleet):
    features = "".join(f'x{i} = "raw"\n' for i in range(1500))
    with (fleet.folder / "streamdp.toml").open("a") as config:
        config.write(features.split("\n", 3)[3])
    classes = ("--classes", ",".join(map(str, range(100))))
    fleet.create()
    fleet.produce(30)
    learner, _ = fleet.learner(*classes), fleet.worker(*classes)
    account(learner, 30)
    assert max(len(message.value()) for message in fleet.read(fleet.updates_topic)) > 2 << 20
