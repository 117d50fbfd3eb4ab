"""Workers that hold large batches, and take many steps on each."""

import logging
import threading
import time

import pytest

from streamdp.sensitive import batching
from streamdp.sensitive.design import HeldDesign
from streamdp.training import fitting
from streamdp.training.carry import among
from tests.support import wait_for
from tests.workers.fleet import account, ready, working

pytestmark = pytest.mark.slow

SESSION_SECONDS = 6


def test_a_live_topic_gives_a_model_soon_and_a_backlog_fills_one_batch(fleet):
    fleet.create(2)
    learner, worker = fleet.learner(batch=None), ready(fleet.worker(flush=False))
    for sent in 400, 800:
        fleet.produce(400)
        worker.until(lambda n=sent: worker.metric("waiting_records") == n)
    fleet.produce(400)
    first = learner.until(lambda: learner.model()["records"])
    assert 750 <= first <= 1200
    worker.stop()

    for partition in range(2):
        fleet.produce(15_000, partition)
    fleet.worker(flush=False)
    assert account(learner, 31_200)["lost"] == 0
    assert [message["update"]["records"] for message in fleet.sums()] == [first, 31_200 - first]


def test_the_rest_of_a_backlog_is_used_after_the_hour(fleet, monkeypatch):
    fleet.configure(max_batch_size=2000)
    fleet.create()
    fleet.produce(2900)
    learner = fleet.learner(batch=None)
    with working(fleet):
        account(learner, 2000)
        monkeypatch.setattr(batching, "LONGEST_WAIT_SECONDS", 1)
        assert account(learner, 2900)["lost"] == 0


def test_a_worker_keeps_its_share_through_long_steps_and_gives_it_up_among_them(
    fleet, monkeypatch, caplog
):
    gradient, stepping, hurry = HeldDesign.gradient, threading.Event(), threading.Event()

    def slow_gradient(*arguments, **more):
        stepping.set()
        hurry.wait(0.1)
        return gradient(*arguments, **more)

    def noted_among(workers, parts):
        counts.append(workers)
        return among(workers, parts)

    counts = []
    monkeypatch.setattr(HeldDesign, "gradient", slow_gradient)
    monkeypatch.setattr(fitting, "among", noted_among)
    caplog.set_level(logging.INFO)
    fleet.create(2)
    for partition in range(2):
        fleet.produce(2000, partition)
    fleet.configure(steps=1000)
    learner = fleet.learner(batch=None)
    learner.reach(0)
    fleet.configure()  # workers follow the learner's steps
    with working(fleet, properties={"session.timeout.ms": f"{SESSION_SECONDS}000"}):
        wait_for(stepping.is_set)
        time.sleep(SESSION_SECONDS + 1)
        (group,) = fleet.admin.describe_consumer_groups([fleet.group]).values()
        assert len(group.result().members) == caplog.text.count("holding") == 1

        joiner = fleet.worker()
        joiner.until(lambda: joiner.metric("worker_partitions") == 1)
        hurry.set()
        assert account(learner, 4000)["lost"] == 0
    assert fleet.spans() == {0: [(0, 2000)], 1: [(0, 2000)]}
    assert len(fleet.sums()) == 2
    assert (counts[0], counts[-1]) == (1, 2)
