"""The reader's order, against a client whose fetches end wherever a test says."""

import itertools
import random
import signal
import threading
import time

import pytest

from streamdp.kafka import background
from streamdp.kafka import reader as module
from streamdp.kafka.background import Outage
from streamdp.kafka.client.base import Partition, Records
from streamdp.kafka.feed import Feed
from streamdp.kafka.log_changes import Truncated
from streamdp.kafka.reader import Reader
from streamdp.kafka.values.decoder import Preparer
from streamdp.settings import Settings

PARTITIONS = {p.stream: p for p in (Partition("t", number, "id") for number in range(3))}


class Logs:
    """A Client and its Consumer. Each log maps an offset to its record's leader epoch."""

    def __init__(self, logs, seed=0, failing=0.0):
        self.logs, self.oldest = dict(zip(PARTITIONS, logs, strict=True)), 0
        self.ends = {stream: max(log) + 2 for stream, log in self.logs.items()}  # past a marker
        self._chance, self._failing = random.Random(seed), failing

    def partitions(self, topics):
        return PARTITIONS

    def log_offsets(self, partitions, end):
        return {
            p.stream: self.oldest if end == "oldest" else self.ends[p.stream] for p in partitions
        }

    def consumer(self, offsets):
        self._at, self._paused = {p.stream: offset for p, offset in offsets.items()}, set()
        return self

    def poll(self, seconds):
        if self._chance.random() < self._failing:
            raise Outage("away")
        stream = self._chance.choice([s for s in PARTITIONS if s not in self._paused] or ["t:0"])
        log, start = self.logs[stream], self._at[stream]
        self._at[stream] = min(self.ends[stream], start + self._chance.randint(1, 40))
        if not (offsets := [at for at in range(start, self._at[stream]) if at in log]):
            return []
        values, epochs = (
            [bytes(self._chance.randint(0, 999)) for _ in offsets],
            map(log.get, offsets),
        )
        return [Records(stream, offsets, values, [None] * len(offsets), list(epochs), (), ())]

    def position(self, stream):
        return self._at[stream]

    def pause_only(self, streams):
        self._paused = set(streams)

    def close(self):
        pass


def reader_of(logs):
    reader = Reader(logs, PARTITIONS, dict.fromkeys(PARTITIONS, 0), {}, turn=25)
    reader.refresh()
    return reader


def turns(reader, by_loop=False):
    """(stream, offsets, the turn's end), until all is read."""
    offsets = []
    while reader.behind:
        try:
            chunk, turn_end = (by_loop and reader.read_backlog(0.0001)) or reader.read()
        except Outage:
            continue
        offsets += chunk.offsets
        if turn_end is not None:
            yield chunk.stream, tuple(offsets), turn_end
            offsets = []


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setattr(module, "_BUFFER_BYTES", 90_000)
    monkeypatch.setattr(module, "_PIECE_BYTES", 8000)
    monkeypatch.setattr(module, "_REFRESH_SECONDS", 10**6)


def test_the_turns_depend_on_neither_fetches_nor_outages():
    holes = {at: at // 100 for at in range(400) if at % 7 and not 150 < at < 260}
    logs = [dict.fromkeys(range(300), 0), holes, dict.fromkeys(range(50), 3)]
    (found,) = {
        tuple(turns(reader_of(Logs(logs, seed, failing=0.2)), seed % 2)) for seed in range(50)
    }
    for stream, log in zip(PARTITIONS, logs, strict=True):
        assert [at for s, offsets, _ in found if s == stream for at in offsets] == list(log)
    assert [stream for stream, *_ in found[:6]] == 2 * list(PARTITIONS)


def test_a_gap_is_counted_from_a_turns_end_whatever_was_fetched(monkeypatch):
    outcomes = set()
    for seed in range(30):
        reader = reader_of(logs := Logs([dict.fromkeys(range(300), 0)] * 3, seed))
        list(itertools.islice(turns(reader), 3))
        logs.oldest = 40
        with monkeypatch.context() as patched:
            patched.setattr(module, "_REFRESH_SECONDS", 0)
            reader.refresh()
        outcomes.add((tuple(turns(reader)), reader.skipped))
    ((rest, skipped),) = outcomes
    assert skipped == 3 * 15 and rest[0] == ("t:0", tuple(range(40, 65)), 65)


@pytest.mark.parametrize("cut_at", [25, 31])
def test_a_new_leaders_records_are_taken_only_if_it_cut_nothing(cut_at):
    reader = reader_of(logs := Logs([dict.fromkeys(range(30), 0)] * 3))
    list(turns(reader))
    logs.logs["t:1"], logs.ends["t:1"] = logs.logs["t:1"] | dict.fromkeys(range(cut_at, 50), 1), 50
    reader.refresh()
    if cut_at < 30:
        with pytest.raises(Truncated):
            list(turns(reader))
    else:
        assert list(turns(reader)) == [("t:1", tuple(range(31, 50)), 50)]


def test_the_loop_and_its_thread_share_the_reading_in_one_order(monkeypatch):
    monkeypatch.setattr(background, "RETRY_SECONDS", 0)
    logs, readers = [dict.fromkeys(range(600), 0)] * 3, set()
    alone = [(stream, at) for stream, offsets, _ in turns(reader_of(Logs(logs))) for at in offsets]

    class Noting(Preparer):
        def prepare(self, chunk):
            readers.add(threading.current_thread())
            return chunk

    for seed in range(10):
        feed, read = Feed(reader_of(Logs(logs, seed, failing=0.1)), Noting(Settings(), None)), []
        feed.background.start()
        while len(read) < len(alone):
            read += [(chunk.stream, at) for chunk in feed.take(0.001) for at in chunk.offsets]
            time.sleep(0.0005)
        feed.background.stop(timeout=0)
        assert read == alone
    assert len(readers) == 11


def test_a_signal_that_outlasts_a_short_wait_does_not_make_it_endless():
    feed = Feed(Reader(Logs([{0: 0}] * 3), PARTITIONS, {}, {}), Preparer(Settings(), None))
    usual = signal.signal(signal.SIGUSR1, lambda *_: time.sleep(0.05))
    try:
        for _ in range(5):
            arguments = threading.get_ident(), signal.SIGUSR1
            (timer := threading.Timer(0.01, signal.pthread_kill, arguments)).start()
            assert feed.take(0.04) == []
            timer.join()
    finally:
        signal.signal(signal.SIGUSR1, usual)
