"""What the holding of a batch shows, and which slots its views name."""

from types import SimpleNamespace

import pytest

from streamdp.clock import ManualClock
from streamdp.formats.jsonl import JsonDecoder
from streamdp.privacy.entropy import Entropy
from streamdp.sensitive.batching import LONGEST_PIECE, RecordBatcher
from streamdp.sensitive.records import DEALT_RUNS
from streamdp.sources.base import Chunk
from streamdp.sources.flow import Flow
from streamdp.sources.rejections import RejectionLog
from tests.sensitive.questions import spec_of

LENGTH = 3 * LONGEST_PIECE + 100


class Waits:
    """A lesson that stops every so many slots, and never closes."""

    def __init__(self, held, stretch):
        self.held, self.stop, self._stretch = held, stretch, stretch

    def is_due(self, *, overdue):
        return False

    def advance(self, *, closing, final=False):
        self.stop += self._stretch


def hold(read, stretch):
    """Also notes each count of records read that a scrape could have met."""
    seen = SimpleNamespace(counts=set())

    def lesson(held, topic):
        seen.held = held
        return Waits(held, stretch)

    def decode(payloads, layout):
        seen.counts.add(batcher.read)
        return JsonDecoder().decode(payloads, layout)

    batcher = RecordBatcher(
        spec_of({"epsilon": 1}), lesson, Entropy(1), RejectionLog(), ManualClock()
    )
    chunk = Chunk("", [b'{"y": 1}'] * LENGTH, range(LENGTH))
    for start in range(0, LENGTH, read):
        part = chunk.part(start, min(start + read, LENGTH))
        assert not list(batcher.feed(part, SimpleNamespace(decode=decode)))
        seen.counts.add(batcher.read)
    assert not list(batcher.pause(Flow.LIVE))
    seen.counts.add(batcher.read)
    return seen


@pytest.mark.parametrize(("read", "stretch"), [(LENGTH, 5000), (777, 5000), (4500, 1000)])
def test_the_records_read_show_neither_where_reads_end_nor_where_a_lesson_stops(read, stretch):
    assert hold(read, stretch).counts == {*range(0, LENGTH, LONGEST_PIECE), LENGTH}


def slots(records):
    return [slot for run in records.runs for slot in run]


@pytest.mark.parametrize("size", [1, 1000, 3000, LENGTH // 2, LENGTH])
def test_samples_and_their_parts_name_each_slot_once_and_are_charged_apart(size):
    records = hold(LENGTH, LENGTH).held.records()
    sample = records.sample(size)
    assert slots(sample) == sorted({*slots(sample)} & {*slots(records)})
    first, second = sample.part(-5, 700), sample.part(700, 2 * LENGTH)
    assert slots(first) + slots(second) == slots(sample)
    first.class_counts(0.75)
    assert (first.left, second.left, records.left) == (0.25, 1, 0.25)


@pytest.mark.parametrize("count", [1, 2, 8])
def test_dealt_groups_hold_each_slot_once_and_are_charged_apart(count):
    records = hold(LENGTH, LENGTH).held.records().sample(LENGTH // 2)
    groups = records.dealt(count)
    assert sorted(slot for group in groups for slot in slots(group)) == slots(records)
    assert [group.size for group in groups] == pytest.approx(
        [records.size / count] * count, abs=DEALT_RUNS
    )
    groups[0].class_counts(0.75)
    assert [group.left for group in groups] == [0.25] + [1] * (count - 1)
