"""Large batches through kills among their steps. At full size, the brokers fail too."""

import json
import os
import random
import signal
import sys
import time
from collections import Counter
from contextlib import closing

import pytest

from streamdp import Model, codec
from streamdp.schema.messages import Message
from tests.harness import accuracy
from tests.kafka.clusters import witnessed
from tests.kafka.clusters.cluster import Cluster, poll
from tests.kafka.clusters.witnessed import KILL_AFTER_CLAIM, KILL_AMONG_STEPS, Diary
from tests.kafka.pipeline import values
from tests.support import FULL_SIZE, sphere, wait_for
from tests.workers.fleet import Fleet, account, freeze, ready, thaw

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800 if FULL_SIZE else 300)]

PARTITIONS = 4
RECORDS, BATCH = (1_000_000, 10_000) if FULL_SIZE else (8000, 1000)
FROZEN_SECONDS = 9  # longer than a session
PATIENCE_SECONDS = 180


@pytest.fixture
def broker(request, java):
    if not FULL_SIZE:
        yield request.getfixturevalue("shared_broker")
        return
    with Cluster() as cluster:
        cluster.start()
        yield cluster


class Trial:
    """Each fault meets a share of the records, and is over once they are all accounted for."""

    def __init__(self, fleet, client, workers):
        self.fleet, self._client, self._has_workers = fleet, client, bool(workers)
        self.faults, self.served, self._sent = Counter(), [], 0
        fleet.program = [sys.executable, "-m", witnessed.__name__]
        fleet.configure(max_batch_size=BATCH)
        fleet.create(PARTITIONS)
        self._producer = fleet.producer(enable_idempotence=True, retry_backoff_max_ms=200)
        self.learner = self._start_learner()
        self._workers = [self._start_worker() for _ in range(workers)]

    def go_through(self, faults):
        self._values = values(RECORDS // len(faults))
        for fault in faults:
            for daemon in self.learner, *self._workers:
                ready(daemon)
            getattr(self, fault)()
            self.faults[fault] += 1
            self.learner.until(self._is_caught_up, PATIENCE_SECONDS)
            self.served.append(self.learner.model())
        assert self._producer.flush(60) == 0
        return account(self.learner, RECORDS)

    def kill_among_steps(self):
        self._have_killed(KILL_AMONG_STEPS)

    def kill_after_claim(self):
        self._have_killed(KILL_AFTER_CLAIM)

    def kill_anywhere(self):
        self._send_and_wait()
        self._replace(self._reader)

    def kill_learner(self):
        self._send_and_wait()
        self._replace(self.learner)

    def freeze_reader(self):
        self._send_and_wait()
        freeze(self._reader)
        time.sleep(FROZEN_SECONDS)
        thaw(self._reader)

    def kill_leader(self):
        cluster = self.fleet.broker
        self._crash([(cluster.leaders(self.fleet.topic) - {cluster.coordinator()}).pop()])

    def kill_coordinator(self):
        self._crash([self.fleet.broker.coordinator()])

    def kill_all_brokers(self):
        self._crash(self.fleet.broker.brokers.values())

    def freeze_coordinator(self):
        frozen = self.fleet.broker.coordinator()
        self._send_and_wait()
        os.kill(frozen.pid, signal.SIGSTOP)
        time.sleep(FROZEN_SECONDS)
        os.kill(frozen.pid, signal.SIGCONT)
        self.fleet.broker.start()

    @property
    def _reader(self):
        return (self._workers or [self.learner])[0]

    def _start_learner(self):
        flags = ["--model-topic", self.fleet.model_topic, "--flush-after", 0.3]
        if self._has_workers:
            return self.fleet.learner(*self._client, batch=None)
        return self.fleet.run(*self._client, *flags, batch=None)

    def _start_worker(self):
        return self.fleet.worker(*self._client)

    def _send(self):
        for serial, value in enumerate(self._values, self._sent):
            record = witnessed.numbered(value, serial)
            self._producer.produce(self.fleet.topic, record, partition=serial % PARTITIONS)
        self._sent += len(self._values)
        assert self._producer.flush(60) == 0

    def _send_and_wait(self):
        """Leaves the readers in the midst of their work."""
        self._send()
        time.sleep(random.uniform(0, 0.5))

    def _have_killed(self, request):
        reader = self._reader
        reader.until(lambda: not self._workers or reader.metric("worker_partitions"))
        reader.process.send_signal(request)
        self._send()
        assert reader.exit_status() == -signal.SIGKILL
        self._replace(reader)

    def _replace(self, daemon):
        daemon.kill()
        if daemon is self.learner:
            self.learner = self._start_learner()
        else:
            self._workers = [*self._workers[1:], self._start_worker()]

    def _crash(self, brokers):
        self._send_and_wait()
        for broker in brokers:
            broker.kill()
        poll(lambda: not any(map(self.fleet.broker.counts_on, brokers)))
        self.fleet.broker.start()

    def _is_caught_up(self):
        assert all(worker.process.poll() is None for worker in self._workers)
        model = self.learner.model()
        return model.get("records", 0) + model.get("lost", 0) >= self._sent or time.sleep(0.1)

    def check(self, model):
        """Returns how many records the model lacks."""
        fleet, diary = self.fleet, Diary(self.fleet.folder)
        wait_for(lambda: json.loads(fleet.published()[-1].value())["step"] >= model["step"])
        documents = [*self.served, *(json.loads(each.value()) for each in fleet.published())]
        exposed = diary.updates_behind(documents)
        for sent in fleet.read(fleet.updates_topic) if self._has_workers else ():
            exposed |= {witnessed.update_mark(codec.decode(sent.value(), Message).update)} - {None}
        twice = (diary.uses(exposed, RECORDS) > 1).sum()
        lost = (diary.uses(diary.updates_behind([model]), RECORDS) == 0).sum()
        print(f"{RECORDS:,} records in {len(exposed)} batches, through {dict(self.faults)}:")
        print(f"{twice} used twice, {lost} lost, {model['lost']} counted as lost")

        assert twice == 0
        assert lost == model["lost"] == self.learner.metric("lost_records_total")
        assert diary.deaths.count("among the steps") == self.faults["kill_among_steps"]
        assert sum(fleet.group_offsets().values()) == RECORDS
        assert {document["id"] for document in documents} == {model["id"]}
        assert accuracy(Model.from_json(json.dumps(model)), sphere(1000, seed=1)) > 0.9
        return lost


def full_size_faults(**counts):
    """In a random order. With the two that every size has, they must divide the records."""
    counts |= {"kill_leader": 1, "kill_coordinator": 1, "kill_all_brokers": 1}
    counts |= {"freeze_coordinator": 1, "freeze_reader": 2}
    names = list(Counter(counts).elements()) * FULL_SIZE
    return random.sample(names, len(names))


def test_run_uses_each_record_once(broker, client, tmp_path):
    faults = ["kill_among_steps"] * 2 + full_size_faults(kill_among_steps=7, kill_anywhere=5)
    with closing(Fleet(broker, tmp_path)) as fleet:
        trial = Trial(fleet, client, workers=0)
        assert trial.check(trial.go_through(faults)) == 0


def test_workers_use_each_record_once_or_count_it_as_lost(broker, client, tmp_path):
    more = full_size_faults(kill_among_steps=3, kill_anywhere=2, kill_learner=2, kill_after_claim=1)
    with closing(Fleet(broker, tmp_path)) as fleet:
        trial = Trial(fleet, client, workers=2)
        lost = trial.check(trial.go_through(["kill_among_steps", "kill_after_claim", *more]))
    assert trial.served[0]["lost"] == 0 < lost <= BATCH * (1 + len(more))
    assert f"{lost:,} in all" in "".join(log.read_text() for log in tmp_path.glob("run-*.log"))
