"""Tells the operator about rejected records. These exact counts go to the log and nowhere else."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping

from streamdp.clock import SYSTEM_CLOCK, Clock
from streamdp.formats.base import REPEAT, Rejection
from streamdp.sources.base import Chunk

log = logging.getLogger(__name__)

SHOWN_ONE_BY_ONE = 20
SUMMARY_SECONDS = 60
SUSPICIOUS_RUN, SUSPICIOUS_SHARE = 20, 0.2
MOSTLY_REPEATS = 9  # for each other record
NOTICE = "%s: %s. Such a value counts as missing, and the rest of its record is used"
PASSED_OVER = "passed over %s, and will pass over others like it: %s"


def place(chunk: Chunk, index: int) -> str:
    if chunk.topic is not None and chunk.lines is None:
        return f"offset {chunk.offsets[index]} of {chunk.stream}"
    file = f" of {chunk.file}" if chunk.file else ""
    line = f" ({chunk.unit} {chunk.lines[index]}{file})" if chunk.lines is not None else ""
    return f"record {chunk.offsets[index] + 1}{line}"


def _commonest(reasons: Counter[Rejection]) -> str:
    return "; ".join(f"{n:,} {reason}" for reason, n in reasons.most_common(5))


class RejectionLog:
    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self.seen = 0  # apart from the records that are passed over as routine
        self.may_name: Callable[[str], bool] = lambda field: True
        self.expected_repeats = 0  # of a history's events, which a topic may hold too
        self._reasons: Counter[Rejection] = Counter()
        self._routine: Counter[Rejection] = Counter()
        self._notices: Counter[Rejection] = Counter()
        self._advised = False
        self._shown = 0
        self._summarised_at = self._clock.monotonic()

    @property
    def rejected(self) -> int:
        return self._reasons.total()

    @property
    def repeats(self) -> int:
        return self._routine[REPEAT]

    def note(self, chunk: Chunk, start: int, count: int, found: Mapping[int, Rejection]) -> None:
        """`found` is keyed by slot, among the `count` records of the chunk from `start` on."""
        self.seen += count
        for slot, each in sorted(found.items()):
            if each.field and not self.may_name(each.field):
                each = each._replace(field=None)
            if each.routine:
                if each not in self._routine:
                    log.info(PASSED_OVER, place(chunk, start + slot), each)
                self._routine[each] += 1
                self.seen -= 1
            elif each.whole:
                if self._shown < SHOWN_ONE_BY_ONE:
                    log.warning("rejected %s: %s", place(chunk, start + slot), each)
                self._reasons[each] += 1
                self._shown += 1
            else:
                if each not in self._notices:
                    log.warning(NOTICE, place(chunk, start + slot), each)
                self._notices[each] += 1
        if not any(each.whole and not each.routine for each in found.values()):
            return
        if not self._advised and self.rejected >= max(SUSPICIOUS_RUN, SUSPICIOUS_SHARE * self.seen):
            self._advised = True
            share = f"{self.rejected / self.seen:.0%} of the records so far were"
            how_many = "every record so far was" if self.rejected == self.seen else share
            log.warning("%s rejected: %s", how_many, self.advice())
        if self._clock.monotonic() - self._summarised_at > SUMMARY_SECONDS:
            self.summarise()

    def count(self, reason: str) -> int:
        return sum(n for rejection, n in self._reasons.items() if rejection.reason == reason)

    def summarise(self) -> None:
        self._shown, self._summarised_at = 0, self._clock.monotonic()
        if self._reasons:
            reasons = _commonest(self._reasons)
            log.warning(
                "%s of %s records rejected: %s", f"{self.rejected:,}", f"{self.seen:,}", reasons
            )
        if self._notices:
            total, reasons = f"{self._notices.total():,}", _commonest(self._notices)
            log.warning("%s records hold a value that counts as missing: %s", total, reasons)
        if self._routine:
            total, reasons = f"{self._routine.total():,}", _commonest(self._routine)
            log.info("%s records hold no new row, and were passed over: %s", total, reasons)
        if self.repeats - self.expected_repeats > max(SUSPICIOUS_RUN, MOSTLY_REPEATS * self.seen):
            log.warning(
                "nearly every record repeats an event, so little was learned. Unless they were "
                "sent again, the field of the event id, or without one the message's key, does "
                "not differ from one event to the next"
            )

    def advice(self) -> str:
        commonest = self._reasons.most_common(1)[0][0]
        return f"mostly {commonest}. Check the label, the classes, the features and the format"
