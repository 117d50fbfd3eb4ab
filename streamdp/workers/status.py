"""What a worker tells its operator. No record's content affects any of it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from streamdp.clock import Clock
from streamdp.kafka.background import OutageWatch
from streamdp.kafka.feed import Feed
from streamdp.sources.base import Health

log = logging.getLogger(__name__)

# A change of leader or a slow model is over sooner than this, and is not worth a warning.
_PATIENCE_SECONDS = 2.0


class WorkerStatus:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.health = Health()
        self.alive_at = self.clock.monotonic()
        self.records = self.sums = self.assignments = self.partitions = 0
        self.waiting_records = 0  # read, and not yet sent
        self.waited_seconds = 0.0
        self.paused = False  # it has waited for the learner for long
        self._waiting_since: float | None = None
        self._outages = OutageWatch(self.health, _PATIENCE_SECONDS, "working again")
        self._skipped_before = 0

    def begin_assignment(self, streams: list[str]) -> None:
        self.note_trouble(None)
        self.assignments += 1
        self.partitions = len(streams)
        log.info("holding %s", ", ".join(streams) or "no partitions: the others hold them all")

    def end_assignment(self) -> None:
        self.partitions, self.waiting_records, self.health.lag = 0, 0, {}
        self._skipped_before = self.health.skipped

    def note_sum(self, records: int) -> None:
        self.records += records
        self.waiting_records = max(0, self.waiting_records - records)
        self.sums += 1

    def note_feed(self, feed: Feed) -> None:
        self.health.lag = feed.lag()
        self.health.skipped = self._skipped_before + feed.reader.skipped
        self.note_trouble(feed.background.outage)

    def note_trouble(self, reason: str | None) -> None:
        self.alive_at = self.clock.monotonic()
        self._outages.note(reason, self.alive_at)

    def note_alive(self) -> None:
        before, self.alive_at = self.alive_at, self.clock.monotonic()
        if self._waiting_since is None:
            return
        self.waited_seconds += self.alive_at - max(before, self._waiting_since)
        if not self.paused and self.alive_at - self._waiting_since > _PATIENCE_SECONDS:
            self.paused = True
            log.warning("waiting for `streamdp run --updates-topic` to publish a newer model")

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._waiting_since = self.clock.monotonic()
        try:
            yield
        finally:
            self._waiting_since, self.paused = None, False
