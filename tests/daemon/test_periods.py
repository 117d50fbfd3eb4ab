"""The whole daemon with --per, on a clock that the test sets, and killed in earnest."""

import json
import logging
import re
import sqlite3
import time
from contextlib import closing

import pytest

from streamdp import PrivacyError, SettingsError
from streamdp.config import make_settings
from streamdp.privacy.plan import Plan
from streamdp.schema.spec import ModelSpec
from tests.counting import uses
from tests.daemon.scripted import DAY, PEOPLE, Days, TwoTopics
from tests.support import (
    ROOT,
    files_in,
    free_port,
    http,
    jsonl,
    running,
    served_model,
    streamdp,
    wait_for,
)


def visits(count, axis=0):
    return [{"id": "Jane Roe", f"x{axis}": 1, "y": 1}] * count


def counted(model):
    return [round(each) for each in uses(model)]


def test_each_period_with_records_gives_one_cap_and_costs_one_epsilon(live):
    source = Days(5.7, visits(3), 6.6, visits(3), 6.8, "dry", visits(3, 1), 40, "dry", visits(3, 2))
    last = live(source)[-1]
    assert counted(last) == [2, 2, 2]
    assert (last["privacy"]["periods"], last["privacy"]["lifetime_epsilon"]) == (3, 3e9)


def test_in_a_backlog_a_period_ends_with_a_batch_and_not_with_a_read(live):
    models = live(Days(0, visits(4), 1.5, "held", visits(3, 1), visits(7, 2)))
    assert [model["records"] for model in models] == [0, 10, 10, 14]
    assert counted(models[-1]) == [2, 0, 2]


def test_a_clock_set_back_gives_no_second_cap(live):
    live(Days(10, visits(3), 11.1, "dry", 10.5, visits(3, 1), 11.5, "dry", visits(3, 2)))
    for day in 10.2, -400, 11.9:
        last = live(Days(day, visits(3, 2), 11.99, "dry", visits(3, 2)))[-1]
        assert (counted(last), last["privacy"]["periods"]) == ([2, 2, 0], 2)
    assert counted(live(Days(12, visits(3, 2)))[-1]) == [2, 2, 2]


@pytest.mark.parametrize("keep_unconfirmed", [True, False])
@pytest.mark.parametrize("day_of_restart", [0.5, 1.5])
@pytest.mark.parametrize("commit", [2, 3, 4, 5])
def test_a_crash_at_any_commit_around_a_boundary_gives_no_second_cap(
    live, commit, day_of_restart, keep_unconfirmed
):
    steps = visits(13), 1.5, "dry", visits(10), "crash"
    live(Days(0, *steps, crash_at_commit=commit))
    assert live.crashed
    again = visits(10), 1.6, "dry", visits(10), 0.9, "dry", visits(10)
    models = live(Days(day_of_restart, *again, keep_unconfirmed=keep_unconfirmed))
    assert models[-1]["privacy"]["periods"] == 2
    assert all(counted(model)[0] <= 2 * model["privacy"]["periods"] for model in models)
    assert counted(models[-1])[0] == 4 or not keep_unconfirmed


def test_topics_with_their_own_budgets_end_a_period_together(live):
    source = TwoTopics(0, visits(1, 1), 1.5, visits(10), visits(3, 1))
    models = live(source, topics=["t", "strict"], topic_epsilon={"strict": 1e9})
    assert [(counted(m), m["privacy"]["periods"]) for m in models[-2:]] == [
        ([1, 1, 0], 1),
        ([1, 3, 0], 2),
    ]


def test_the_counts_of_a_past_period_are_gone_from_the_disk(live, tmp_path):
    crowd = [{"id": i, "x0": 1, "y": 1} for i in range(3000)]
    live(Days(0, crowd), batch_size=1000)
    with closing(sqlite3.connect(tmp_path / "state" / "state.db")) as db:
        hashes = [
            each.to_bytes(8, signed=True) for (each,) in db.execute("SELECT hash FROM people")
        ]

    def traces():  # SQLite writes a row's key in groups of 7 bits, and then a whole last byte
        data = b"".join(data for data, _ in files_in(tmp_path / "state").values())
        ends = (
            bytes([0x80 | int.from_bytes(h) >> bit & 0x7F for bit in (43, 36, 29, 22, 15, 8)])
            + h[-1:]
            for h in hashes
        )
        return sum(end in data for end in ends)

    assert len(hashes) == 3000 and traces() > 2900
    found = []

    class Watched(Days):
        def poll(self, timeout):
            found.append(traces())
            return super().poll(timeout)

    live(Watched(0.5, 1.5, "dry", "dry"))
    assert found[0] > 2900 and found[1] == traces() == 0


def test_learning_stops_before_the_limit_and_stays_stopped(live, caplog):
    steps = visits(3), 1, "dry", visits(12, 1), 2, visits(30, 2), "dry"
    last = live(Days(0, *steps), lifetime_epsilon=2.5e9)[-1]
    assert (counted(last), last["records"]) == ([2, 2, 0], 23)
    assert last["privacy"]["lifetime_epsilon"] == 2e9
    assert live.status.phase == "paused" and "lifetime epsilon" in live.status.reason
    assert live(Days(0, visits(30, 2)), lifetime_epsilon=2.5e9)[-1] == last
    warned = [each for each in caplog.records if each.levelno == logging.WARNING]
    assert len(warned) == 2 and all("stopped for good" in each.message for each in warned)
    for changes in {"lifetime_epsilon": 9e9}, {}, {"lifetime_epsilon": 2.5e9, "per": "2d"}:
        with pytest.raises(PrivacyError, match="other settings"):
            live(Days(9, visits(3)), **changes)


def test_a_pause_inside_a_line_ends_no_period(plain):
    flags = ["--person", "id", "--max-per-person", 1, "--per", "0.001s", "--stdout", "all"]
    with running("run", *plain(), *flags, "--publish-interval", 0) as process:
        process.stdout.readline()
        data = jsonl(visits(7))
        process.stdin.write(data[:100])
        time.sleep(0.5)
        process.stdin.write(data[100:])
        while not (records := json.loads(process.stdout.readline())["records"]):
            pass
    assert records == 7


def test_a_real_daemon_keeps_its_periods_through_a_kill_and_serves_when_they_are_spent(tmp_path):
    port, state = free_port(), tmp_path / "state"
    flags = ["--epsilon", 1, "--delta", 1e-6, "--label", "y", "--state", state, "--listen", port]
    flags += ["--person", "id", "--max-per-person", 1, "--per", "0.3s", "--lifetime-epsilon", 2]
    flags += ["--publish-interval", 0, "--field", "x0=number"]

    def a_trickle_until(condition, name):
        with running("run", *flags, "--append", name) as process:
            wait_for(lambda: process.stdin.write(jsonl(visits(1))) and condition())
            return served_model(port), http(port, "/metrics")[1].decode(), predicts()

    def predicts():
        return http(port, "/v1/predict", b'{"x0": 1}')[0] == 200

    a_trickle_until(lambda: served_model(port).get("records"), "first")
    paused = b'"paused"'
    model, metrics, served = a_trickle_until(lambda: paused in http(port, "/v1/status")[1], "next")
    lifetime = Plan(1, 1e-6, finds_names=True).lifetime(3).epsilon
    assert served and model["privacy"]["lifetime_epsilon"] == lifetime < 2
    assert f"streamdp_privacy_lifetime_epsilon {lifetime}\n" in metrics
    names = "streamdp_privacy_\\w+"
    documented = re.findall(names, (ROOT / "docs/metrics.md").read_text())
    assert set(re.findall(names, metrics)) == set(documented)
    page = " ".join(streamdp("statement", "--state", state).stdout.split())
    assert "in 3 periods so far, and the lifetime figure is ε = 1.81, δ = 1.2e-06" in page
    assert "does not grow" not in page


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("5s", 5), ("90m", 5400), ("12h", 43_200), ("30D", 30 * DAY), (" 1.5 days", 1.5 * DAY)],
)
def test_a_duration_is_read_as_people_write_it(written, seconds):
    assert make_settings(epsilon=1, **PEOPLE | {"per": written}).privacy.per == seconds


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        *(({"per": each}, "units") for each in ("30", 30, "1M", "1mo", "-1d", "1,5h", "", "1h30m")),
        ({"per": "0s"}, "bad value for per"),
        ({"person": None, "max_per_person": None}, "per needs person"),
        ({"per": None, "lifetime_epsilon": 3}, "lifetime_epsilon needs per"),
        ({"lifetime_epsilon": 0.5}, "at least epsilon"),
    ],
)
def test_settings_that_could_mean_something_else_are_refused(changes, cause):
    with pytest.raises(SettingsError, match=cause):
        ModelSpec(make_settings(epsilon=1, **PEOPLE | changes))
