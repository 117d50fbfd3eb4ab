"""Reports outages that last to the operator."""

import logging

from streamdp.sources.base import Health

log = logging.getLogger(__name__)


class OutageWatch:
    """Shows an outage in `health` and the log after `grace` seconds. Its end logs `resumed`."""

    def __init__(self, health: Health, grace: float, resumed: str) -> None:
        self._health, self._grace, self._resumed = health, grace, resumed
        self._down_since: float | None = None

    def note(self, reason: str | None, now: float) -> None:
        self._down_since = (self._down_since or now) if reason else None
        if self._down_since is not None and now - self._down_since < self._grace:
            return
        if self._health.up and reason:
            log.warning("paused: %s", reason)
        elif not self._health.up and not reason:
            log.info("%s", self._resumed)
        self._health.up, self._health.reason = reason is None, reason
