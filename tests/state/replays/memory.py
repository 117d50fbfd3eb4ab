"""Kafka in memory. It keeps logs, commits and claims, and leaves every decision to streamdp."""

import uuid
from collections import defaultdict

from msgspec.structs import replace

from streamdp.formats.jsonl import JsonDecoder
from streamdp.kafka.client.base import Partition, UsedOffset
from streamdp.kafka.offsets.resume import reader_settings, resume
from streamdp.sources.base import Chunk, Health


class MemoryBrokers:
    def __init__(self, logs):
        self.logs = defaultdict(list, logs)
        self.committed = defaultdict(dict)
        self.claimed = defaultdict(list)

    def partitions(self, topics):
        found = [Partition(t, 0, uuid.uuid5(uuid.NAMESPACE_URL, t).hex) for t in topics]
        return {partition.stream: partition for partition in found}

    def commit(self, group, offsets, token):
        self.committed[group] |= {s: UsedOffset(s, offset, token) for s, offset in offsets.items()}

    def read(self, partition, offset, count):
        values = self.logs[partition.topic][offset : offset + count]
        return Chunk(partition.stream, values, range(offset, offset + len(values)), partition.topic)

    def commits(self, group):
        return list(self.committed[group].values())

    def claims(self, group):
        return list(self.claimed[group])

    def topic_id(self, topic):
        (partition,) = self.partitions([topic]).values()
        return partition.topic_id

    def is_hidden(self, topic):
        return False

    def log_offsets(self, partitions, end):
        return {p.stream: 0 if end == "oldest" else len(self.logs[p.topic]) for p in partitions}

    def epochs_below(self, offsets):
        return {}


class MemorySource:
    """Gives up to `count` records of each partition, and ends."""

    def __init__(self, brokers, settings, count):
        self.health, self.ended = Health(), False
        self._brokers, self._settings, self._count = brokers, settings, count
        self._reader = reader_settings(settings.kafka)
        self._partitions = brokers.partitions(self._reader.topics)

    def start(self, confirmed, unconfirmed):
        self._plan = resume(self._brokers, self._settings, self._partitions, confirmed, unconfirmed)
        self._entry = self._plan.entry
        return self._plan.start

    def decoder(self):
        return JsonDecoder()

    def poll(self, timeout):
        self.ended, offsets = True, self._plan.start.offsets
        return [self._brokers.read(p, offsets[s], self._count) for s, p in self._partitions.items()]

    def note_used(self, stream, offset):
        pass

    def annotate(self, ledger):
        return replace(ledger, kafka=self._entry)

    def confirm(self, ledger):
        offsets = {stream: ledger.offsets[stream] for stream in self._partitions}
        self._brokers.commit(self._reader.group, offsets, ledger.token)
        self._entry = replace(self._entry, earlier=())
        return True

    def close(self):
        pass
