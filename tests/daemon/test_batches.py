"""When a held batch is used: on a backlog, on a live stream, and at a stop."""

import gzip
import json
from bisect import bisect_right
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest

from streamdp.clock import ManualClock
from streamdp.config import make_settings
from streamdp.daemon.loop import SEEK_PAUSE_SECONDS, Daemon
from streamdp.daemon.stop import Stop
from streamdp.http.status import DaemonStatus
from streamdp.pipeline import memory_pipeline
from streamdp.schema.spec import ModelSpec
from streamdp.sensitive import batching
from streamdp.sources.base import Chunk
from streamdp.sources.file import FileSource
from streamdp.state.outputs import Output
from streamdp.state.store import Store
from tests.daemon.scripted import Script
from tests.support import jsonl, sphere, streamdp, train

RECORDS = sphere(30_000)
BASIC = ["--epsilon", 1, "--label", "y"]
HOUR = 3600


class Pipe(Script):
    """Records come at the given seconds. A read takes at most `block` of them, and `cost`."""

    def __init__(self, arrivals, *, end=np.inf, signal=np.inf, block=777, cost=0.0):
        super().__init__()
        self.clock = ManualClock()
        self.clock.now, self.stop = 0.0, Stop(self.clock)
        self._arrivals, self._end, self._signal = list(arrivals), end, signal
        self._block, self._cost = block, cost

    def pass_time(self, seconds):
        if self.clock.now <= self._signal <= self.clock.now + seconds:
            seconds -= self._signal - self.clock.now
            self.clock.now = self._signal
            self.stop.request()
        self.clock.sleep(seconds)

    def poll(self, timeout):
        start, arrivals = self._offset, self._arrivals
        due = arrivals[start] if start < len(arrivals) else self._end
        self.pass_time(wait := min(timeout, max(0, due - self.clock.now + 1e-9)))
        self.health.waited += wait
        self._offset = min(bisect_right(arrivals, self.clock.now), start + self._block)
        self.ended = self._offset == len(arrivals) and self.clock.now >= self._end
        if self._offset == start:
            return []
        self.pass_time(self._cost)
        return [Chunk("t:0", RECORDS[start : self._offset], range(start, self._offset))]


class Watched(Output):
    """A daemon's run. `models` holds the time and the records of each, but for the blank one."""

    def __init__(self, source, work=0.0, **options):
        """Each batch takes `work` seconds."""
        settings = {"epsilon": 1, "delta": 1e-6, "label": "y", "seed": 1, "publish_interval": 0}
        settings |= options
        self._clock = getattr(source, "clock", None) or ManualClock()
        status = DaemonStatus(ModelSpec(make_settings(**settings)), clock=self._clock)
        self.models, self.pulses = [], []  # what the status shows as waiting, at each sign of life
        status.note_alive = lambda: self.pulses.append(status.waiting())
        stop = getattr(source, "stop", None) or Stop(self._clock)
        with closing(Store(None)) as store, closing(source):
            daemon = Daemon(store, status, [self], source, stop, self._clock)
            apply = daemon.learner.apply
            if work:
                daemon.learner.apply = lambda update: source.pass_time(work) or apply(update)
            daemon.run(memory_pipeline(daemon.learner, self._clock))

    def publish(self, document):
        if records := json.loads(document)["records"]:
            self.models.append((self._clock.now, records))

    @property
    def records(self):
        return [records for _, records in self.models]


def bursts(*times_and_counts):
    return [time for time, count in times_and_counts for _ in range(count)]


def test_a_backlog_fills_the_largest_batch():
    assert Watched(Pipe([5] * 30_000, end=5, cost=1)).records == [30_000]
    bounded = Watched(Pipe([5] * 25_000, end=5, cost=1), max_batch_size=10_000)
    assert bounded.records == [10_000, 20_000, 25_000]


def test_a_seeded_pipe_gives_the_model_of_its_file(tmp_path):
    (path := tmp_path / "data.jsonl").write_bytes(jsonl(RECORDS[:12_000]))
    of_file = train(*BASIC, "--seed", 1, path)
    of_pipe = train(*BASIC, "--seed", 1, stdin=path.read_bytes())
    assert of_file["step"] == 1 and of_pipe | {"id": of_file["id"]} == of_file


def test_a_live_stream_gives_its_first_model_early_and_then_larger_batches():
    run = Watched(Pipe(np.arange(15_000) // 50, end=300))
    assert 600 <= run.records[0] <= 1100
    sizes = np.diff([0, *run.records[:-1]])
    assert len(sizes) > 2 and all(larger > 1.2 * size for size, larger in pairwise(sizes))


def test_one_burst_is_used_in_the_silence_after_it():
    ((seconds, records),) = Watched(Pipe([3] * 2500, end=100)).models
    assert records == 2500 and seconds < 5


def test_a_batch_waits_an_hour_if_it_is_worth_using_and_longer_if_not():
    arrivals = bursts((0, 2000), (100, 1500), (1.1 * HOUR, 10))
    run = Watched(Pipe(arrivals, end=2.2 * HOUR))
    assert run.records == [2000, 3500, 3510]
    assert [time for time, _ in run.models[1:]] == pytest.approx([100 + HOUR, 2.2 * HOUR], abs=1)


def test_so_does_one_of_a_stream_that_is_never_idle_for_a_whole_poll(monkeypatch):
    monkeypatch.setattr(batching, "LONGEST_WAIT_SECONDS", 25)
    run = Watched(Pipe(bursts((0, 2000), *((5 + i / 20, 3) for i in range(1000))), end=55))
    assert 30 <= run.models[1][0] <= 31 + SEEK_PAUSE_SECONDS
    assert len(set(run.pulses)) > 5


def test_flush_after_uses_what_is_held():
    run = Watched(Pipe(bursts((0, 2000), (10, 30), (15, 20)), end=100), flush_after=20)
    assert run.models[1:] == [(pytest.approx(35, abs=0.2), 2050)]


@pytest.mark.parametrize("rate", [2, 50, 1000])
def test_a_signal_uses_all_that_a_live_stream_has_sent_before_it(rate):
    run = Watched(Pipe(np.arange(4 * rate) / rate, signal=0.6))
    assert run.records[-1] >= 0.6 * rate and run.models[-1][0] < 2


def test_so_it_does_when_it_comes_while_a_batch_is_worked_on():
    run = Watched(Pipe(bursts((0, 1500), (3, 40)), signal=5), work=10)
    assert run.records == [1500, 1540]


@pytest.mark.parametrize("silence", [0, 100])
def test_a_signal_leaves_a_backlog_at_one_place_however_its_reads_end(silence):
    def last(block):
        arrivals = [0] + [silence] * 29_999
        pipe = Pipe(arrivals, signal=silence + 1, block=block, cost=block / 2000)
        return Watched(pipe).records[-1]

    assert last(131) == last(177) < 30_000


def test_the_count_of_waiting_records_does_not_tell_where_a_read_ended(tmp_path):
    (path := tmp_path / "data.jsonl").write_bytes(jsonl(RECORDS))
    shown = set(Watched(FileSource([str(path)], make_settings(epsilon=1).input)).pulses)
    assert len(shown) > 3 and shown <= {*range(0, 30_000, batching.LONGEST_PIECE), 30_000}


def test_nor_where_a_batch_ended_until_that_is_committed():
    def counts(largest):
        backlog = Pipe([0] * 30_000, end=0, cost=1)
        return set(Watched(backlog, max_batch_size=largest, publish_interval=HOUR).pulses)

    assert counts(7001) == counts(9001) == {*range(0, 30_000, batching.LONGEST_PIECE), 30_000}


def test_sorted_labels_are_told_of_only_once_their_batches_are_committed(monkeypatch, caplog):
    def refuse(store, checkpoint, confirmed, save=Store.save):
        if checkpoint.learner.records:
            raise OSError("the disk is full")
        save(store, checkpoint, confirmed=confirmed)

    def run():
        Watched(Pipe([0] * 30_000, end=0), max_batch_size=10_000, publish_interval=HOUR)

    monkeypatch.setitem(globals(), "RECORDS", sorted(RECORDS, key=lambda record: record["y"]))
    with monkeypatch.context() as full_disk, pytest.raises(OSError):
        full_disk.setattr(Store, "save", refuse)
        run()
    assert "sorted by its label" not in caplog.text
    run()
    assert "sorted by its label" in caplog.text


def test_each_step_gives_a_sign_of_life():
    def pulses(steps):
        return Watched(Pipe([0] * 2000, end=0), steps=steps).pulses.count(2000)

    assert pulses(40) >= pulses(10) + 30


def test_each_pass_fills_its_own_batches_and_resumes(tmp_path):
    (path := tmp_path / "data.jsonl").write_bytes(jsonl(RECORDS[:20_000]))
    flags = [*BASIC, "--passes", 2, "--max-batch-size", 12_000, "--state", tmp_path / "state"]
    done = streamdp("run", *flags, "--stdout", "all", "--publish-interval", 0, path)
    models = list(map(json.loads, done.stdout.splitlines()))
    assert [model["records"] for model in models] == [0, 12_000, 20_000, 32_000, 40_000]
    assert train(*flags, "--resume", path) == models[-1]


def test_a_batch_of_many_reads_is_known_again(tmp_path):
    flags = [*BASIC, "--state", tmp_path]
    train(*flags, stdin=jsonl(RECORDS[:20_000]))
    edited = [*RECORDS[:5], RECORDS[5] | {"y": 7}, *RECORDS[6:]]
    assert streamdp("run", *flags, "--resume", stdin=jsonl(edited)).returncode == 3
    for used in RECORDS[:200], RECORDS[9000:9500], RECORDS[19_800:21_000]:
        assert streamdp("run", *flags, "--append", "x", stdin=jsonl(used)).returncode == 3
    assert train(*flags, "--resume", stdin=jsonl(RECORDS[:21_000]))["records"] == 21_000


@pytest.mark.parametrize("fault", ["cut short", "damaged"])
def test_only_a_gzip_that_was_read_to_its_last_record_has_its_held_records_used(tmp_path, fault):
    """Damage is met in a block, and the count of records before a block tells their lengths."""
    whole, flags = jsonl(RECORDS[:20_000]), [*BASIC, "--state", tmp_path, "--resume"]
    packed = gzip.compress(whole, 1)
    done = streamdp("run", *flags, stdin=packed[:-8] + bytes(8 * (fault == "damaged")))
    assert done.returncode == 1 and fault in done.stderr
    assert ("read but not used" in done.stderr) == (fault == "damaged")
    stored = json.loads((tmp_path / "model.json").read_text())
    assert stored["records"] == 20_000 * (fault == "cut short")
    assert train(*flags, stdin=whole)["records"] == 20_000
