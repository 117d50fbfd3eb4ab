"""Tells a live stream from a backlog, by how much of the time its reader waits."""

import enum

from streamdp.clock import Clock

# A stream is live once its reader has waited this long, and for this part of a batch's age.
LEAST_WAIT_SECONDS, WAITING_PART = 0.5, 0.25


class Flow(enum.Enum):
    BACKLOG = enum.auto()  # a batch is filled to the largest size
    LIVE = enum.auto()  # it closes at the size that the learner asks for
    STOPPING = enum.auto()  # it closes as soon as it may


class FlowMeter:
    """`waited` is a source's total of seconds with nothing to read."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.restart(0.0)

    def restart(self, waited: float) -> None:
        """Call when a batch begins."""
        self._began = self._clock.monotonic(), waited

    def flow(self, waited: float) -> Flow:
        age, waited = self._clock.monotonic() - self._began[0], waited - self._began[1]
        return Flow.LIVE if waited >= max(LEAST_WAIT_SECONDS, WAITING_PART * age) else Flow.BACKLOG
