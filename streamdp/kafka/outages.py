"""Tells the operator of the outages that last."""

import logging

from streamdp.sources.base import Health

log = logging.getLogger(__name__)


class OutageWatch:
    """Trouble shows in `health` and the log after `patience` seconds. `resumed` tells its end."""

    def __init__(self, health: Health, patience: float, resumed: str) -> None:
        self._health, self._patience, self._resumed = health, patience, resumed
        self._troubled_at: float | None = None

    def note(self, reason: str | None, now: float) -> None:
        self._troubled_at = (self._troubled_at or now) if reason else None
        if self._troubled_at is not None and now - self._troubled_at < self._patience:
            return
        if self._health.up and reason:
            log.warning("paused: %s", reason)
        elif not self._health.up and not reason:
            log.info("%s", self._resumed)
        self._health.up, self._health.reason = reason is None, reason
