"""Three brokers that die and restart. A class shares one such event, as each takes long."""

import json
from contextlib import ExitStack, closing

import pytest
from confluent_kafka.admin import AdminClient

from tests.kafka.clusters.cluster import Cluster, poll
from tests.kafka.clusters.load import Load
from tests.kafka.clusters.ordeal import LONG_SESSION, Ordeal
from tests.kafka.pipeline import DAEMON_CLIENTS, choose
from tests.support import wait_for
from tests.workers.fleet import Fleet, account

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def cluster(java):
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="class")
def ordeal(cluster, tmp_path_factory):
    cluster.start()
    with Ordeal(cluster, lambda: tmp_path_factory.mktemp("ordeal")) as ordeal:
        ordeal.go_through()
        yield ordeal


@pytest.fixture(scope="class")
def stranded(cluster, tmp_path_factory):
    """For each client, a fleet, its learner and its load. The worker's one named broker is down."""
    cluster.start()
    with ExitStack() as stack:
        fleets, learners = {}, {}
        for name in DAEMON_CLIENTS:
            fleet = Fleet(cluster, tmp_path_factory.mktemp("stranded"))
            fleets[name] = stack.enter_context(closing(fleet))
            fleet.create(3)
            fleet.produce(10)
            learners[name] = fleet.learner(*choose(name), *LONG_SESSION)
        # The worker must then find a new coordinator, as well as new leaders.
        bootstrap = poll(cluster.coordinator)
        for name, fleet in fleets.items():
            fleet.worker(*choose(name), *LONG_SESSION, "--kafka", bootstrap.address)
        for learner in learners.values():
            account(learner, 10)
        bootstrap.stop()
        poll(lambda: not cluster.counts_on(bootstrap))
        # The test's own clients must not wait for that broker.
        others = ",".join(b.address for b in cluster.brokers.values() if b is not bootstrap)
        for fleet in fleets.values():
            fleet.client["bootstrap.servers"] = others
            fleet.admin = AdminClient(fleet.client)
        yield {
            name: (fleet, learners[name], stack.enter_context(Load(fleet, 3, 2)))
            for name, fleet in fleets.items()
        }


def used_from(spans, offset):
    return sum(max(0, end - max(start, offset)) for start, end in spans)


@pytest.mark.parametrize("name", DAEMON_CLIENTS)
class TestCrashesAndThenARollingRestart:
    def test_run_uses_every_record_once(self, ordeal, name):
        run = ordeal.runs[name]
        run.require_unbroken()
        model = run.publisher.reach(ordeal.total)
        assert run.fleet.group_offsets() == ordeal.written
        assert run.model_ids == {model["id"]}

        def published():
            return [json.loads(message.value()) for message in run.fleet.published()]

        wait_for(lambda: published()[-1]["records"] == ordeal.total)
        assert {document["id"] for document in published()} == {model["id"]}

    def test_workers_use_each_record_once_or_count_it_as_lost(self, ordeal, name):
        workers = ordeal.fleets[name]
        workers.require_unbroken()
        model = account(workers.publisher, ordeal.total)
        spans = workers.fleet.spans()
        assert sum(used_from(ranges, 0) for ranges in spans.values()) == model["records"]
        assert workers.fleet.group_offsets() == ordeal.written
        assert workers.model_ids == {model["id"]}

    def test_workers_lose_nothing_in_the_clean_restarts(self, ordeal, name):
        workers = ordeal.fleets[name]
        workers.require_unbroken()
        account(workers.publisher, ordeal.total)
        spans, starts = workers.fleet.spans(), ordeal.before_restarts
        used = {p: used_from(spans[p], starts[p]) for p in ordeal.written}
        assert used == {p: end - starts[p] for p, end in ordeal.written.items()}


@pytest.mark.parametrize("name", DAEMON_CLIENTS)
class TestTheOnlyBootstrapBrokerIsDown:
    def test_a_worker_goes_on(self, stranded, name):
        fleet, learner, load = stranded[name]
        # Some seconds' worth, since for a moment it can live on what it knew of the brokers.
        learner.until(lambda: learner.model()["records"] >= 200)
        load.stop()
        fleet.grow(4)  # of which only another broker can tell it
        fleet.produce(10, 3, enable_idempotence=True)
        assert account(learner, 10 + load.total() + 10)["lost"] == 0
