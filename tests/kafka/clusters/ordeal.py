"""One sequence of broker failures, which `run` and workers on each client go through together."""

from contextlib import ExitStack, closing

from tests.kafka.clusters.cluster import poll
from tests.kafka.clusters.load import Load
from tests.kafka.pipeline import DAEMON_CLIENTS, choose
from tests.workers.fleet import Fleet, settle

PARTITIONS = 5
BURST = 2  # so that records come in tens, and the last batch of `run` is full
WORKERS_BATCH = 20  # each is a trip to the learner, and they must be able to catch up
# Fleet's own session is so short that a coordinator's death alone would end it.
LONG_SESSION = ("-X", "session.timeout.ms=20000")


class Subject:
    """One consumer group under test. If it stalls, the others go on and its own tests fail."""

    def __init__(self, fleet, daemons):
        self.fleet, self.daemons = fleet, daemons
        self.publisher = daemons[0]
        self.model_ids, self.stalled = set(), None

    def keep_up(self, offsets, moment):
        def passed():
            assert all(daemon.process.poll() is None for daemon in self.daemons)
            committed = self.fleet.broker.committed(self.fleet.group)
            return all(committed.get(p, 0) > offsets[p] for p in range(PARTITIONS))

        if self.stalled is None:
            try:
                poll(passed)
                self.model_ids.add(self.publisher.until(self.publisher.model)["id"])
            except AssertionError:
                self.stalled = moment

    def require_unbroken(self):
        logs = "\n\n".join(daemon.log for daemon in self.daemons)
        assert self.stalled is None, f"it did not go on {self.stalled}:\n{logs}"


class Ordeal(ExitStack):
    def __init__(self, cluster, new_folder):
        super().__init__()
        self._cluster, self._new_folder = cluster, new_folder
        self._source = Fleet(cluster, new_folder())
        self.runs, self.fleets = {}, {}  # by client

    def go_through(self):
        cluster = self._cluster
        self._source.create(PARTITIONS)
        self._start_subjects()
        with Load(self._source, PARTITIONS, BURST) as self._load:
            self._keep_up("at the start")
            leader = (cluster.leaders(self._source.topic) - {cluster.coordinator()}).pop()
            self._crash(leader, "a leader")
            self._crash(cluster.coordinator(), "the coordinator")

            self.before_restarts = self._load.written.copy()
            for broker in cluster.brokers.values():
                self._load.send_bursts(100)  # so that the stop meets workers in mid-claim
                broker.stop()
                cluster.start()
                self._keep_up(f"after the clean restart of broker {broker.node}")
        self.total, self.written = self._load.total(), dict(self._load.written)

    def _start_subjects(self):
        for name in DAEMON_CLIENTS:
            fleet = self._fleet()
            daemon = fleet.run(*choose(name), "--model-topic", fleet.model_topic)
            self.runs[name] = Subject(fleet, [daemon])
            fleet, flags = self._fleet(), (*choose(name), *LONG_SESSION)
            learner = fleet.learner(*flags, batch=WORKERS_BATCH)
            daemons = [learner, fleet.worker(*flags), fleet.worker(*flags)]
            self.fleets[name] = Subject(fleet, daemons)
        for subject in self.fleets.values():
            try:
                settle(subject.daemons[1:], PARTITIONS)
            except AssertionError:
                subject.stalled = "to divide the partitions"

    def _fleet(self):
        fleet = self.enter_context(closing(Fleet(self._cluster, self._new_folder())))
        fleet.topic = self._source.topic
        return fleet

    def _crash(self, broker, role):
        broker.kill()
        poll(lambda: not self._cluster.counts_on(broker))
        self._keep_up(f"while {role} was dead")
        self._cluster.start()
        self._keep_up(f"when {role} came back")

    def _keep_up(self, moment):
        """Wait until every group has passed, in each partition, what has been written by now."""
        offsets = self._load.written.copy()
        for subject in (*self.runs.values(), *self.fleets.values()):
            subject.keep_up(offsets, moment)
