"""Going back: the models that a state keeps, and a new state that begins from one."""

import itertools
import json
from datetime import UTC, datetime

import pytest

from streamdp import Model
from streamdp.clock import ManualClock
from streamdp.state.history import History
from tests.support import jsonl, streamdp, train
from tests.synthetic import auc_of, fading, shops

HOUR, DAY = 3600, 86_400


def kept(folder):
    """When each was published. The files must hold just that, and be named by it."""
    times = []
    for path in sorted((folder / "history").glob("*Z.json")):
        times.append(float(path.read_text()))
        assert datetime.strptime(path.stem, "%Y-%m-%dT%H%M%S.%f%z") == datetime.fromtimestamp(
            times[-1], UTC
        )
    return times


def publish_for(history, clock, seconds, pause):
    for _ in range(seconds // pause):
        clock.sleep(pause)
        history.publish(str(clock.now).encode())


def test_it_thins_to_hours_days_and_months_and_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    history = History(tmp_path, clock := ManualClock())
    publish_for(history, clock, 800 * DAY, 2 * DAY)
    publish_for(history, clock, 40 * DAY, 6 * HOUR)
    publish_for(history, clock, 2 * DAY, 60)
    times = kept(tmp_path)
    assert len(times) <= 75 and clock.now - times[0] > 300 * DAY
    for period, count in (HOUR, 24), (DAY, 31):
        assert {clock.now // period - time // period for time in times} >= set(range(1, count + 1))


def test_the_last_model_before_a_lull_or_a_stop_is_kept_and_a_long_stop_loses_none(tmp_path):
    history = History(tmp_path, clock := ManualClock())
    publish_for(history, clock, 3 * HOUR + 120, 60)
    last = clock.now
    clock.sleep(HOUR)
    history.check()
    before = kept(tmp_path)
    assert before[-1] == last
    (tmp_path / "history/mine.json").write_text("{}")
    publish_for(history, clock, 90 * DAY, 90 * DAY)
    publish_for(history, clock, 1, 1)
    history.close()
    assert kept(tmp_path)[-1] == clock.now and len(kept(tmp_path)) >= len(before)
    assert last in kept(tmp_path) and (tmp_path / "history/mine.json").exists()


def test_a_history_that_cannot_be_written_stops_nothing(tmp_path, caplog):
    (tmp_path / "history").write_text("in the way")
    publish_for(History(tmp_path, clock := ManualClock()), clock, HOUR, HOUR)
    assert "cannot keep this model" in caplog.text


def test_back_to_the_model_before_bad_labels(tmp_path):
    usual = ["--epsilon", 2, "--label", "y"]
    good, test = fading(25_000, 3, 0.3)[0], fading(3000, 3, 0.3, seed=1)[0]
    first = [*usual, "--state", tmp_path / "first", "--append"]
    done = streamdp("run", *first, "good", stdin=jsonl(good))
    assert done.stderr.splitlines()[-1].startswith("streamdp: The model beats its base rate: AUC")
    train(*first, "bad", stdin=jsonl(r | {"y": 1 - r["y"]} for r in fading(40_000, 3, 0.3, 2)[0]))
    earlier, last = sorted((tmp_path / "first/history").iterdir())
    assert earlier.read_text() == done.stdout
    assert last.read_text() == (tmp_path / "first/model.json").read_text()
    assert auc_of(Model.load(last), test) < 0.5

    second = [*usual, "--state", tmp_path / "second", "--warm-start", earlier, "--ignore", "x2"]
    new = jsonl(fading(300, 3, 0.3, seed=3)[0])
    for more, words in (["--epsilon", 1], "looser"), (["--append", "good"], "--append name"):
        refused = streamdp("run", *second, *more, stdin=new)
        assert (refused.returncode, refused.stdout) == (3, "") and words in refused.stderr
    model = train(*second, "--append", "new", stdin=new)
    assert model["records"] == 300 and auc_of(Model.from_json(json.dumps(model)), test) > 0.8
    statement = streamdp("statement", "--state", tmp_path / "second").stdout
    assert Model.load(earlier).id in statement

    earlier.unlink()
    again = train(*second, "--append", "newer", stdin=jsonl(fading(300, 3, 0.3, seed=4)[0]))
    assert (again["id"], again["records"]) == (model["id"], 600)


@pytest.mark.parametrize("passes", [1, 2])
def test_the_inputs_of_every_model_before_a_warm_start_stay_refused(tmp_path, passes):
    path, seeds = tmp_path / "records.jsonl", itertools.count()

    def run(state, origin, *flags, again=False):
        if not again:
            path.write_bytes(jsonl(fading(600, 3, 0.3, seed=next(seeds))[0]))
        flags += ("--warm-start", tmp_path / origin / "model.json") if origin else ()
        usual = ["--epsilon", 4, "--label", "y", "--passes", passes, "--state", tmp_path / state]
        return streamdp("run", *usual, *flags, path)

    def assert_refused(done, words):
        assert (done.returncode, done.stdout) == (3, "") and words in done.stderr

    assert run("a", None, "--resume").returncode == 0
    assert run("a", None, "--append", "monday").returncode == 0
    assert_refused(run("b", "a", "--resume"), "--resume cannot skip")
    assert run("b", "a", "--append", "tuesday").returncode == 0
    assert_refused(run("b", None, "--append", "monday"), "this --append name")
    assert_refused(run("c", "b", "--append", "monday"), "this --append name")
    assert_refused(run("c", "b", "--resume"), "--resume cannot skip")
    assert run("c", "b").returncode == 0
    assert run("c", "b", "--resume", again=True).returncode == 0  # its own input, by now


def test_a_run_ends_with_a_warning_if_its_model_has_learned_nothing():
    records = jsonl(shops(15_000, 0, -1))
    done = streamdp("run", "--epsilon", 2, "--label", "y", "--seed", 1, stdin=records)
    assert "warning: The model is no better than its base rate" in done.stderr.splitlines()[-1]
