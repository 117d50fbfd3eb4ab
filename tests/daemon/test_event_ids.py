"""A repeat counts once, in files and across restarts."""

import hashlib
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from streamdp.privacy.events import EventIds, HeldIds
from streamdp.privacy.people import keyed_hashes
from streamdp.state.store import Store
from tests.counting import uses
from tests.daemon.scripted import PEOPLE, Days, TwoTopics
from tests.support import FIXTURES, files_in, jsonl, streamdp, train

IDS = ["--event-id", "event"]
TWO_BUDGETS = dict.fromkeys(PEOPLE) | {"event_id": "event", "event_window": 30}
TWO_BUDGETS |= {"topics": ["t", "strict"], "topic_epsilon": {"strict": 1e9}}


def events(ids, axis=0, **more):
    return [{"event": each, f"x{axis}": 1, "y": 1} | more for each in ids]


def test_a_repeat_keeps_its_slot_and_adds_nothing_in_any_input_or_spelling(tmp_path, plain):
    flags = [*plain(epsilon=1e9), *IDS]
    first = events(["order Jane", 7, 2**70, 2**70 + 1]) + events(["order Jane", "7"], 1)
    train(*flags, stdin=jsonl(first))
    table = f"Event,x0,x1,x2,y\n 7.0 ,,1,,1\n{2**70},,1,,1\n,,1,,1\n1.23457E+18,,1,,1\n8,,,1,1\n"
    done = streamdp("run", *flags, "--append", "table", stdin=table)
    model = train(*flags, "--append", "nothing new", stdin=jsonl(first))
    assert uses(model) == pytest.approx([4, 0, 1], abs=0.01) and model["records"] == 17
    assert model["privacy"]["event_window"] == 1_000_000
    for cause in "2 a repeat of an event", "1 missing event id", "may have lost digits":
        assert cause in done.stderr
    assert not any(b"Jane" in data for data, _ in files_in(tmp_path / "state").values())


def test_a_repeat_does_not_use_up_a_cap(plain):
    records = events([1, 1, 1, 2, 2], id="a") + events([1], 1, id="b") + events([3, 4], 2, id="b")
    flags = [*plain(epsilon=1e9), *IDS, "--person", "id", "--max-per-person", 2]
    assert uses(train(*flags, stdin=jsonl(records))) == pytest.approx([2, 0, 2], abs=0.01)


def test_ids_cost_no_noise_and_are_no_feature():
    def weights(*flags):
        rows = np.random.default_rng(0).normal(size=3000)
        table = "a,event,y\n" + "".join(f"{a},{i},{int(a > 0)}\n" for i, a in enumerate(rows))
        return train("--epsilon", 1, "--label", "y", "--seed", 0, *flags, stdin=table)["weights"]

    assert weights(*IDS) == weights("--ignore", "event")


def test_an_id_that_never_differs_is_pointed_out(plain):
    done = streamdp("run", *plain(), *IDS, stdin=jsonl(events(["same"] * 100)))
    assert "nearly every record repeats an event" in done.stderr


def test_the_window_holds_across_restarts_and_bounds_the_disk(tmp_path, plain):
    flags = [*plain(epsilon=1e9), *IDS, "--event-window", 100]
    train(*flags, stdin=jsonl(events(["old"], 1) + events(range(900)) + events(["new"], 2)))
    later = events(range(900, 999)) + events(["new"], 2) + events(["old"], 1)
    model = train(*flags, "--append", "later", stdin=jsonl(later))
    assert uses(model)[1:] == pytest.approx([2, 1], abs=0.01)
    with closing(sqlite3.connect(tmp_path / "state" / "state.db")) as db:
        assert db.execute("SELECT sum(length(hashes)) FROM events").fetchone()[0] <= 8 * 110


@pytest.mark.parametrize("window", [1, 50, 3000])
def test_against_a_plain_record_of_where_each_id_was_last(window):
    """Two topics' batches are open at once, and the memory is read back now and then."""
    rng, last_seen, slot = np.random.default_rng(window), {}, 0
    with closing(Store(None)) as store:
        for _ in range(12):
            ids, batches = EventIds(window, store.hash_key, store), [HeldIds(), HeldIds()]
            for _ in range(60):
                some = list(map(str, rng.integers(5 * window, size=rng.integers(1, 30))))
                for event, first in zip(some, ids.admit(some, batches[slot % 2]), strict=True):
                    slot += 1
                    assert first or event in last_seen
                    assert not first or slot - last_seen.get(event, -window) > window
                    last_seen[event] = slot
                if rng.random() < 0.5:
                    ids.settle(batches.pop(slot % 2))
                    batches.append(HeldIds())
            for batch in batches:
                ids.settle(batch)
            assert sum(len(run.hashes) for run in ids._runs) <= 1.125 * window + 300


def test_a_dropped_step_loses_no_event_and_shortens_no_window(live):
    settings = dict.fromkeys(PEOPLE) | {"event_id": "event", "event_window": 35}
    first, rest = events(range(9)) + events(["twice"], 1), events(range(10, 40))
    live(Days(0, first, "dry"), **settings)
    live(Days(0, rest, "dry", crash_at_commit=2), publish_interval=1, **settings)
    assert live.crashed
    again = Days(0, rest + events(["twice"], 1), keep_unconfirmed=False)
    assert uses(live(again, **settings)[-1]) == pytest.approx([39, 1, 0], abs=0.01)


def test_a_dropped_step_makes_the_state_forget_no_id(live):
    settings = dict.fromkeys(PEOPLE) | {"event_id": "event", "event_window": 30}
    rest = events(["twice"], 1) + events(range(10, 59))
    live(Days(0, events(range(9)) + events(["twice"], 1), "dry"), **settings)
    live(Days(0, rest, "dry", crash_at_commit=2), publish_interval=1, **settings)
    live(Days(0, "crash", keep_unconfirmed=False), **settings)
    assert uses(live(Days(0, rest), **settings)[-1]) == pytest.approx([58, 1, 0], abs=0.01)


def test_a_repeat_that_waits_in_a_slow_topic_is_still_known_after_a_crash(live):
    slow = events([*range(-9, 0), "twice", "twice"], 1)
    live(TwoTopics(0, slow, events(range(100)), "crash"), **TWO_BUDGETS)
    last = live(TwoTopics(0, slow[-1:]), **TWO_BUDGETS)[-1]
    assert uses(last) == pytest.approx([100, 10, 0], abs=0.01)


def test_so_is_one_that_is_read_again_many_windows_after_the_restart(live):
    slow = events(["twice"], 1)
    live(
        TwoTopics(0, events([*range(-9, 0), "twice"]), slow, events(range(10)), "crash"),
        **TWO_BUDGETS,
    )
    last = live(TwoTopics(0, events(range(10, 300)), slow), **TWO_BUDGETS)[-1]
    assert uses(last) == pytest.approx([310, 0, 0], abs=0.1)


def test_so_is_one_that_came_while_the_first_copy_was_in_an_open_batch(live):
    slow = events(["twice"], 1)
    live(TwoTopics(0, events(["twice"]), slow, events(range(99)), "crash"), **TWO_BUDGETS)
    last = live(TwoTopics(0, slow), **TWO_BUDGETS)[-1]
    assert uses(last) == pytest.approx([100, 0, 0], abs=0.01)


def test_so_is_one_that_a_restored_state_met_while_it_only_noted_ids(live):
    slow = events(["used after the backup"], 1)
    others = events(range(TWO_BUDGETS["event_window"] + 70))
    live(TwoTopics(0, slow, others, "crash", rolled_back=True), **TWO_BUDGETS)
    last = live(TwoTopics(0, slow), **TWO_BUDGETS)[-1]
    assert uses(last) == pytest.approx([70, 0, 0], abs=0.01)


@pytest.mark.parametrize("crash_at", range(100, 200, 10))
def test_a_crash_leaves_half_a_window_in_which_to_read_such_a_repeat_again(crash_at):
    def use(ids, some):
        ids.admit(list(map(str, some)), batch := HeldIds())
        ids.settle(batch)

    with closing(Store(None)) as store:
        ids = EventIds(100, store.hash_key, store)
        use(ids, ["twice"])
        ids.admit(["twice"], HeldIds())
        for event in range(crash_at):
            use(ids, [event])
        ids = EventIds(100, store.hash_key, store)
        for event in range(50):
            use(ids, [-event])
        assert not ids.admit(["twice"], HeldIds())[0]


def test_a_first_copy_that_a_crash_left_unused_counts_though_a_repeat_waited_too():
    with closing(Store(None)) as store:
        ids = EventIds(100, store.hash_key, store)
        ids.admit(["twice"], HeldIds())
        ids.admit(["twice"], HeldIds())
        ids.admit(["other"], closed := HeldIds())
        ids.settle(closed)
        ids = EventIds(100, store.hash_key, store)
        assert ids.admit(["twice", "twice", "other"], HeldIds()).tolist() == [True, False, False]


UUID = "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d"
SPELLINGS = [UUID, UUID.upper(), UUID.replace("-", ""), f"{{{UUID}}}", f"urn:uuid:{UUID}"]


@pytest.mark.parametrize("unit", [["--event-id=id"], ["--person=id", "--max-per-person=1"]])
def test_a_uuid_is_one_key_in_any_spelling_and_other_texts_are_not(plain, unit):
    digits = "00000000-0000-0000-0000-000000000012"
    others = ["order-2025-01-01-000000aB", "order-2025-01-01-000000Ab", UUID.replace("d", "e")]
    keys = [SPELLINGS, [digits, digits.replace("-", "")], others]
    records = [{"id": key, f"x{axis}": 1, "y": 1} for axis in range(3) for key in keys[axis]]
    model = train(*plain(epsilon=1e9), *unit, stdin=jsonl(records))
    assert uses(model) == pytest.approx([1, 1, 3], abs=0.01)


def test_the_hash_key_of_a_released_state_still_gives_the_hashes_that_it_stored(tmp_path):
    with closing(Store(shutil.copytree(FIXTURES / "release-1.1.0/state", tmp_path / "s"))) as store:
        key = store.hash_key
    stored = (hashlib.blake2b(each.encode(), key=key, digest_size=8) for each in SPELLINGS)
    expected = [int.from_bytes(each.digest(), signed=True) for each in stored]
    assert list(keyed_hashes(SPELLINGS, key)) == expected


def test_ids_that_join_two_numbers_with_a_point_stay_apart(plain):
    table = "event,x0,y\n" + "".join(f"3.{offset},1,1\n" for offset in [*range(120), 10])
    assert uses(train(*plain(1, epsilon=1e9), *IDS, stdin=table)) == pytest.approx([120], abs=0.01)


def test_a_warm_start_drops_the_field_that_has_become_the_id(tmp_path):
    flags, old = ["--epsilon", 1, "--label", "y"], tmp_path / "old.json"
    old.write_text(streamdp("run", *flags, stdin="event,a,y\n1,2,0\n").stdout)
    new = train(*flags, *IDS, "--warm-start", old, stdin="event,a,y\n2,2,0\n")
    assert "event:" in old.read_text() and not [t for t in new["terms"] if "event" in t]


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM events WHERE slots = 10",
        "UPDATE events SET hashes = zeroblob(80)",
        "UPDATE events SET slots = slots - 1",
        "UPDATE marks SET body = CAST(replace(body, 'true', 'false') AS BLOB)",
        "DELETE FROM marks",
        "DROP TABLE events; DROP TABLE marks",
    ],
)
def test_damage_to_the_ids_or_the_period_is_refused(tmp_path, plain, damage):
    flags = [*plain(), *IDS, "--person", "id", "--max-per-person", 1, "--per", "1d", "--resume"]
    train(*flags, stdin=jsonl(events(range(30), id="a")))
    with closing(sqlite3.connect(tmp_path / "state" / "state.db")) as db:
        db.executescript(damage)
    before = files_in(tmp_path / "state")
    done = streamdp("run", *flags, stdin=jsonl(events(range(40), id="a")))
    assert (done.returncode, done.stdout) == (1, "") and "damaged" in done.stderr
    assert files_in(tmp_path / "state") == before


WORKERS = ["--kafka", "127.0.0.1:1", "--topic", "t", "--group", "g", "--model-topic", "m"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["worker", *IDS, *WORKERS, "--updates-topic", "u"], "cannot be combined with workers"),
        (["run", *IDS, *WORKERS, "--updates-topic", "u"], "cannot be combined with workers"),
        (["run", *IDS, "--passes", 2, __file__], "passes cannot be combined"),
        (["run", "--event-id", "y"], "cannot be the label"),
        (["run", *IDS, "--field", "event=number"], "cannot also be a feature"),
        (["run", "--event-window", 5], "needs event_id"),
    ],
)
def test_what_cannot_be_kept_exact_is_refused(arguments, cause):
    done = streamdp(*arguments, "--epsilon", 1, "--label", "y")
    assert done.returncode == 2 and cause in done.stderr
