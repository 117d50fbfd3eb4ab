"""Whatever happens to the parts between two runs, each record is used once."""

import json
import shutil
from datetime import datetime

import pytest

from streamdp.sources import used_parts
from streamdp.sources.table import Table
from streamdp.state.store import read_checkpoint
from tests.counting import uses
from tests.sources.tables import write
from tests.sources.test_repeats import CSV_STATE, table
from tests.support import files_in, running, streamdp, train

PARTS, SIZE = 4, 200


def rows(part, size=SIZE):
    """Each adds to the weight of its own part."""
    marks = {f"x{i}": int(i == part) for i in range(PARTS)}
    return [{"n": f"{part}-{i}", **marks, "y": 1} for i in range(size)]


def counts(model):
    return pytest.approx(uses(model), rel=0.01, abs=0.5)


@pytest.fixture(params=[".csv", ".parquet"])
def put(request, tmp_path):
    return lambda name, records: write(tmp_path / f"data/{name}{request.param}", records)


@pytest.fixture
def flags(plain, tmp_path):
    return [*plain(PARTS, epsilon=1e9), "--resume", tmp_path / "data"]


def assert_refused(flags, state, part):
    before = files_in(state)
    done = streamdp("run", *flags)
    assert (done.returncode, done.stdout) == (3, ""), done.stderr
    assert str(part) in done.stderr and files_in(state) == before


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("way_on", [["--resume"], ["--append", "lake"]])
def test_only_new_parts_are_read(flags, put, monkeypatch, way_on, passes):
    flags = [*flags[:-2], *way_on, flags[-1], "--passes", passes]
    put("b", rows(0))
    oldest = put("c", rows(1))
    train(*flags)
    oldest.unlink()
    new = put("a", rows(2)), put("d/e", rows(3))
    opened, original = set(), Table.open
    monkeypatch.setattr(
        Table, "open", lambda t, part, *a, **k: opened.add(part.path) or original(t, part, *a, **k)
    )
    model = train(*flags)
    assert counts(model) == [passes * SIZE] * PARTS and opened == set(map(str, new))
    put("c", rows(1))
    assert train(*flags) == model


def test_parts_may_be_renamed_moved_rotated_and_grown(flags, put, tmp_path):
    first = put("a", rows(0))
    put("b", rows(1, 3))
    put("c", rows(2, 50))
    train(*flags)
    first.rename(first.with_stem("z"))
    put("a", rows(3))
    put("c", rows(2))
    put("b", rows(1, 3)).rename(first.with_stem("y"))
    moved = shutil.move(tmp_path / "data", tmp_path / "moved")
    model = train(*flags[:-1], moved)
    assert model["records"] == 3 * SIZE + 3
    assert uses(model)[:2] == pytest.approx([SIZE, 3], abs=0.5)
    assert train(*flags[:-1], shutil.copytree(moved, tmp_path / "copied")) == model


@pytest.mark.parametrize("is_moved", [False, True])
@pytest.mark.parametrize(
    "changed",
    [rows(1)[:-1], rows(1)[::2] + rows(1)[1::2], [*rows(1)[:-1], rows(3)[0]], rows(3)],
    ids=["shorter", "shuffled", "edited", "replaced"],
)
def test_a_changed_part_is_refused_before_a_new_one_is_used(
    flags, put, tmp_path, changed, is_moved
):
    put("b", rows(0))
    put("c", rows(1))
    train(*flags)
    put("a", rows(2))
    part = put("c", changed)
    if is_moved:
        flags[-1] = shutil.move(tmp_path / "data", tmp_path / "moved")
    assert_refused(flags, tmp_path / "state", f"{part.name} has changed")


@pytest.mark.parametrize("is_used", [False, True])
@pytest.mark.parametrize("name", ["a", "z"])
@pytest.mark.parametrize(
    ("parts", "again"),
    [
        ([rows(0), rows(1)], rows(1)),
        ([rows(0, 10), rows(1)], rows(0, 10)),
        ([rows(0, 1) * 50, rows(1)], rows(0, 1) * 50),
        ([rows(0, 30), rows(1, 30)], rows(1, 30) + rows(2, 30) + rows(0, 30)),
        ([rows(0, 5), rows(1, 15), rows(2, 5)], rows(0, 5) + rows(1, 15) + rows(2, 5)),
    ],
    ids=["copy", "small copy", "copy of alike records", "compacted", "compacted from tiny parts"],
)
def test_records_that_another_part_holds_are_refused(
    flags, put, tmp_path, parts, again, name, is_used
):
    for number, records in enumerate(parts):
        put(f"p{number}", records)
    if is_used:
        train(*flags)
    put(name, again)
    assert_refused(flags, tmp_path / "state", "repeats records")
    assert train(*flags, "--new-records")["records"] == sum(map(len, [*parts, again]))


def test_so_are_parts_that_were_compacted_and_deleted(flags, put, tmp_path):
    old = put("a", rows(0)), put("b", rows(1))
    train(*flags)
    for part in old:
        part.unlink()
    assert_refused(flags, tmp_path / "state", put("all", rows(0) + rows(1) + rows(2)))


def test_tiny_parts_that_are_alike_are_all_used(flags, put):
    for name in "bc":
        put(name, rows(0, 2))
    train(*flags)
    for name in "ad":
        put(name, rows(0, 2))
    assert train(*flags)["records"] == 8


def test_one_file_may_become_one_of_several(flags, put, tmp_path):
    first = put("b", rows(0))
    train(*flags[:-1], first)
    put("a", rows(1))
    train(*flags)
    model = train(*flags[:-1], put("c", rows(2)))
    assert counts(model) == [SIZE, SIZE, SIZE, 0]
    assert streamdp("run", *flags[:-1], stdin="x0,x1,x2,x3,y\n1,0,0,0,1\n").returncode == 3


def test_so_may_the_file_of_the_last_release(tmp_path):
    state = shutil.copytree(CSV_STATE, tmp_path / "state")
    flags = ["--epsilon", 1, "--label", "y", "--ignore", "note", "--field", "n=raw"]
    flags += ["--state", state, "--resume", data := tmp_path / "data"]
    data.mkdir()
    (data / "a.csv").write_text(table(range(200, 230)))
    assert_refused(flags, state, "none of these files")
    (data / "b.csv").write_text(table([*range(100), 300]))
    (data / "copy.csv").write_text(table(range(30)))
    assert_refused(flags, state, "copy.csv")
    (data / "copy.csv").unlink()
    assert train(*flags)["records"] == 231
    (data / "b.csv").unlink()
    (data / "c.csv").write_text(table([*range(100), 300, 301]))
    assert train(*flags)["records"] == 232


def test_a_killed_run_goes_on_inside_its_part(flags, tmp_path):
    size, eager = 1000, ["--publish-interval", 0, "--stdout", "all"]
    names = "b.csv.gz", "c.parquet", "d.jsonl"
    parts = [write(flags[-1] / name, rows(number, size)) for number, name in enumerate(names)]
    for least in 100, size + 100:
        with running("run", *flags, *eager) as process:
            while json.loads(process.stdout.readline())["records"] < least:
                pass
        used = read_checkpoint(tmp_path / "state").learner.records
        assert least <= used < 3 * size
    parts[1].rename(parts[1].with_stem("z"))
    write(flags[-1] / "a.csv", rows(3, size))
    model = train(*flags)
    assert model["records"] == PARTS * size and counts(model) == [size] * PARTS


@pytest.mark.parametrize("more", [[], ["--new-records"]], ids=["scanned", "not scanned"])
@pytest.mark.parametrize("name", ["b.csv.gz", "b.parquet"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:20] + bytes(200) + data[220:]],
    ids=["cut short", "overwritten"],
)
def test_a_damaged_part_is_named_and_nothing_is_lost(flags, tmp_path, name, damage, more):
    write(tmp_path / "data/a.csv", rows(0))
    write(tmp_path / "data/c.csv", rows(2))
    sound = (part := write(tmp_path / "data" / name, rows(1))).read_bytes()
    part.write_bytes(damage(sound))
    done = streamdp("run", *flags, *more)
    assert done.returncode == 1 and str(part) in done.stderr.splitlines()[-1]
    part.write_bytes(sound)
    assert counts(train(*flags, *more)) == [SIZE, SIZE, SIZE, 0]


def test_parts_that_have_gone_are_forgotten_in_the_end(flags, tmp_path, monkeypatch):
    monkeypatch.setattr(used_parts, "MOST_ABSENT", 2)
    sizes = []
    for day in range(5):
        part = write(tmp_path / f"data/{day}.csv", rows(0, 50)[10 * day :][:10])
        train(*flags)
        sizes.append(len(read_checkpoint(tmp_path / "state").ledger.files["input/"].parts))
        part.unlink()
    assert sizes[1] < sizes[2] == sizes[4]


def test_a_warm_start_that_ignores_other_columns_knows_used_parquet(plain, tmp_path):
    records = [each | {"note": "x"} for each in rows(0, 1) + rows(0)]
    part = write(tmp_path / "data/a.parquet", records)
    train(*plain(PARTS), "--ignore", "note", part)
    for path in part, part.parent:
        new = ["--state", tmp_path / "new", "--warm-start", tmp_path / "state", path]
        assert_refused([*plain(PARTS), *new], tmp_path / "state", "repeats records")


@pytest.mark.parametrize("way", ["one run", "resumed", "appended"])
@pytest.mark.parametrize("suffixes", [(".csv", ".parquet"), (".parquet", ".jsonl")])
def test_a_table_that_comes_again_in_another_format_is_refused(flags, tmp_path, suffixes, way):
    flags, records = [*flags, "--ignore", "n"], rows(0, 30)
    typed = [each | {"at": datetime(2024, 1, 1, 9), "kg": 2.0, "note": None} for each in records]
    text = [{"kg": 2, "at": "2024-01-01 09:00:00.000"} | each for each in records]
    paths = [tmp_path / f"data/t{suffix}" for suffix in suffixes]
    write(paths[0], typed if suffixes[0] == ".parquet" else text)
    if way != "one run":
        train(*flags)
    write(paths[1], typed if suffixes[1] == ".parquet" else text)
    if way == "appended":
        flags[-4:-2] = "--append", "again", paths[1]
    assert_refused(flags, tmp_path / "state", "repeats records")


def test_records_that_come_in_a_cycle_are_no_repeat(flags, put):
    put("a", rows(0, 30) * 9)
    put("b", rows(0, 30) * 8)
    assert train(*flags)["records"] == 510
