"""Tells an event's first copy from its repeats, by ids and positions alone."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streamdp.privacy.entropy import Secret
from streamdp.privacy.matrix import Integers
from streamdp.privacy.people import keyed_hashes

# Ids are forgotten a run at a time, and runs are joined up to this part of the window.
LONGEST_RUN = 1 / 8


class Progress(Struct, frozen=True):
    slots: int = 0  # in the batches that have closed
    doubted_until: int = 0  # before this slot, a first copy may be one whose id was lost


class EventLog(Protocol):
    """The hashes of each closed batch's ids, with the number of slots read when it closed."""

    lasting: int  # the ids of the slots up to here are never forgotten

    @property
    def progress(self) -> Progress: ...

    def recall(self) -> Iterable[tuple[int, Integers]]:
        """Oldest first."""

    def remember(self, hashes: Integers, slots: int, read: int, forget_until: int) -> None:
        """`slots` are the batch's own. Hashes from up to `forget_until` read slots may go."""


class HeldIds(Secret):
    """Those of one open batch."""

    def __init__(self) -> None:
        self.slots = 0
        self.hashes: list[int] = []
        # Those that must not count if a crash has them read again, and when each was last stored.
        self.spent: dict[int, int] = {}


class _Run(NamedTuple):
    """The sorted hashes of the batches that closed after the slot `start`, up to `end`."""

    start: int
    end: int
    hashes: Integers


class EventIds(Secret):
    """Ids are held while their batch is open, so a commit never covers unused records."""

    def __init__(self, window: int, hash_key: bytes, log: EventLog | None) -> None:
        self._window, self._hash_key, self._log = window, hash_key, log
        progress = log.progress if log else Progress()
        self._read, self._doubted_until = progress.slots, progress.doubted_until
        self._lasting = log.lasting if log else 0
        self._open: set[HeldIds] = set()
        self._holders: dict[int, HeldIds] = {}
        self._runs: list[_Run] = []
        for read, hashes in log.recall() if log else ():
            self._keep(hashes, read)

    @property
    def in_doubt(self) -> bool:
        """Ids were lost, and less than a window has been read since. Nothing may count."""
        return self._read < self._doubted_until

    def admit(self, ids: Sequence[str | None], batch: HeldIds) -> NDArray[np.bool_]:
        """Which slots hold a first copy."""
        doubted = self._doubted_until - self._read  # how many of these slots, if above 0
        self._read += len(ids)
        self._open.add(batch)
        places, hashes, spent = [], [], []
        for slot, event in enumerate(keyed_hashes(ids, self._hash_key, b"event")):
            if event is None:
                continue
            if event not in self._holders:
                self._holders[event] = batch
                places.append(slot)
                hashes.append(event)
            elif self._holders[event] is not batch:
                spent.append(event)
        batch.slots += len(ids)
        batch.hashes += hashes  # a repeat's too, so that each copy renews the memory of its id
        known = self._are_known(np.array(hashes, np.int64))
        spent += compress(hashes, known.tolist())
        spent += hashes[: bisect_left(places, doubted)]  # their first copies may have been lost
        batch.spent |= dict.fromkeys(spent, -self._window)
        first = np.zeros(len(ids), np.bool_)
        first[places] = ~known
        return first

    def knows_any(self, ids: Sequence[str | None]) -> bool:
        """Of closed batches. The ids take no slot."""
        hashes = [each for each in keyed_hashes(ids, self._hash_key, b"event") if each is not None]
        return bool(self._are_known(np.array(hashes, np.int64)).any())

    def settle(self, batch: HeldIds) -> None:
        """Call when a batch closes, before its noisy values go anywhere."""
        self._open.discard(batch)
        if not batch.slots:
            return
        for event in batch.hashes:
            del self._holders[event]
        hashes = np.array(batch.hashes + self._renew_waiting(), np.int64)
        if self._log:
            self._log.remember(hashes, batch.slots, self._read, self._read - self._window)
        self._keep(hashes, self._read)

    def _renew_waiting(self) -> list[int]:
        """The spent ids of other topics' open batches that are due to be stored again.

        However late a crash comes, half a window is then left in which to read those batches again.
        """
        renewed, stale = [], self._read - self._window / 2
        for batch in self._open:
            due = [event for event, stored_at in batch.spent.items() if stored_at <= stale]
            # While another batch holds the id, that one may have its first copy, as yet unused.
            due = [event for event in due if self._holders.get(event, batch) is batch]
            batch.spent |= dict.fromkeys(due, self._read)
            renewed += due
        return renewed

    def _are_known(self, hashes: Integers) -> NDArray[np.bool_]:
        order = hashes.argsort()  # a search is several times quicker in order
        sought, found = hashes[order], np.zeros(len(hashes), np.bool_)
        for run in self._runs:
            if len(run.hashes):
                found |= run.hashes.take(run.hashes.searchsorted(sought), mode="clip") == sought
        return found[order.argsort()]

    def _keep(self, hashes: Integers, end: int) -> None:
        """What is joined, and so what is forgotten, depends on positions and not on ids."""
        end = max(end, self._runs[-1].end) if self._runs else end  # a crash unreads open batches
        runs = [
            run for run in self._runs if run.end > end - self._window or run.start < self._lasting
        ]
        start, parts = runs[-1].end if runs else max(0, end - self._window), [hashes]
        while (
            runs
            and runs[-1].end - runs[-1].start <= 2 * (end - start)
            and (end - runs[-1].start <= LONGEST_RUN * self._window or end <= self._lasting)
        ):
            start, _, older = runs.pop()
            parts.append(older)
        joined = np.concatenate(parts)
        joined.sort()
        self._runs = [*runs, _Run(start, end, joined)]
