"""Events that the real broker delivers twice."""

import json
import random
import shutil

import numpy as np
import pytest

from tests.service.conftest import EXACT
from tests.service.test_crashes import uses

AXES, KILLS, EVENTS_PER_LIFE, PARTITIONS = 100, 10, 600, 3


@pytest.fixture
def exact(pipeline):
    """The weights then count the events on each axis."""
    features = "\n".join(f'x{i} = "raw"' for i in range(AXES))
    config = EXACT.format(epsilon=1e9, features=features, batch_size=10)
    (pipeline.folder / "streamdp.toml").write_text(config)
    return pipeline


def event(number):
    return json.dumps({"id": f"event {number}", f"x{number % AXES}": 1, "y": 1}).encode()


@pytest.mark.timeout(300)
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
