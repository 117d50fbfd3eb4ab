"""Events that the real broker delivers twice."""

import json
import random
import shutil

import numpy as np
import pytest

from tests.counting import AXES, uses
from tests.support import streamdp

KILLS, EVENTS_PER_LIFE, PARTITIONS = 10, 640, 3


def event(number):
    return json.dumps({"id": f"event {number}", f"x{number % AXES}": 1, "y": 1}).encode()


@pytest.mark.slow
def test_every_event_sent_twice_counts_once_through_ten_kills(exact):
    exact.create(PARTITIONS)
    rng, total = random.Random(0), (KILLS + 1) * EVENTS_PER_LIFE
    # A second copy comes at once, or a few lives later, and mostly in another partition.
    times = [(n + later, n) for n in range(total) for later in (0, rng.choice([0, 30, 1500]))]
    copies = [event(number) for _, number in sorted(times)]
    mid_stream = 0
    for life in range(KILLS + 1):
        start, sent = (2 * EVENTS_PER_LIFE * n for n in (life, life + 1))
        for partition in range(PARTITIONS):
            exact.produce(copies[start + partition : sent : PARTITIONS], partition)
        daemon = exact.run("--event-id", "id", "--publish-interval", 0, batch=20)
        if life < KILLS:
            wanted = start + rng.randrange(EVENTS_PER_LIFE)
            daemon.until(lambda d=daemon, wanted=wanted: d.model().get("records", -1) > wanted)
            daemon.kill()
            mid_stream += sum(exact.group_offsets().values()) < sent
    model = daemon.reach(2 * total)
    assert uses(model, 20) == pytest.approx(np.full(AXES, total / AXES), abs=0.01)
    assert mid_stream, "no kill met the daemon at work"


@pytest.mark.slow
def test_a_restored_state_predicts_and_learns_again_after_a_window(exact):
    flags = "--event-id", "id", "--event-window", 50
    exact.create()
    exact.produce(list(map(event, range(10))))
    exact.learn(10, *flags)
    shutil.copytree(exact.folder / "state", exact.folder / "backup")
    exact.produce(list(map(event, range(10, 20))))
    exact.learn(20, *flags)

    # The backup has never met these ten. It is killed while it waits, and must go on waiting.
    exact.produce(list(map(event, [*range(20, 30), *range(10, 20)])))
    daemon = exact.run(*flags, state="backup")
    daemon.reach(30)
    assert daemon.status()["phase"] == "paused" and "ids" in daemon.status()["reason"]
    daemon.kill()
    exact.produce(list(map(event, [*range(30, 60), *range(10, 20), *range(60, 70)])))
    daemon = exact.run(*flags, state="backup")
    model = daemon.reach(80)
    daemon.until(lambda: daemon.status()["phase"] == "learning")
    assert np.flatnonzero(uses(model).round()).tolist() == [*range(10), *range(60, 70)]

    daemon.stop()
    exact.produce(list(map(event, range(60, 70))))
    origin = exact.folder / "backup" / "model.json"
    warm = exact.learn(10, *flags, "--warm-start", origin, state="warm")
    assert uses(warm) == pytest.approx(uses(model), abs=0.01)


@pytest.mark.slow
def test_a_warm_start_from_a_folder_takes_over_its_ids_and_learns_at_once(exact):
    exact.create()
    exact.produce(list(map(event, range(10))))
    exact.learn(10, "--event-id", "id")
    exact.produce(list(map(event, range(20))))
    warm = exact.learn(20, "--event-id", "id", "--warm-start", exact.folder / "state", state="new")
    assert uses(warm) == pytest.approx([1] * 20 + [0] * (AXES - 20), abs=0.01)


def row(number, wrap):
    key = json.dumps({"id": number}).encode()
    return key, json.dumps(wrap({f"x{number}": 1, "y": 1})).encode()


def created(number):
    return row(number, lambda after: {"op": "c", "before": None, "after": after})


def connected(number):
    return row(number, lambda payload: {"schema": {"type": "struct"}, "payload": payload})


@pytest.mark.slow
def test_a_row_that_debezium_sends_again_counts_once_across_a_restart(exact, each_client):
    other = f"{exact.topic}-other"
    exact.create()
    exact.create(topic=other)
    keyless = [(key, created(20)[1]) for key in [None, None, None, *[b'{"payload":null}'] * 2]]
    exact.produce([*map(created, [*range(10), *range(5)]), *keyless])
    exact.learn(20, "--debezium")
    exact.produce(list(map(created, range(5, 15))))
    exact.produce([(created(0)[0], created(30)[1])] * 10, topic=other)  # another table's row 0
    model = exact.learn(40, "--debezium", topic=f"{exact.topic},{other}")
    assert uses(model)[[*range(15), 20, 30]] == pytest.approx([1] * 15 + [5, 1], abs=0.01)
    facts = json.loads(streamdp("statement", "--state", exact.folder / "state", "--json").stdout)
    assert "topic and key" in facts["events"]["claim"]


def test_connect_counts_a_key_once_unless_its_messages_are_said_to_be_events(exact):
    exact.create()
    exact.produce(list(map(connected, [0, 1] * 5)))
    assert uses(exact.learn(10, "--connect-json"))[:2] == pytest.approx([1, 1], abs=0.01)
    exact.produce(list(map(connected, [0, 1] * 5)))
    model = exact.learn(20, "--connect-json", "--new-records")
    assert uses(model)[:2] == pytest.approx([6, 6], abs=0.01)
