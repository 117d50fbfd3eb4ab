"""Rides out outages: work that waits on the network retries on a thread, so no loop blocks."""

import logging
import threading
from collections.abc import Callable

from streamdp.sources.base import Health

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.25


class Outage(Exception):
    """A failure that may be transient. Its text is published, so it holds nothing from a record."""


class Background:
    """A thread that repeats `step` until stopped or failed, then runs `finish`. Outages retry."""

    def __init__(self, name: str, step: Callable[[], None], finish: Callable[[], None]) -> None:
        self.outage: str | None = None
        self.failure: Exception | None = None
        self.stopping = threading.Event()
        self._step, self._finish = step, finish
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def raise_failure(self) -> None:
        if self.failure is not None:
            raise self.failure

    def stop(self, timeout: float) -> None:
        """Stop the thread and wait up to `timeout`. If still busy, it ends with the process."""
        self.stopping.set()
        if self._thread.is_alive():
            self._thread.join(timeout)

    def _run(self) -> None:
        try:
            while not self.stopping.is_set():
                try:
                    self._step()
                    self.outage = None
                except Outage as outage:
                    self.outage = str(outage)
                    self.stopping.wait(RETRY_SECONDS)
        except Exception as failure:
            self.failure = failure
        finally:
            self._finish()


class OutageWatch:
    """Shows an outage in `health` and the log after `grace` seconds. Its end logs `resumed`."""

    def __init__(self, health: Health, grace: float, resumed: str) -> None:
        self._health, self._grace, self._resumed = health, grace, resumed
        self._down_since: float | None = None

    def note(self, reason: str | None, now: float) -> None:
        self._down_since = (self._down_since or now) if reason else None
        if self._down_since is not None and now - self._down_since < self._grace:
            return
        if reason and self._health.reason is None:
            log.warning("paused: %s", reason)
        elif not self._health.up and not reason:
            log.info("%s", self._resumed)
        self._health.up, self._health.reason = reason is None, reason
