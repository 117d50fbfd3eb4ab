"""Several files, or a folder, are read as one table."""

import os
import resource
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamdp.config import make_settings
from streamdp.daemon.inputs import FileInput, open_files
from streamdp.daemon.job import open_job
from streamdp.errors import SettingsError, StreamdpError
from streamdp.sources.parts import list_parts
from streamdp.sources.passes import PassesSource
from tests.formats.helpers import drain
from tests.sources.tables import SEEDED, answers, learned, visits, write, write_parts
from tests.support import streamdp, train

RECORDS = visits(2400)
FORMATS = ".csv", ".parquet", ".csv.gz"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(*SEEDED, write(tmp_path_factory.mktemp("whole") / "all.csv", RECORDS))


def without(name, records):
    return [{key: value for key, value in each.items() if key != name} for each in records]


def test_parts_give_the_model_and_the_scores_of_one_file(tmp_path, model):
    parts = write_parts(folder := tmp_path / "data", RECORDS, 8, FORMATS)
    write(parts[3], [dict(reversed(each.items())) for each in RECORDS[900:1200]])
    (folder / "empty.csv").write_text("age,city,y\n")
    write(folder / "empty.parquet", [])
    assert learned(train(*SEEDED, folder)) == learned(model)
    assert learned(train(*SEEDED, *reversed(parts))) == learned(model)
    write(folder / "part-0007.parquet", RECORDS[2100:]).rename(folder / "part-0007")
    parts[0].unlink()
    write(folder / "part-0000.jsonl", RECORDS[:300])
    whole = write(tmp_path / "all.csv", RECORDS)
    assert answers(tmp_path, model, folder) == answers(tmp_path, model, whole)


def test_the_list_is_sorted_and_has_each_file_of_records_once(tmp_path):
    records = ["_day=1/x", "a/b/z.csv", "a-b.csv", "b.csv", "manifests.csv", "success/x.csv"]
    others = ["_SUCCESS", ".b.csv.crc", "b.csv.crc", "_temporary/0/p.csv", ".git/x", "a/_metadata"]
    others += ["README.md", "manifest.json", "c.csv._COPYING_", "s/state.db", "s/model.json"]
    others += ["s/history/1.json"]
    for name in records + others:
        write(tmp_path / name, RECORDS[:1])
    (tmp_path / "empty.csv").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "link.csv").symlink_to(tmp_path / "b.csv")
    os.link(tmp_path / "b.csv", tmp_path / "twin.csv")
    skipped = {tmp_path / "loop", tmp_path / "empty.csv"}
    again = [tmp_path / "b.csv", tmp_path, f"{tmp_path}/a/..", tmp_path]
    for paths in [tmp_path], again, set(tmp_path.iterdir()) - skipped:
        found = list_parts(list(map(str, paths)))
        assert [os.path.relpath(part.path, tmp_path) for part in found] == records


def test_a_later_part_may_add_or_lack_a_column(tmp_path):
    write(tmp_path / "data/a.csv", without("city", RECORDS[:400]))
    write(tmp_path / "data/b.parquet", RECORDS[400:2000])
    write(tmp_path / "data/c.csv", [{"Y": r["y"], "CITY": r["city"]} for r in RECORDS[2000:]])
    whole = [r | {"city": None} for r in RECORDS[:400]] + RECORDS[400:2000]
    whole = write(tmp_path / "all.csv", whole + [r | {"age": None} for r in RECORDS[2000:]])
    for declared in [], ["--field", "city=category"]:
        model = train(*SEEDED, *declared, tmp_path / "data")
        assert learned(model) == learned(train(*SEEDED, *declared, whole))
    assert answers(tmp_path, model, tmp_path / "data") == answers(tmp_path, model, whole)
    done = streamdp("run", *SEEDED, "--field", "town=category", tmp_path / "data")
    assert done.returncode == 2 and "every file lacks the column 'town'" in done.stderr


@pytest.mark.parametrize("name", ["b.csv", "b.parquet"])
def test_a_part_without_the_label_is_named_before_anything_is_learned(tmp_path, name):
    write(tmp_path / "a.csv", RECORDS)
    write(tmp_path / name, without("y", visits(100, seed=1)))
    done = streamdp("run", *SEEDED, "--stdout", "all", tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert name in done.stderr and "label column 'y'" in done.stderr


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
@pytest.mark.parametrize("key", ["city", "y"])
def test_the_name_of_a_folder_gives_its_records_a_field(tmp_path, suffix, key):
    records = [r | {"city": r["city"].replace("Oslo", 'Os/lo, "N"')} for r in RECORDS]
    records.sort(key=lambda record: record[key])
    for value in {record[key] for record in records}:
        folder = tmp_path / "run=7" / f"{key}={str(value).replace('/', '%2F')}"
        write(folder / f"p{suffix}", without(key, [r for r in records if r[key] == value]))
    whole = write(tmp_path / f"all{suffix}", records)
    model = train(*SEEDED, tmp_path / "run=7")
    assert learned(model) == learned(train(*SEEDED, whole)) and model["offsets"] == {"input/": 2400}
    scored = answers(tmp_path, model, whole, "--keep", "city")
    assert answers(tmp_path, model, tmp_path / "run=7", "--keep", "city") == scored
    first = min((tmp_path / "run=7").iterdir())
    assert answers(tmp_path, model, first / f"p{suffix}", "--keep", "city")[0] == scored[0]


@pytest.mark.parametrize("rows", ["Ann,Rome\nBo,Bern\n", "Ann,NO\nBo,NO\n"])
def test_a_record_is_no_header_where_folders_name_the_label(tmp_path, rows):
    for label, text in enumerate([rows, rows.replace("Ann", "Cy").replace("Rome", "Oslo")]):
        (tmp_path / f"y={label}").mkdir()
        (tmp_path / f"y={label}/p.csv").write_text(text)
    for path in tmp_path, tmp_path / "y=0/p.csv":
        done = streamdp("run", *SEEDED, "--stdout", "all", path)
        assert done.returncode == 2 and "--columns" in done.stderr
        assert "Ann" not in done.stdout + done.stderr
    assert train(*SEEDED, "--columns", "name,place", tmp_path)["records"] == 4


def test_folders_by_label_that_are_longer_than_a_batch_are_warned_of(tmp_path):
    records = visits(8000)
    for label in 0, 1:
        write(tmp_path / f"y={label}/p.csv", without("y", [r for r in records if r["y"] == label]))
    assert "by their label" in streamdp("run", *SEEDED, "--max-batch-size", 2000, tmp_path).stderr
    assert "warning" not in streamdp("check", *SEEDED, tmp_path).stderr


def test_check_tries_every_part_and_the_log_names_one_without_its_values(tmp_path):
    write(tmp_path / "a.csv", RECORDS[:2000])
    write(tmp_path / "b.parquet", [RECORDS[0] | {"y": 7, "late": 1}])
    write(tmp_path / "ward=ICU/c.jsonl", [RECORDS[1], RECORDS[2] | {"y": 7}])
    for command in "run", "check":
        log = streamdp(command, *SEEDED, tmp_path).stderr
        assert f"(row 1 of {tmp_path}/b.parquet)" in log and "ICU" not in log
        assert f"(line 2 of file 3, {tmp_path}/ward=*/c.jsonl)" in log
    assert "998 of 1000 records can be used" in log


def test_many_parts_need_few_open_files(tmp_path):
    write_parts(tmp_path / "data", RECORDS[:600], 200, FORMATS)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 40, limits[1]))  # noqa: PTH208
    try:
        assert train(*SEEDED, "--state", tmp_path / "state", tmp_path / "data")["records"] == 600
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_what_cannot_be_a_part_is_named(tmp_path):
    part = write(tmp_path / "data/a.csv", RECORDS[:9])
    os.mkfifo(tmp_path / "pipe")
    for other in "pipe", "absent":
        done = streamdp("run", *SEEDED, part, tmp_path / other)
        assert done.returncode == 2 and f"{tmp_path}/{other}" in done.stderr
    shutil.move(part, tmp_path / "data/_SUCCESS")
    assert "holds no records" in streamdp("run", *SEEDED, tmp_path / "data").stderr


def test_first_records_that_share_a_cell_are_no_header(tmp_path):
    for y, first in enumerate(["jane@example.org,Leeds,asthma", "joe@example.org,Leeds,gout"]):
        (folder := tmp_path / f"y={y}").mkdir()
        (folder / "p.csv").write_text(first + "".join(f"\nm{y}x{i},t{i},n{i}" for i in range(50)))
    with pytest.raises(SettingsError, match="name their columns with --columns"):
        drain(open_files(make_settings(epsilon=1, label="y"), [str(tmp_path)]))


@pytest.mark.parametrize("rotate", [os.replace, shutil.copyfile])
def test_a_part_that_is_replaced_during_a_run_is_not_read(tmp_path, rotate):
    parts = [write(tmp_path / f"{i}.jsonl", RECORDS[i::3]) for i in range(3)]
    source = open_files(make_settings(epsilon=1, label="y"), [str(tmp_path)])
    assert len(source.poll(1)[0].payloads) == 800
    with parts[1].open("a") as file:
        file.write('{"y": 1}\n')
    rotate(parts[0], parts[2])
    assert len(source.poll(1)[0].payloads) == 801
    with pytest.raises(StreamdpError, match=r"2\.jsonl was replaced"):
        drain(source)


def test_all_passes_read_the_parts_that_the_first_one_checked(tmp_path, monkeypatch):
    first, open_next = write(tmp_path / "a.jsonl", RECORDS[:900]), PassesSource._open_next

    def with_a_copy(source):
        open_next(source)
        shutil.copyfile(first, tmp_path / "b.jsonl")

    monkeypatch.setattr(PassesSource, "_open_next", with_a_copy)
    settings = make_settings(epsilon=1, label="y", passes=2)
    with open_job(settings, FileInput((str(tmp_path),))) as job:
        job.run()
    assert job.progress().split()[1] == "1,800"


@pytest.mark.parametrize(
    "odd",
    [
        {"v": [1, 2, "\ud83d"]},
        {"at": f"2024-01-01 00:00:00.{'0' * 500_000}x"},
        {"k" * 200_000: [1] * 200_000},
    ],
)
def test_an_odd_first_record_neither_stops_nor_stalls_a_run(tmp_path, odd):
    path = write(tmp_path / "a.jsonl", [odd | {"y": 1}, *RECORDS[:99]])
    assert train(*SEEDED, path)["records"] == 100


def test_a_key_that_parquet_holds_as_a_short_float_is_refused(tmp_path):
    pq.write_table(pa.table({"id": pa.array([1.0], pa.float32()), "y": [1]}), tmp_path / "a.pq")
    with pytest.raises(SettingsError, match="'id' is a 32-bit float"):
        drain(open_files(make_settings(epsilon=1, label="y", event_id="id"), [str(tmp_path)]))
