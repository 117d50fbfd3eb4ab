"""What a worker tells its operator. No record's content affects any of it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from streamdp.clock import Clock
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
        self.waited_seconds = 0.0
        self.paused = False  # it has waited for the learner for long
        self._waiting_since: float | None = None
        self._troubled_at: float | None = None
        self._skipped_before = 0

    def begin_assignment(self, streams: list[str]) -> None:
        self.note_trouble(None)
        self.assignments += 1
        self.partitions = len(streams)
        log.info("holding %s", ", ".join(streams) or "no partitions: the others hold them all")

    def end_assignment(self) -> None:
        self.partitions, self.health.lag = 0, {}
        self._skipped_before = self.health.skipped

    def note_sum(self, records: int) -> None:
        self.records += records
        self.sums += 1

    def note_feed(self, feed: Feed) -> None:
        self.health.lag = feed.lag()
        self.health.skipped = self._skipped_before + feed.reader.skipped
        self.note_trouble(feed.background.outage)

    def note_trouble(self, reason: str | None) -> None:
        now = self.alive_at = self.clock.monotonic()
        self._troubled_at = (self._troubled_at or now) if reason else None
        if self._troubled_at is not None and now - self._troubled_at < _PATIENCE_SECONDS:
            return
        if self.health.up and reason:
            log.warning("paused: %s", reason)
        elif not self.health.up and not reason:
            log.info("working again")
        self.health.up, self.health.reason = reason is None, reason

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
