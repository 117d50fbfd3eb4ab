"""One test's topic, group and streamdp processes. The other end is librdkafka."""

import json
import os
import re
import subprocess
import uuid

import confluent_kafka as rdkafka
from confluent_kafka import admin

from streamdp.kafka.source import KafkaSource
from streamdp.settings import KafkaSettings, Settings
from tests.support import FULL_SIZE, STREAMDP, free_port, http, served_model, sphere, wait_for

CLIENTS = ("kafka-python", "confluent")
# For the tests that do not run on each.
USUAL_CLIENT = os.environ.get("STREAMDP_TEST_CLIENT", CLIENTS[0])
# For the slow tests of a whole daemon. The contract's tests always run on both.
DAEMON_CLIENTS = CLIENTS if FULL_SIZE else (USUAL_CLIENT,)

CONFIG = """
[privacy]
epsilon = 1.0

[input]
label = "y"

[features]
x0 = "raw"
x1 = "raw"
x2 = "raw"
"""


def choose(client):
    return "--kafka-client", client


def values(count):
    return [json.dumps(record).encode() for record in sphere(count)]


class Daemon:
    def __init__(self, arguments, log, env=None, command="run", program=STREAMDP):
        self.port, self._log = free_port(), log
        words = [*program, command, *map(str, arguments), "--listen", str(self.port)]
        env = env or {}
        if CLIENTS[0] != USUAL_CLIENT:
            env = {"STREAMDP_KAFKA_CLIENT": USUAL_CLIENT} | env
        with log.open("wb") as errors:
            self.process = subprocess.Popen(
                words, stdout=subprocess.DEVNULL, stderr=errors, env=os.environ | env
            )

    @property
    def log(self):
        text = self._log.read_text()
        assert "a bug in streamdp" not in text and "Traceback" not in text, text
        return text

    def until(self, condition, seconds=60):
        def met():
            assert self.process.poll() is None, self.log
            return condition()

        return wait_for(met, seconds)

    def model(self):
        return served_model(self.port)

    def status(self):
        return json.loads(http(self.port, "/v1/status")[1])

    def metric(self, name):
        lines = http(self.port, "/metrics")[1].decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"streamdp_{name}"))

    def reach(self, records, seconds=60):
        """The model, once it has used exactly so many records."""
        self.until(lambda: self.model().get("records", -1) >= records, seconds)
        model = self.model()
        assert model["records"] == records
        return model

    def exit_status(self):
        return self.process.wait(60)

    def stop(self):
        self.process.terminate()
        assert self.exit_status() == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()


class Pipeline:
    def __init__(self, broker, folder):
        self.broker, self.folder = broker, folder
        self.topic = self.group = f"t{uuid.uuid4().hex[:8]}"
        self.model_topic = f"{self.topic}-models"
        self.client = {"bootstrap.servers": broker.address, "log_level": 0}
        self.client["reconnect.backoff.max.ms"] = 200
        self.admin = admin.AdminClient(self.client)
        self.kafka_client, self.program = USUAL_CLIENT, STREAMDP
        self._daemons, self._sources = [], []
        (folder / "streamdp.toml").write_text(CONFIG)

    def close(self):
        for daemon in self._daemons:
            daemon.kill()
        for source in self._sources:
            source.close()

    def configure(self, **learning):
        """For the processes that start from now on."""
        lines = "".join(f"{key} = {value}\n" for key, value in learning.items())
        (self.folder / "streamdp.toml").write_text(f"{CONFIG}[learning]\n{lines}")

    def create(self, partitions=1, topic=None, **config):
        topic = topic or self.topic
        settings = {key.replace("_", "."): value for key, value in config.items()}
        self.admin.create_topics([admin.NewTopic(topic, partitions, config=settings)])[
            topic
        ].result()
        wait_for(lambda: len(self._partitions(topic)) == partitions)

    def delete(self):
        self.admin.delete_topics([self.topic])[self.topic].result()
        wait_for(lambda: not self._partitions(self.topic))

    def grow(self, partitions):
        request = admin.NewPartitions(self.topic, partitions)
        self.admin.create_partitions([request])[self.topic].result()
        wait_for(lambda: len(self._partitions(self.topic)) == partitions)

    def delete_records_below(self, offset):
        for done in self.admin.delete_records([self._at(0, offset)]).values():
            done.result()

    def producer(self, **config):
        settings = {key.replace("_", "."): value for key, value in config.items()}
        return rdkafka.Producer(self.client | {"enable.idempotence": False} | settings)

    def produce(self, records, partition=0, topic=None, **config):
        """`records` is a list of values, or of (key, value), or how many to make up."""
        producer, failures = self.producer(**config), []
        producer.list_topics(topic or self.topic)  # else it looks for the topic once a second
        for value in values(records) if isinstance(records, int) else records:
            key, value = value if isinstance(value, tuple) else (None, value)
            producer.produce(
                topic or self.topic,
                value,
                key,
                partition=partition,
                on_delivery=lambda error, _: failures.append(error),
            )
        assert producer.flush(30) == 0 and not any(failures)

    def log_end(self):
        (listed,) = self.admin.list_offsets({self._at(0, 0): admin.OffsetSpec.latest()}).values()
        return listed.result().offset

    def group_offsets(self):
        request = rdkafka.ConsumerGroupTopicPartitions(self.group)
        listed = self.admin.list_consumer_group_offsets([request])[self.group].result()
        return {part.partition: part.offset for part in listed.topic_partitions}

    def set_group_offset(self, offset):
        request = rdkafka.ConsumerGroupTopicPartitions(self.group, [self._at(0, offset)])
        self.admin.alter_consumer_group_offsets([request])[self.group].result()
        assert self.group_offsets()[0] == offset

    def delete_group(self):
        self.admin.delete_consumer_groups([self.group])[self.group].result()

    def published(self):
        """Every message in the model topic."""
        if not self._partitions(self.model_topic):
            return []
        consumer = rdkafka.Consumer(
            self.client
            | {"group.id": "reader", "enable.partition.eof": True, "fetch.wait.max.ms": 9}
        )
        consumer.assign([rdkafka.TopicPartition(self.model_topic, 0, 0)])
        messages = []
        while not (message := consumer.poll(30)).error():
            messages.append(message)
        consumer.close()
        return messages

    def client_flag(self):
        """None for the usual one, since release 1.0.0 has no such flag."""
        return [] if self.kafka_client == USUAL_CLIENT else choose(self.kafka_client)

    def arguments(self, state="state", batch=10, servers=None, from_beginning=True, topic=None):
        return [
            *("--config", self.folder / "streamdp.toml", "--state", self.folder / state),
            *("--kafka", servers or self.broker.address),
            *("--topic", topic or self.topic, "--group", self.group),
            *self.client_flag(),
            *(["--batch-size", batch] if batch else []),
            *("--publish-interval", 0.05),
            *(["--from-beginning"] if from_beginning else []),
        ]

    def run(self, *more, env=None, **options):
        log = self.folder / f"daemon-{len(self._daemons)}.log"
        arguments = [*self.arguments(**options), *more]
        self._daemons.append(Daemon(arguments, log, env, program=self.program))
        return self._daemons[-1]

    def learn(self, records, *more, **options):
        """Run until the model has used so many records, stop, and see that no more were used."""
        daemon = self.run(*more, **options)
        model = daemon.reach(records)
        daemon.stop()
        assert re.search(f" {records:,} records (read|used)", daemon.log)  # as releases word it
        return model

    def settings(self, **changes):
        usual = {"servers": self.broker.address, "topics": (self.topic,), "group": self.group}
        usual |= {"from_beginning": True, "kafka_client": self.kafka_client}
        return Settings(kafka=KafkaSettings(**usual | changes))

    def source(self, **changes):
        self._sources.append(KafkaSource(self.settings(**changes)))
        return self._sources[-1]

    def _at(self, partition, offset):
        return rdkafka.TopicPartition(self.topic, partition, offset)

    def _partitions(self, topic):
        found = self.admin.list_topics(timeout=30).topics.get(topic)
        return [part for part in found.partitions.values() if part.leader >= 0] if found else []
