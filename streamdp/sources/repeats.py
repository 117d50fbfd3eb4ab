"""Refuses a file or a pipe that repeats used records, before they reach the learner."""

import time
from collections import deque
from collections.abc import Callable
from itertools import repeat
from typing import NamedTuple

from streamdp.errors import PrivacyError, StreamdpError
from streamdp.sources.fingerprint import Beginning
from streamdp.sources.ledger import Ledger
from streamdp.sources.lines import NO_LINES, Lines
from streamdp.sources.records import RecordReader
from streamdp.sources.runs import LENGTHS, NO_SLOT, Digests, Finder, Sample, digests_of

# A run is recognised only at its end, so records wait until more have been seen.
HELD_SECONDS, HELD_BYTES = 0.4, 16 << 20
_RECORD_BYTES = 50  # what a record takes in memory, beside its text
_PUNCTUATION = b' \t",;|'  # which another program may write in another way


class EventWindow(NamedTuple):
    """A repeat within it adds nothing, and so does no harm."""

    size: int
    slots: Callable[[], int]  # read so far


class RepeatRule(NamedTuple):
    refuse: bool = True  # or else only remember
    window: EventWindow | None = None

    def first_slot(self, first_unused: int) -> int:
        return self.window.slots() - first_unused if self.window else NO_SLOT


def line_digests(texts: list[bytes]) -> Digests:
    return digests_of(map(bytes.translate, texts, repeat(None), repeat(_PUNCTUATION)))


class RepeatCheck:
    """Is shown an input's records, once or more, and checks each that is unused once."""

    def __init__(self, ledger: Ledger, stream: str, rule: RepeatRule) -> None:
        self._checked = ledger.offsets.get(stream, 0)
        self._window, self._first_slot = rule.window, rule.first_slot(self._checked)
        self._sample = Sample(ledger.runs)
        self._finder = Finder(self._sample)
        # Release 1.1 kept no runs, but its hash shows an input that begins with all of another.
        self._beginnings = [
            Beginning(entry.key, entry.digest, used)
            for name, entry in ledger.files.items()
            if entry.old_cut is None and entry.digest and not self._checked
            if (used := ledger.offsets[name]) >= LENGTHS[0]
        ]

    @property
    def is_needed(self) -> bool:
        return bool(self._sample.runs or self._beginnings)

    def check(self, records: Lines, first: int) -> None:
        """`first` is the offset of these records."""
        start = max(0, self._checked - first)
        if not (texts := records.texts[start:]):
            return
        digests, here = line_digests(texts), self._first_slot + first + start
        # With a margin, since the records of a reversed run have each moved another distance.
        ages = [(at, here + at + run.length - run.slot) for at, run in self._finder.find(digests)]
        for old in self._beginnings:
            if old.is_completed_by(texts):
                has_its_ids = self._first_slot >= old.used
                ages.append((0, self._first_slot if has_its_ids else -NO_SLOT))
        if places := [at for at, age in ages if not self._window or age > self._window.size]:
            raise self._refusal(records.numbers[start + max(0, min(places))])
        self._finder.go_past(digests)
        self._checked = first + len(records.texts)

    def _refusal(self, line: int) -> PrivacyError:
        return PrivacyError(
            f"from about line {line}, this input repeats records that were already used, which "
            "would spend their budget twice. "
            + "Their event ids may be forgotten by then. "
            * bool(self._window)
            + "Put only the new records in a file, and pass --append with a new name. An input "
            "that has only grown at its end goes on under the flag that first read it. If these "
            "records merely look like used ones, pass --new-records"
        )


def check_whole(reader: RecordReader, check: RepeatCheck) -> None:
    """Of a file that can be read twice, so that nothing at all is learned from a refused one."""
    count = 0
    while not reader.ended:
        try:
            records = reader.read(1.0)
        except StreamdpError:  # the second reading meets it too, after the records before it
            return
        check.check(records, count)
        count += len(records.texts)


class Lookahead:
    """Hands records on once those that follow them have been checked, or a moment has passed."""

    def __init__(self, reader: RecordReader, check: RepeatCheck, seconds: float) -> None:
        self._reader, self._check, self._seconds = reader, check, seconds
        self._held: deque[tuple[float, int, Lines]] = deque()  # with their due time and size
        self._count = self._size = 0
        self._fault: StreamdpError | None = None

    @property
    def ended(self) -> bool:
        return self._reader.ended and not (self._held or self._fault)

    @property
    def is_flowing(self) -> bool:
        return self._reader.is_flowing or bool(self._held or self._fault)

    def read(self, timeout: float) -> Lines:
        if self._fault and not self._held:
            raise self._fault
        if self._may_read_on:
            left = self._held[0][0] - time.monotonic() if self._held else timeout
            self._read_on(max(0.0, min(timeout, left)))
        if not self._held or (self._may_read_on and time.monotonic() < self._held[0][0]):
            return NO_LINES
        _, size, records = self._held.popleft()
        self._size -= size
        return records

    @property
    def _may_read_on(self) -> bool:
        return not (self._reader.ended or self._fault) and self._size < HELD_BYTES

    def _read_on(self, timeout: float) -> None:
        try:
            records = self._reader.read(timeout)
        except StreamdpError as fault:
            self._fault = fault
            return
        if count := len(records.texts):
            self._check.check(records, self._count)
            size = sum(map(len, records.texts)) + _RECORD_BYTES * count
            self._held.append((time.monotonic() + self._seconds, size, records))
            self._count, self._size = self._count + count, self._size + size
