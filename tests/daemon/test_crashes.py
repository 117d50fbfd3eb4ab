"""Restarts, and real processes that are really killed."""

import json
import random
import resource
import shutil
import signal
import time
from contextlib import suppress

import numpy as np
import pytest

from streamdp import Model
from streamdp.sensitive.batching import LONGEST_PIECE
from tests.counting import uses
from tests.harness import accuracy
from tests.support import (
    files_in,
    free_port,
    http,
    jsonl,
    running,
    served_model,
    sphere,
    streamdp,
    train,
    wait_for,
)

# A batch whose size the status shows exactly, and which is in work long enough to be met there.
BATCH, MANY_STEPS = 5 * LONGEST_PIECE, 500


@pytest.mark.slow
def test_fifty_kills_use_every_record_once_and_publish_no_step_twice(tmp_path, plain):
    count, rng = 120_000, random.Random(0)
    data = tmp_path / "data.jsonl"
    data.write_bytes(jsonl({f"x{i // 10 % 7}": 1, "y": 1} for i in range(count)))
    flags = [*plain(7, epsilon=1e5), "--resume", "--stdout", "all", data]
    model_file, printed = tmp_path / "state" / "model.json", tmp_path / "printed"
    seen = {}

    def note(*lines):
        for line in lines:
            assert seen.setdefault(json.loads(line)["step"], line) == line

    for kill in range(50):
        interval = ["--publish-interval", rng.choice([0, 0, 0.005])]
        with printed.open("wb") as out, running("run", *flags, *interval, stdout=out) as process:
            if kill % 5:  # for the stored model, or for a new one too
                wait_for(lambda lines=kill % 2: printed.read_bytes().count(b"\n") > lines)
            time.sleep(rng.uniform(0, 0.06 if kill % 5 else 0.25))
            process.kill()
            assert process.wait() == -signal.SIGKILL
        note(*printed.read_text().split("\n")[:-1])
        if model_file.exists():
            note(model_file.read_text().strip())
    assert max(seen) > 50

    note(*streamdp("run", *flags).stdout.splitlines())
    final = json.loads(seen[max(seen)])
    # One more step may close the last window, with no records.
    assert final["records"] == count and final["step"] - count // 10 in (0, 1)
    assert len({json.loads(line)["id"] for line in seen.values()}) == 1
    # The residual drifts from 1/2 as the weights grow, by the same factor in each column.
    expected = np.bincount(np.arange(count) // 10 % 7)
    assert uses(final) == pytest.approx(expected * (1 - expected * 0.125e-7), abs=0.8)


def status_of(port):
    return json.loads(http(port, "/v1/status")[1] or "{}")


def test_a_kill_among_the_steps_of_a_batch_loses_no_record_and_charges_no_person(tmp_path):
    port, path, state = free_port(), tmp_path / "data.jsonl", tmp_path / "state"
    path.write_bytes(jsonl(record | {"id": i} for i, record in enumerate(sphere(2 * BATCH))))
    flags = ["--epsilon", 1, "--label", "y", "--person", "id", "--max-per-person", 1, path]
    flags += ["--state", state, "--resume", "--max-batch-size", BATCH, "--publish-interval", 0]
    with running("run", *flags, "--steps", MANY_STEPS, "--listen", port) as process:
        wait_for(lambda: status_of(port).get("waiting") == BATCH)
        process.kill()
    before = json.loads((state / "model.json").read_text())
    assert before["records"] == 0

    after = list(map(json.loads, streamdp("run", *flags, "--stdout", "all").stdout.splitlines()))
    assert after[0] == before and [model["records"] for model in after] == [0, BATCH, 2 * BATCH]
    assert accuracy(Model.from_json(json.dumps(after[1])), sphere(1000, seed=1)) > 0.9


@pytest.mark.slow
def test_kills_all_through_a_file_use_each_held_batch_once(tmp_path):
    path, printed, rng, seen = tmp_path / "data", tmp_path / "printed", random.Random(0), {}
    path.write_bytes(jsonl(sphere(60_000)))
    flags = ["--epsilon", 1, "--label", "y", "--state", tmp_path / "state", "--resume", path]
    flags += ["--batch-size", 1000, "--publish-interval", 0, "--stdout", "all"]

    def note(lines):
        for line in lines:
            assert seen.setdefault(json.loads(line)["records"], line) == line

    for _ in range(8):
        with printed.open("wb") as out, running("run", *flags, stdout=out):
            wait_for(lambda: printed.read_bytes().count(b"\n") > 1)
            time.sleep(rng.uniform(0, 0.05))
        note(printed.read_text().split("\n")[:-1])
    note(streamdp("run", *flags).stdout.splitlines())
    assert sorted(seen) == list(range(0, 60_001, 1000))
    assert json.loads(seen[60_000])["step"] == 60


def test_a_batch_in_work_holds_up_no_request_and_is_finished_after_a_signal():
    port, records = free_port(), sphere(BATCH + 30)
    flags = ["--epsilon", 1, "--label", "y", "--batch-size", BATCH, "--steps", MANY_STEPS]
    with running("run", *flags, "--listen", port) as process:
        with open(process.stdin.fileno(), "wb", closefd=False) as pipe:
            pipe.write(jsonl(records[:BATCH]))
        wait_for(lambda: status_of(port).get("waiting") == BATCH)
        process.stdin.write(jsonl(records[BATCH:]))
        process.terminate()
        assert http(port, "/livez")[0] == http(port, "/v1/predict", b'{"x0": 1}')[0] == 200
        assert b"streamdp_waiting_records %d.0" % BATCH in http(port, "/metrics")[1]
        assert json.loads(process.stdout.read())["records"] == BATCH + 30 and process.wait() == 0


def test_a_signal_stops_a_pipe_that_flows_on_while_repeats_are_looked_for(tmp_path):
    port, records = free_port(), iter(sphere(9000, seed=1))
    flags = ["--epsilon", 1, "--label", "y", "--state", tmp_path]
    train(*flags, stdin=jsonl(sphere(500)))
    with running("run", *flags, "--append", "live", "--listen", port) as process:
        wait_for(lambda: served_model(port))
        with suppress(BrokenPipeError):
            for sent, record in enumerate(records):
                if sent == 100:
                    process.terminate()
                process.stdin.write(jsonl([record]))
                time.sleep(0.005)
        assert 600 <= json.loads(process.stdout.read())["records"] < 5000


def test_the_schedule_goes_on_after_a_restart(tmp_path, plain):
    flags = plain(epsilon=1e12)
    flags[1].write_text(flags[1].read_text() + 'schedule = "1/t"\n')
    records = sphere(200)
    whole = train(*flags[:2], stdin=jsonl(records))
    train(*flags, stdin=jsonl(records[:100]))
    resumed = train(*flags, "--resume", stdin=jsonl(records))
    assert resumed["weights"][0] == pytest.approx(whole["weights"][0], rel=1e-6)


def test_one_person_with_500_records_counts_3_times_across_a_kill(tmp_path, plain):
    port = free_port()
    flags = [*plain(2, epsilon=1e9), "--person", "id", "--max-per-person", 3, "--resume"]
    others = [{"id": f"someone {i}", "x1": 1, "y": 1} for i in range(29)]
    records = others[:8] + [{"id": "Jane Roe", "x0": 1, "y": 1}] * 500 + others[8:]
    with running("run", *flags, "--listen", port, "--publish-interval", 0) as process:
        process.stdin.write(jsonl(records[:15]))
        assert wait_for(lambda: served_model(port).get("records")) == 10
    final = train(*flags, stdin=jsonl(records))
    assert uses(final) == pytest.approx([3, 29], abs=0.01)
    assert (final["records"], final["privacy"]["unit"]) == (529, "person")
    assert not any(b"Jane" in data for data, _ in files_in(tmp_path / "state").values())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_uses_the_records_in_hand_and_stops_cleanly(plain, number):
    port = free_port()
    with running("run", *plain(), "--listen", port) as process:
        process.stdin.write(jsonl(sphere(25)))
        wait_for(lambda: served_model(port).get("records") == 20)
        process.send_signal(number)
        assert process.wait(30) == 0
        assert json.loads(process.stdout.read())["records"] == 25
        assert b"Traceback" not in process.stderr.read()


def test_a_signal_leaves_a_backlog_at_the_end_of_a_batch(tmp_path, plain):
    data = tmp_path / "data.jsonl"
    data.write_bytes(jsonl(sphere(1000)) * 100)
    with running(
        "run", *plain(batch_size=7), "--publish-interval", 0, "--stdout", "all", data
    ) as process:
        while json.loads(process.stdout.readline())["step"] < 2:
            pass
        process.terminate()
        last = json.loads(process.communicate(timeout=30)[0].splitlines()[-1])
    assert process.returncode == 0 and last["records"] % 7 == 0 and last["records"] < 100_000


def test_a_closed_output_pipe_stops_it_cleanly(plain):
    with running("run", *plain(), "--publish-interval", 0, "--stdout", "all") as process:
        process.stdout.readline()
        process.stdout.close()
        process.stdin.write(jsonl(sphere(50)))
        assert process.wait(30) == 0
        assert process.stderr.read() == b""


@pytest.mark.slow
def test_a_signal_stops_it_while_nobody_reads_its_output(plain):
    port = free_port()
    flags = [*plain(300, batch_size=1), "--publish-interval", 0, "--stdout", "all"]
    with running("run", *flags, "--listen", port) as process:
        process.stdin.write(jsonl(sphere(200)))
        wait_for(lambda: served_model(port).get("step"))
        process.terminate()
        assert process.wait(30) == 0


def test_used_state_needs_resume_or_append(plain):
    data = jsonl(sphere(30))
    first = train(*plain(), "--resume", stdin=data)
    refused = streamdp("run", *plain(), stdin=data)
    assert (refused.returncode, refused.stdout) == (3, "")
    assert "--resume" in refused.stderr and "--append" in refused.stderr
    assert train(*plain(), "--resume", stdin=data) == first
    second = train(*plain(), "--append", "monday", stdin=jsonl(sphere(15, seed=1)))
    assert second["records"] == 45
    assert train(*plain(), "--append", "monday", stdin=jsonl(sphere(15, seed=1))) == second
    assert train(*plain(), "--resume", stdin=jsonl(sphere(32)))["records"] == 47


def test_an_appended_input_cannot_be_read_again_with_resume(plain):
    data = jsonl(sphere(30))
    train(*plain(), "--append", "monday", stdin=data)
    for flags in [], ["--resume"]:
        refused = streamdp("run", *plain(), *flags, stdin=data)
        assert refused.returncode == 3 and "(--append monday)" in refused.stderr


def test_what_counts_as_a_record_cannot_change_on_resume(plain):
    data = "x0,x1,x2,note,y\n" + '1,0,0,"two\nlines",1\n' * 20
    train(*plain(), stdin=data)
    train(*plain(), "--append", "other", stdin=jsonl(sphere(5)))
    for change, words in ("--no-multiline", "the first 20 records"), ("--format=csv", "format"):
        refused = streamdp("run", *plain(), "--resume", change, stdin=data)
        assert refused.returncode == 3 and words in refused.stderr
    assert train(*plain(), "--resume", "--multiline", stdin=data)["records"] == 25


@pytest.mark.parametrize(
    ("change", "named"),
    [(["--epsilon", 2], "epsilon"), (["--seed", 1], "seed"), (["--classes", "0,1,2"], "classes")],
)
def test_a_restart_with_other_privacy_settings_is_refused(plain, change, named):
    train(*plain(), stdin=jsonl(sphere(10)))
    refused = streamdp("run", *plain(), *change, "--resume", stdin=jsonl(sphere(20)))
    assert (refused.returncode, refused.stdout) == (3, "") and named in refused.stderr


def test_a_first_try_that_met_no_record_binds_nothing(plain):
    assert (
        streamdp("run", *plain(), "--label", "typo", stdin="x0,x1,x2,y\n1,0,0,1\n").returncode == 2
    )
    assert train(*plain(), stdin="x0,x1,x2,y\n1,0,0,1\n")["records"] == 1


def test_a_second_writer_is_refused(plain):
    port = free_port()
    with running("run", *plain(), "--listen", port):
        wait_for(lambda: http(port, "/readyz")[0] == 200)
        second = streamdp("run", *plain(), "--resume", stdin=jsonl(sphere(10)))
    assert second.returncode == 3 and "another streamdp" in second.stderr


def test_copies_of_one_state_draw_different_noise(tmp_path, plain):
    train(*plain(), stdin=jsonl(sphere(10)))
    shutil.copytree(tmp_path / "state", tmp_path / "copy")
    models = [
        train(*plain(), "--state", tmp_path / name, "--resume", stdin=jsonl(sphere(20)))
        for name in ("state", "copy")
    ]
    assert models[0]["weights"] != models[1]["weights"]


def test_a_full_disk_publishes_nothing_uncommitted(tmp_path, plain):
    flags, records = [*plain(), "--publish-interval", 0, "--stdout", "all"], sphere(3000)
    data = jsonl(records)
    with running("run", *flags) as process:
        process.stdin.write(jsonl(records[:50]))
        before = [process.stdout.readline().decode().strip() for _ in range(3)]
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (10_000, 10_000))
        printed, errors = process.communicate(jsonl(records[50:100]), timeout=30)
    assert process.returncode == 1 and b"free space" in errors
    before += printed.decode().splitlines()
    after = streamdp("run", *flags, "--resume", stdin=data).stdout.splitlines()
    assert after[0] == before[-1] or json.loads(after[0])["step"] == len(before)
    assert len(before) > 2 and json.loads(after[-1])["records"] == 3000
