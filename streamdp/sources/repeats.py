"""Refuses a file or a pipe that repeats used records, before they reach the learner."""

import math
import time
from collections import deque
from collections.abc import Callable
from itertools import repeat
from typing import NamedTuple

from streamdp.errors import PrivacyError, StreamdpError
from streamdp.formats.text import reread
from streamdp.settings import Settings
from streamdp.sources.fingerprint import Fingerprint
from streamdp.sources.ledger import INHERITED, Framing, Ledger
from streamdp.sources.lines import NO_LINES, Lines
from streamdp.sources.opening import Dialect
from streamdp.sources.records import Reader, as_once_cut
from streamdp.sources.runs import (
    LENGTHS,
    NO_SLOT,
    Digests,
    Finder,
    Run,
    Sample,
    Sampler,
    digests_of,
)

# A run is recognised only at its end, so records wait until more have been seen. Once a pipe has
# begun, a short pause ends the wait, so that the daemon still sees it run dry.
HELD_SECONDS, PAUSE_SECONDS, HELD_BYTES = 0.4, 0.03, 16 << 20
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


def takes_repeats(settings: Settings) -> bool:
    """Whether repeats are under a person's only cap, are noisy already, or are said to be none."""
    is_capped = settings.privacy.person and not settings.privacy.per
    is_local = settings.input.format == "reports" and not settings.kafka.updates_topic
    return bool(is_capped or is_local or settings.input.new_records)


def line_digests(texts: list[bytes]) -> Digests:
    return digests_of(map(bytes.translate, texts, repeat(None), repeat(_PUNCTUATION)))


class RepeatCheck:
    """Is shown an input's records, once or more, and checks each that is unused once."""

    def __init__(
        self, ledger: Ledger, stream: str, rule: RepeatRule, framing: Framing | None = None
    ) -> None:
        """With the input's `framing`, it is also checked as other encodings would have read it."""
        self._encoding = framing.encoding if framing else None
        # An entry does not show that its first records were read before the encoding was named.
        used_with = {None, *(entry.framing.encoding for entry in ledger.files.values())}
        formers = used_with - {self._encoding} if framing else ()
        self._rereadings = {former: RepeatCheck(ledger, stream, rule) for former in formers}
        self._checked = self._first_unused = ledger.offsets.get(stream, 0)
        self._window, self._first_slot = rule.window, rule.first_slot(self._checked)
        self._sample = Sample(ledger.runs)
        self._finder = Finder(self._sample)
        self._earlier_parts: Sampler | None = None
        self._copies: dict[Run, int] = {}  # that were let through, with their offsets
        # Release 1.1 kept no runs, but its hash shows an input that begins with all of another.
        # With event ids, that is harmless while every id of this state's own is remembered.
        has_all_ids = rule.window and self._first_slot <= rule.window.size
        self._old_inputs = [
            (entry, used)
            for name, entry in ledger.files.items()
            if entry.old_cut is None and entry.digest and name != stream
            if (used := ledger.offsets[name]) >= LENGTHS[0]
            if name.startswith(INHERITED) or not has_all_ids
        ]
        self._beginnings = self._beginnings_unless(self._checked)

    @property
    def is_needed(self) -> bool:
        return bool(self._sample.runs or self._beginnings)

    @property
    def has_event_ids(self) -> bool:
        return self._window is not None

    def begin_part(self, used: int) -> int:
        """From now on, the parts so far count as used. Returns the offset of its first record."""
        for check in self._rereadings.values():
            check.begin_part(used)
        self._earlier_parts = self._earlier_parts or Sampler(self._sample)
        self._earlier_parts.begin_part()
        self._earlier_parts.note_used(self._checked - self._first_unused)
        self._beginnings = self._beginnings_unless(used)
        return self._checked - used

    def check(self, records: Lines, first: int, dialect: Dialect) -> None:
        """`first` is the offset of these records."""
        for former, check in self._rereadings.items():
            texts = reread(records.texts, self._encoding, former)
            check.check(Lines(texts, records.numbers), first, dialect)
        start = max(0, self._checked - first)
        if not (texts := records.texts[start:]):
            return
        for old, multiline in self._beginnings:
            if old.is_due:
                old.take(as_once_cut(texts, dialect, multiline=multiline), ended=False)
                if old.matches(partly=False):
                    raise self._refusal("its beginning")
        digests = line_digests(texts)
        for at, run in sorted(self._finder.find(digests)):
            line = records.numbers[start + max(0, at)]
            self._judge(run, first + start + at, f"about {dialect.unit} {line}")
        self._finder.go_past(digests)
        if self._earlier_parts:
            self._earlier_parts.add(digests, self._first_slot + self._first_unused)
        self._checked = first + len(records.texts)

    def check_opening(self, digests: Digests) -> None:
        """Of the records that come next, by their contents: the format may be another."""
        for _, run in self._sample.find(digests):
            self._judge(run, self._checked, "its beginning")
        if self._earlier_parts:
            self._earlier_parts.add_opening(digests, self._first_slot + self._first_unused)

    def renew(self, sample: Sample, used: int) -> None:
        for run, offset in self._copies.items():
            if offset + run.length <= used:
                sample.renew(run, self._first_slot + offset)

    def _beginnings_unless(self, used: int) -> list[tuple[Fingerprint, bool]]:
        return [
            (Fingerprint(entry.key, entry.digest, count), entry.framing.multiline)
            for entry, count in self._old_inputs
            if not used
        ]

    def _judge(self, run: Run, offset: int, place: str) -> None:
        if not self._window or run.age_at(self._first_slot + offset) > self._window.size:
            raise self._refusal(place)
        self._copies[run] = offset

    def _refusal(self, place: str) -> PrivacyError:
        return PrivacyError(
            f"from {place}, this input repeats records that were already used"
            + " or that another of its files holds" * bool(self._earlier_parts)
            + ", which would spend their budget twice. "
            + "Their event ids may be forgotten by then. " * bool(self._window)
            + "Put only the new records in a file, and pass --append with a new name. An input "
            "that has only grown at its end goes on under the flag that first read it. If these "
            "records merely look like used ones, pass --new-records"
        )


class Lookahead:
    """Hands records on once those that follow them have been checked, or a moment has passed."""

    def __init__(self, reader: Reader, check: RepeatCheck, seconds: float) -> None:
        self._reader, self._check, self._seconds = reader, check, seconds
        self._held: deque[tuple[float, int, Lines]] = deque()  # with when they came, and their size
        self._began_at = math.inf
        self._count = self._size = 0
        self._fault: StreamdpError | None = None

    @property
    def ended(self) -> bool:
        return self._reader.ended and not (self._held or self._fault)

    @property
    def is_flowing(self) -> bool:
        return self._reader.is_flowing or bool(self._held or self._fault)

    def stop_holding(self) -> None:
        self._seconds = 0

    def read(self, timeout: float) -> Lines:
        if self._fault and not self._held:
            raise self._fault
        if self._may_read_on:
            left = self._due_at - time.monotonic() if self._held else timeout
            self._read_on(max(0.0, min(timeout, left)))
        if not self._held or (self._may_read_on and time.monotonic() < self._due_at):
            return NO_LINES
        _, size, records = self._held.popleft()
        self._size -= size
        return records

    @property
    def _due_at(self) -> float:
        """Of the oldest records that are held."""
        paused_at = max(self._held[-1][0] + PAUSE_SECONDS, self._began_at + self._seconds)
        return min(self._held[0][0] + self._seconds, paused_at)

    @property
    def _may_read_on(self) -> bool:
        return not (self._reader.ended or self._fault) and self._size < HELD_BYTES

    def _read_on(self, timeout: float) -> None:
        try:
            records = self._reader.read(timeout)
        except StreamdpError as fault:
            self._fault = fault
            return
        count = len(records.texts)
        # The end is held too, since what comes with it is taken for an unfinished line.
        if (count or self._reader.ended) and self._reader.dialect:
            self._check.check(records, self._count, self._reader.dialect)
            size = sum(map(len, records.texts)) + _RECORD_BYTES * count
            self._held.append((now := time.monotonic(), size, records))
            self._began_at = min(self._began_at, now)
            self._count, self._size = self._count + count, self._size + size
