"""A pipeline with workers, and an independent reading of what they wrote."""

import json
import signal
from collections import defaultdict
from contextlib import contextmanager
from itertools import pairwise

import confluent_kafka as rdkafka

from streamdp.clock import SYSTEM_CLOCK
from streamdp.config import make_settings, read_toml
from streamdp.schema.spec import ModelSpec
from streamdp.sources.rejections import RejectionLog
from streamdp.workers import worker
from streamdp.workers.status import WorkerStatus
from tests.kafka.pipeline import Daemon, Pipeline
from tests.support import http, wait_for

SESSION = ("-X", "session.timeout.ms=6000")  # so that a killed worker is soon missed


class Fleet(Pipeline):
    def __init__(self, broker, folder):
        super().__init__(broker, folder)
        self.updates_topic, self.claims_topic = f"{self.topic}-updates", f"{self.group}.claims"

    def start(self, command, *more):
        arguments = [
            *("--config", self.folder / "streamdp.toml", "--kafka", self.broker.address),
            *("--topic", self.topic, "--group", self.group, *SESSION),
            *("--model-topic", self.model_topic, "--updates-topic", self.updates_topic),
            *self.client_flag(),
        ]
        log = self.folder / f"{command}-{len(self._daemons)}.log"
        self._daemons.append(
            Daemon([*arguments, *more], log, command=command, program=self.program)
        )
        return self._daemons[-1]

    def learner(self, *more, state="state", batch=10):
        """With `batch=None` the defaults hold, and workers take many steps on each batch."""
        size = ["--batch-size", batch] if batch else []
        return self.start("run", "--state", self.folder / state, *size, *more)

    def worker(self, *more, from_beginning=True, flush=True):
        oldest = ["--from-beginning"] if from_beginning else []
        return self.start("worker", *["--flush-after", 0.3] * flush, *oldest, *more)

    def read(self, topic):
        """Every message, read uncommitted."""
        settings = {"group.id": "reader", "enable.partition.eof": True, "fetch.wait.max.ms": 9}
        consumer = rdkafka.Consumer(
            self.client | settings | {"isolation.level": "read_uncommitted"}
        )
        consumer.assign([rdkafka.TopicPartition(topic, 0, rdkafka.OFFSET_BEGINNING)])
        messages = []
        while not (message := consumer.poll(30)).error():
            messages.append(message)
        consumer.close()
        return messages

    def sums(self):
        """The messages that hold records. A retry's copy has the same bytes, and is left out."""
        distinct = dict.fromkeys(message.value() for message in self.read(self.updates_topic))
        return [m for m in map(json.loads, distinct) if m["update"]["records"]]

    def spans(self):
        """For each partition, the sorted ranges of offsets behind the sums. They must be apart."""
        spans = defaultdict(list)
        for message in self.sums():
            for stream, span in message["spans"].items():
                spans[int(stream.rpartition(":")[2])].append(tuple(span))
        for ranges in spans.values():
            ranges.sort()
            assert all(end <= start for (_, end), (start, _) in pairwise(ranges)), ranges
        return spans


def settle(workers, partitions):
    """Wait until these workers have divided the partitions among themselves."""

    def divided():
        held = [
            worker.until(lambda w=worker: [w.metric("worker_partitions")])[0] for worker in workers
        ]
        return sum(held) == partitions and min(held) >= partitions // len(workers)

    wait_for(divided)


def account(learner, offsets):
    """The model, once it has used or counted as lost exactly so many offsets."""

    def accounted():
        model = learner.model()
        return model.get("records", 0) + model.get("lost", 0) >= offsets and model

    model = learner.until(accounted)
    assert model["records"] + model["lost"] == offsets
    return model


def ready(worker):
    worker.until(lambda: http(worker.port, "/readyz")[0] == 200)
    return worker


def freeze(daemon):
    daemon.process.send_signal(signal.SIGSTOP)


def thaw(daemon):
    daemon.process.send_signal(signal.SIGCONT)


@contextmanager
def working(fleet, **settings):
    """A worker on a thread of this process."""
    settings = make_settings(
        read_toml(fleet.folder / "streamdp.toml"),
        servers=fleet.broker.address,
        topics=[fleet.topic],
        group=fleet.group,
        model_topic=fleet.model_topic,
        updates_topic=fleet.updates_topic,
        from_beginning=True,
        kafka_client=fleet.kafka_client,
        **settings,
    )
    status = WorkerStatus(SYSTEM_CLOCK)
    background = worker.Worker(ModelSpec(settings), status, RejectionLog(), SYSTEM_CLOCK).background
    background.start()
    try:
        yield background
    finally:
        background.stop(timeout=5)
