"""A request to stop, and how long the loop reads on after it."""

from streamdp.clock import Clock

# After a signal, how long to wait for the input to become idle.
DRAIN_SECONDS = 0.7
# And how long for a pipe's writer to finish a record, without which held records are lost.
LAST_READ_SECONDS = 5.0


class Stop:
    """It is requested from a signal handler."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._at: float | None = None
        self._is_renewed = False

    def request(self) -> None:
        self._at = self._at or self._clock.monotonic()

    def renew_once(self) -> None:
        """Counts from now, so that what came while a batch was worked on is still read."""
        if self._at is not None and not self._is_renewed:
            self._at, self._is_renewed = self._clock.monotonic(), True

    def older_than(self, seconds: float) -> bool:
        return self._at is not None and self._clock.monotonic() - self._at >= seconds

    @property
    def requested(self) -> bool:
        return self._at is not None
