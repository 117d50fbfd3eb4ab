"""Recognises used records by a bounded sample of keyed hashes of runs of consecutive ones.

A run is kept only if chance could not repeat it. Among independent records, a given run of 24
distinct ones comes with a chance of at most 1/24!, and one in which 72 records differ from the one
before with at most 2^-72, however few distinct records there are.
"""

import os
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

Digests = NDArray[np.uint64]  # one for each record

LENGTHS = 24, 96, 384, 1536
LEAST_CHANGES = 72
MOST_RUNS, MOST_ENDS = 4096, 1024
FIRST_STRIDE = 128
NO_SLOT = -(2**62)

_SURROUNDINGS = 2048
_NO_DIGESTS = np.empty(0, np.uint64)
_ROW = np.dtype(
    [("hash", "<u8"), ("length", "<u2"), ("place", "<i8"), ("slot", "<i8"), ("is_end", "?")]
)


class Run(NamedTuple):
    hash: int
    length: int
    place: int  # of its first record, among all those that were sampled
    slot: int  # of its newest copy, as the window of event ids counts. NO_SLOT without ids
    is_end: bool  # an input's first or last, which nearly every overlap of two exports holds

    def age_at(self, slot: int) -> int:
        """With a margin, since the records of a reversed run have each moved another distance."""
        return slot + self.length - self.slot


class StoredRuns(Struct, frozen=True):
    key: bytes = b""
    stride: int = FIRST_STRIDE
    places: int = 0
    table: bytes = b""

    def without_slots(self) -> "StoredRuns":
        """For a state that does not know the event ids of these records."""
        table = np.frombuffer(self.table, _ROW).copy()
        table["slot"] = NO_SLOT
        return replace(self, table=table.tobytes())


def digests_of(records: Iterable[bytes]) -> Digests:
    return np.fromiter(map(zlib.crc32, records), np.uint64)


class Sample:
    """When it is full, it keeps the newest ends, and one run from every `stride` records."""

    def __init__(self, stored: StoredRuns) -> None:
        self.key, self.stride = stored.key or os.urandom(8), stored.stride
        self.places = stored.places
        self.runs: dict[int, Run] = {}  # oldest first
        self.lengths: set[int] = set()
        for row in np.frombuffer(stored.table, _ROW).tolist():
            self.keep(Run(*row))  # an input's last run was stored without a look at the bound
        self._base = int.from_bytes(self.key) | 1
        self._powers: Digests = _NO_DIGESTS
        self._inverses: Digests = _NO_DIGESTS

    def stored(self, places: int, *more: Run) -> StoredRuns:
        table = np.array([*self.runs.values(), *more], _ROW)
        return StoredRuns(self.key, self.stride, places, table.tobytes())

    def keep(self, run: Run) -> None:
        self.runs.pop(run.hash, None)
        self.runs[run.hash] = run
        self.lengths.add(run.length)
        if len(self.runs) > MOST_RUNS + MOST_ENDS:
            self._thin()

    def renew(self, run: Run, slot: int) -> None:
        """A copy of its records has been used, and their event ids are remembered from there."""
        if kept := self.runs.get(run.hash):
            self.runs[run.hash] = kept._replace(slot=max(slot, kept.slot))

    def _thin(self) -> None:
        runs = list(self.runs.values())
        while len({run.place // self.stride for run in runs}) > MOST_RUNS * 3 // 4:
            self.stride *= 2
        spread = {run.place // self.stride: run for run in runs}
        kept = {*spread.values(), *[run for run in runs if run.is_end][-MOST_ENDS:]}
        self.runs = {run.hash: run for run in runs if run in kept}

    def hash(self, run: Digests) -> int:
        self._reach(len(run))
        return int(run @ self._powers[: len(run)])

    def find(self, digests: Digests) -> Iterator[tuple[int, Run]]:
        """Each kept run that lies among these records, either way round, and where it starts."""
        self._reach(count := len(digests))
        for backward, records in enumerate([digests, digests[::-1]]):
            sums = np.zeros(count + 1, np.uint64)
            np.cumsum(records * self._powers[:count], out=sums[1:])
            for length in sorted(length for length in self.lengths if length <= count):
                inverses = self._inverses[: count - length + 1]
                hashes = ((sums[length:] - sums[:-length]) * inverses).tolist()
                if not self.runs.keys().isdisjoint(hashes):
                    for at, found in enumerate(map(self.runs.get, hashes)):
                        if found:
                            yield count - length - at if backward else at, found

    def _reach(self, count: int) -> None:
        """A run's hash is a polynomial in the key, modulo 2^64, so that it can roll."""
        if len(self._powers) < count:
            self._powers = _powers(self._base, 2 * count)
            self._inverses = _powers(pow(self._base, -1, 2**64), 2 * count)


def _powers(base: int, count: int) -> Digests:
    factors = np.full(count, base, np.uint64)
    factors[0] = 1
    return np.cumprod(factors, dtype=np.uint64)


class Finder:
    """Is shown records in order, and finds kept runs in them, however they are cut into chunks."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self._recent = sample, _NO_DIGESTS

    def find(self, digests: Digests) -> list[tuple[int, Run]]:
        """Positions count from the first of these records, and are below 0 for earlier ones."""
        before = self._recent[-max(self._sample.lengths, default=1) :]
        found = self._sample.find(np.concatenate([before, digests]))
        return [(at - len(before), run) for at, run in found if at + run.length > len(before)]

    def go_past(self, digests: Digests) -> None:
        self._recent = np.concatenate([self._recent, digests])[-LENGTHS[-1] :]


class Sampler:
    """Is shown an input's records in order, and adds runs to the sample once they are used.

    No two runs overlap, or the difference of their hashes would tell of a single record. Those
    before the offset `sampled` were taken by an earlier reading.
    """

    def __init__(self, sample: Sample, sampled: int = 0) -> None:
        self.sample = sample
        self._digests, self._first = _NO_DIGESTS, 0  # the newest ones, and their offset
        self._unused: deque[tuple[int, Run]] = deque()  # with the offset of each one's end
        self._taken_until = self._kept_until = sampled
        self._began = 0  # the offset of the newest part
        self._due = sampled + (sample.stride if sampled else LENGTHS[0])
        self._used, self._first_slot, self._first_place = 0, NO_SLOT, sample.places - sampled

    def add(self, digests: Digests, first_slot: int = NO_SLOT) -> None:
        """`first_slot` is at most the slot of the input's record 0, if slots had run unbroken."""
        self._take_runs(self._first + len(self._digests))
        dropped = max(0, len(self._digests) - _SURROUNDINGS)
        self._digests = np.concatenate([self._digests[dropped:], digests])
        self._first += dropped
        self._first_slot = first_slot

    def begin_part(self) -> None:
        """A part has ends of its own, since it may come again alone. Tiny ones go together."""
        end = self._first + len(self._digests)
        if end - self._began >= LENGTHS[0]:
            self._take_runs(end)
            if run := self._run_before(end, self._taken_until, is_end=True):
                self._unused.append((end, run))
            self._began = self._taken_until = end
            self._due = end + LENGTHS[0]

    def add_opening(self, digests: Digests, first_slot: int) -> None:
        """Other digests of the records that come next. `Sample.find` shows them like any run."""
        start = self._first + len(self._digests)
        if len(set(digests.tolist())) == LENGTHS[0]:
            place, slot = self._first_place + start, first_slot + start
            run = Run(self.sample.hash(digests), LENGTHS[0], place, slot, is_end=True)
            self._unused.append((start + LENGTHS[0], run))

    def note_used(self, offset: int) -> None:
        self._used = offset
        self._take_runs(offset)
        while self._unused and self._unused[0][0] <= offset:
            end, run = self._unused.popleft()
            self._kept_until = max(self._kept_until, end)
            self.sample.keep(run)

    def stored(self) -> tuple[StoredRuns, int]:
        """With the last run that was used, and the offset up to which runs were taken."""
        last = self.last_run(self._kept_until)
        until, more = (self._used, [last]) if last else (self._kept_until, [])
        return self.sample.stored(self._first_place + until, *more), until

    def last_run(self, earliest: int = 0) -> Run | None:
        return self._run_before(self._used, earliest, is_end=True)

    def _take_runs(self, until: int) -> None:
        """As late as possible, so that a large chunk does not hold up its first batch."""
        while (end := self._due) <= until:
            is_first = self._taken_until == self._began
            if run := self._run_before(end, self._taken_until, is_end=is_first):
                self._unused.append((end, run))
                self._taken_until = end
            # With few distinct records, a longer run may do.
            self._due += min(self.sample.stride, end - self._taken_until or self.sample.stride)

    def _run_before(self, end: int, earliest: int, *, is_end: bool) -> Run | None:
        stop = end - self._first
        # Counters in real records can run alike for a while, so only an end may be short.
        for length in LENGTHS if is_end else LENGTHS[1:]:
            if end - length < max(earliest, self._first):
                break
            run = self._digests[stop - length : stop]
            around = self._digests[max(0, stop - _SURROUNDINGS) : stop + _SURROUNDINGS]
            if _is_telling(run, around):
                place, slot = self._first_place + end - length, self._first_slot + end - length
                return Run(self.sample.hash(run), length, place, slot, is_end)
        return None


def _is_telling(run: Digests, around: Digests) -> bool:
    if len(run) <= LEAST_CHANGES:
        varied = len(set(run.tolist())) == len(run)
    else:
        varied = int(np.count_nonzero(run[1:] != run[:-1])) >= LEAST_CHANGES
    if not varied:
        return False
    # Records that come in a cycle are not independent, and repeat any run by themselves.
    half = run[len(run) // 2 :]
    places = int(np.count_nonzero(around == half[0]))
    return places == 1 or around.tobytes().count(half.tobytes()) == 1
