"""Decides which slots count, from their event ids, their people's keys and the clock."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdp.clock import Clock
from streamdp.privacy.entropy import Secret
from streamdp.privacy.events import EventIds, EventLog, HeldIds
from streamdp.privacy.people import Cap, Counts
from streamdp.privacy.periods import Periods
from streamdp.privacy.plan import Plan

Keys = Sequence[str | None]

# A crash has a slow topic's open batch read again, long after the other topics have gone past it.
# However short the window, the repeats in it must still be known by then.
REREAD_SLOTS = 1_000_000


class Charges(Secret):
    """The people and the events of one open batch."""

    def __init__(self) -> None:
        self.people: Counter[int] = Counter()
        self.events = HeldIds()


class Admission(NamedTuple):
    counted: NDArray[np.bool_]
    repeats: list[int]  # slots


class Gate(Secret):
    """One serves all the topics of a model."""

    def __init__(self, plan: Plan, counts: Counts, log: EventLog | None, clock: Clock) -> None:
        cap, window = plan.max_per_person, plan.event_window
        if window is not None and plan.topic_epsilon:
            window += REREAD_SLOTS
        self._cap = None if cap is None else Cap(cap, counts)
        self._events = None if window is None else EventIds(window, counts.hash_key, log)
        self.periods = None if plan.period_seconds is None else Periods(plan, counts, clock)

    @property
    def in_doubt(self) -> bool:
        return self._events is not None and self._events.in_doubt

    def admit(self, ids: Keys | None, people: Keys | None, charges: Charges) -> Admission:
        counted, repeats = None, []
        if self._events is not None:
            assert ids is not None
            counted = self._events.admit(ids, charges.events)
            repeats = [slot for slot in np.flatnonzero(~counted).tolist() if ids[slot] is not None]
        if self._cap is not None:
            assert people is not None
            if counted is not None:
                people = [key if new else None for key, new in zip(people, counted, strict=True)]
            counted = self._cap.admit(people, charges.people)
        assert counted is not None
        return Admission(counted, repeats)

    def settle(self, charges: Charges) -> None:
        """Call when a batch closes, before its noisy values go anywhere."""
        if self._events is not None:
            self._events.settle(charges.events)
        if self._cap is not None:
            self._cap.settle(charges.people)
