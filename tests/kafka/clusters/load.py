"""A steady stream of records from an idempotent producer."""

import threading
from collections import Counter

from tests.kafka.pipeline import values

PAUSE_SECONDS = 0.25


class Load:
    """Four times a second, sends `burst` records to each partition."""

    def __init__(self, pipeline, partitions, burst):
        self.written = Counter()  # by partition, as acknowledged
        self._topic, self._partitions, self._values = pipeline.topic, partitions, values(burst)
        self._producer = pipeline.producer(enable_idempotence=True, retry_backoff_max_ms=200)
        self._failures, self._stopping = [], threading.Event()
        self._thread = threading.Thread(target=self._send)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._stopping.set()
        self._thread.join()

    def send_bursts(self, count):
        for partition in range(self._partitions):
            for value in self._values * count:
                self._producer.produce(
                    self._topic, value, partition=partition, on_delivery=self._delivered
                )

    def total(self):
        """Once it has stopped: how many records the topic holds."""
        assert self._producer.flush(60) == 0 and not self._failures
        return self.written.total()

    def _send(self):
        while not self._stopping.wait(PAUSE_SECONDS):
            self.send_bursts(1)
            self._producer.poll(0)

    def _delivered(self, error, message):
        if error:
            self._failures.append(error)
        else:
            self.written[message.partition()] += 1
