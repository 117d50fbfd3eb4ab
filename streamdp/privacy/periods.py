"""The periods for which a cap holds. They follow from the clock, and never from a record."""

import math

from streamdp.clock import Clock
from streamdp.privacy.people import Counts, Period
from streamdp.privacy.plan import Plan


class Periods:
    """The first begins with the first slot. One in which no slot comes costs nothing."""

    def __init__(self, plan: Plan, counts: Counts, clock: Clock) -> None:
        assert plan.period_seconds is not None
        self._plan, self._seconds = plan, plan.period_seconds
        self._counts, self._clock = counts, clock

    @property
    def used(self) -> int:
        return self._counts.period.used

    @property
    def is_over(self) -> bool:
        """The open period's time has passed, and it waits for `end`."""
        period = self._counts.period
        return period.open and self._number_now(period.origin) > period.number

    @property
    def spent(self) -> bool:
        """No period is open, and another would pass the lifetime limit."""
        return not (self._counts.period.open or self._plan.allows(self.used + 1))

    def enter(self) -> bool:
        """Whether a slot may be taken. It opens a period if none is open."""
        last = self._counts.period
        if last.open or self.spent:
            return last.open
        origin = last.origin if last.used else float(self._clock.time())
        # The clock has shown the last one's end, so setting it back cannot repeat a period.
        number = max(last.number + 1, self._number_now(origin))
        self._counts.start_over(Period(origin, number, last.used + 1, open=True))
        return True

    def end(self) -> None:
        """Call when no batch, segment, survey or window of the period is open any more."""
        last = self._counts.period
        self._counts.start_over(Period(last.origin, last.number, last.used, open=False))

    def _number_now(self, origin: float) -> int:
        return math.floor((self._clock.time() - origin) / self._seconds)
