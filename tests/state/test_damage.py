"""A damaged state is refused, and no file of it is touched."""

import json
import os
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from streamdp import StreamdpError, codec
from streamdp.state.store import Store
from tests.support import (
    STREAMDP,
    files_in,
    jsonl,
    running,
    sphere,
    streamdp,
    train,
)

CAP = ["--person", "id", "--max-per-person", 1]
PEOPLE = [record | {"id": i} for i, record in enumerate(sphere(600))]


def execute(statement):
    def damage(path):
        with closing(sqlite3.connect(path)) as db, db:
            assert db.execute(statement).rowcount

    return damage


def replace_bytes(old, new):
    def damage(path):
        content = path.read_bytes()
        assert old in content
        path.write_bytes(content.replace(old, new))

    return damage


def flip_a_bit_of_the_key(path):
    with closing(sqlite3.connect(path)) as db:
        (key,) = db.execute("SELECT key FROM hash_key").fetchone()
    replace_bytes(key, bytes([key[0] ^ 1]) + key[1:])(path)


def cut(size):
    return lambda path: os.truncate(path, size)


DAMAGE = {
    "garbage": lambda path: path.write_bytes(b"garbage" * 1000),
    "emptied": cut(0),
    "one byte": cut(1),
    "cut": cut(5000),
    "deleted": lambda path: path.unlink(),
    "edited": execute("UPDATE checkpoints SET body = CAST(replace(body, '30', '10') AS BLOB)"),
    "rolled back": lambda path: shutil.copy(path.parent.parent / "old.db", path),
    "hash key": flip_a_bit_of_the_key,
    "no hash key": execute("DELETE FROM hash_key"),
    "a person": execute("DELETE FROM people WHERE hash = (SELECT min(hash) FROM people)"),
    "a count": execute("UPDATE people SET used = 0 WHERE hash = (SELECT min(hash) FROM people)"),
    "unconfirmed": execute("UPDATE checkpoints SET confirmed = 0"),
    "schema": replace_bytes(b"CREATE TABLE people", b"CREATE TAB\xffE people"),
    "a column": replace_bytes(b"used INTEGER", b"usee INTEGER"),
    "no version": execute("PRAGMA user_version = 0"),
    "model cut": lambda path: os.truncate(path.with_name("model.json"), 100),
}


def assert_refused(state, flags):
    before = files_in(state)
    done = streamdp("run", *flags, "--resume", stdin=jsonl(PEOPLE[:50]))
    assert (done.returncode, done.stdout) == (1, "") and "damaged" in done.stderr
    assert files_in(state) == before


def kill_after(records, flags):
    """This leaves SQLite's log behind."""
    with running("run", *flags, "--resume", "--publish-interval", 0, "--stdout", "all") as process:
        process.stdin.write(jsonl(PEOPLE[:records]))
        while (model := json.loads(process.stdout.readline()))["records"] < records:
            pass
    return model


@pytest.mark.parametrize("kind", DAMAGE)
def test_damaged_state_is_left_alone(tmp_path, plain, kind):
    state, flags = tmp_path / "state", [*plain(), *CAP]
    if kind == "rolled back":
        train(*flags, stdin=jsonl(PEOPLE[:10]))
        shutil.copy(state / "state.db", tmp_path / "old.db")
    train(*flags, "--resume", stdin=jsonl(PEOPLE[:30]))
    DAMAGE[kind](state / "state.db")
    assert_refused(state, flags)


@pytest.mark.parametrize("kind", ["one byte", "deleted", "garbage"])
@pytest.mark.parametrize("index", ["kept", "lost"])
def test_so_is_one_with_a_log_and_no_model(tmp_path, plain, kind, index):
    state = tmp_path / "state"
    kill_after(30, plain())
    (state / "model.json").unlink()
    if index == "lost":
        (state / "state.db-shm").unlink()
    DAMAGE[kind](state / "state.db")
    assert_refused(state, plain())


def test_a_lost_log_and_a_cut_model_are_refused(tmp_path, plain):
    state = tmp_path / "state"
    train(*plain(), stdin=jsonl(PEOPLE[:10]))
    kill_after(30, plain())
    (state / "state.db-wal").unlink()
    os.truncate(state / "model.json", 100)
    assert_refused(state, plain())


@pytest.mark.parametrize("lost", [["state.db-wal", "model.json"], ["state.db-shm"]])
def test_what_was_published_does_not_rest_on_the_log(tmp_path, plain, lost):
    published = kill_after(30, plain())
    for name in lost:
        (tmp_path / "state" / name).unlink()
    assert train(*plain(), "--resume", stdin=jsonl(PEOPLE[:30])) == published


def test_a_model_with_more_records_under_another_id_shows_a_rollback(tmp_path, plain):
    state = tmp_path / "state"
    model = train(*plain(), stdin=jsonl(PEOPLE[:10]))
    (state / "model.json").write_text(json.dumps(model | {"id": "0" * 32, "records": 30}))
    assert_refused(state, plain())


def test_no_flipped_bit_changes_what_a_state_holds_unnoticed(tmp_path, plain):
    state, rng = tmp_path / "state", random.Random(0)
    train(*plain(), *CAP, stdin=jsonl(PEOPLE))
    whole = (state / "state.db").read_bytes()
    with closing(sqlite3.connect(state / "state.db")) as db:
        people = [person for (person,) in db.execute("SELECT hash FROM people")]

    def held(content):
        for file in state.glob("state.db-*"):
            file.unlink()
        (state / "state.db").write_bytes(content)
        with closing(Store(state)) as store:
            checkpoints = codec.encode([store.load(confirmed=flag) for flag in (True, False)])
            return store.hash_key, checkpoints, store.read(people)

    intact, refused = held(whole), 0
    headers = [page + i for page in range(0, len(whole), 4096) for i in range(16)]
    written = [place for place, byte in enumerate(whole) if byte]
    for place in [*range(112), *headers, *rng.sample(written, 1500)]:
        content = bytearray(whole)
        content[place] ^= 1 << rng.randrange(8)
        try:
            assert held(content) == intact, place
        except StreamdpError:
            refused += 1
    assert len(intact[2]) == len(PEOPLE) and refused > 1000


@pytest.mark.parametrize("ending", ["stopped", "killed", "killed and copied"])
def test_a_statement_needs_no_right_to_write(tmp_path, plain, program, ending):
    state = tmp_path / "state"
    if ending == "stopped":
        train(*plain(), stdin=jsonl(PEOPLE[:30]))
    else:
        kill_after(30, plain())
    if ending == "killed and copied":
        (state / "state.db-shm").unlink()
    for path in *state.iterdir(), state:
        path.chmod(0o500)
    before = files_in(state)
    # Root may write anywhere, unless it gives up that capability.
    powerless = [] if os.getuid() else [program("setpriv"), "--bounding-set=-dac_override"]
    assert subprocess.run([*powerless, "touch", state / "probe"], capture_output=True).returncode
    command = [*powerless, *STREAMDP, "statement", "--state", state, "--json"]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["epsilon"] == 1 and files_in(state) == before
