"""No slip of the operator's has a file's or a pipe's records used twice."""

import gzip
import json
import random
import select
import shutil
import signal

import pytest

from tests.counting import uses
from tests.support import FIXTURES, files_in, jsonl, running, sphere, streamdp, train

RECORDS = sphere(15_000)
OLD, NEW = RECORDS[:12_000], RECORDS[12_000:]
EXPORTS = {
    "oldest first": OLD + NEW,
    "newest first": (OLD + NEW)[::-1],
    "a sliding window": OLD[-250:] + NEW,
}
CSV_STATE = FIXTURES / "release-1.1.0-csv"


@pytest.fixture
def flags(plain):
    return [*plain(batch_size=100), "--publish-interval", 0.001]


def assert_refused(*flags, **options):
    done = streamdp("run", *flags, **options)
    assert (done.returncode, done.stdout) == (3, ""), done.stderr
    assert "repeats records" in done.stderr and "--new-records" in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("first", "second"), [(None, "cp1251"), ("cp1252", "cp1251"), ("cp1251", None)]
)
def test_a_used_file_is_refused_with_another_encoding(flags, first, second):
    def saved(records):
        lines = [json.dumps(r | {"town": "Омск" * r["y"]}, ensure_ascii=False) for r in records]
        return "\n".join(lines).encode("cp1251")

    def named(encoding):
        return ["--encoding", encoding] if encoding else []

    train(*flags, *named(first), "--append", "jan", stdin=saved(OLD[:2000]))
    again = [*flags, *named(second), "--append", "again"]
    assert_refused(*again, stdin=saved(OLD[:2000]))
    assert train(*again, stdin=saved(NEW))["records"] == 5000


def test_a_cumulative_export_is_refused_under_any_name(tmp_path, flags):
    train(*flags, "--append", "jan", stdin=jsonl(OLD))
    before = files_in(tmp_path / "state")
    for records in EXPORTS.values():
        (path := tmp_path / "export.jsonl.gz").write_bytes(gzip.compress(jsonl(records), 1))
        assert "0." not in assert_refused(*flags, "--append", "feb", path)
        assert files_in(tmp_path / "state") == before
    assert train(*flags, "--append", "feb", stdin=jsonl(NEW))["records"] == 15_000
    assert_refused(*flags, "--append", "jan", stdin=jsonl(OLD + NEW))
    assert train(*flags, "--append", "mar", "--new-records", stdin=jsonl(NEW))["records"] == 18_000


@pytest.mark.parametrize("export", EXPORTS)
def test_from_a_pipe_no_used_record_is_learned_from(tmp_path, flags, export):
    train(*flags, stdin=jsonl(OLD))
    assert_refused(*flags, "--append", "feb", stdin=jsonl(EXPORTS[export]))
    new_first = len(NEW) * (export == "newest first")
    model = json.loads((tmp_path / "state/model.json").read_text())
    assert model["records"] <= len(OLD) + new_first


def test_a_pipe_of_new_records_is_learned_from_while_it_stays_open(flags):
    train(*flags, stdin=jsonl(OLD[:100]))
    with running("run", *flags, "--append", "live", "--stdout", "all") as process:
        process.stdin.write(jsonl(NEW[:150]))
        while json.loads(process.stdout.readline())["records"] < 200:
            pass
        process.send_signal(signal.SIGTERM)
        assert json.loads(process.stdout.readlines()[-1])["records"] == 250


def test_a_table_that_was_saved_another_way_is_noticed(flags):
    rows = [list(RECORDS[0]), *(list(record.values()) for record in OLD[:200])]
    train(*flags, stdin="".join(",".join(map(str, row)) + "\n" for row in rows))
    resaved = "".join(";".join(f'"{cell}"' for cell in row) + "\r\n" for row in rows)
    assert "line 2," in assert_refused(*flags, "--append", "again", stdin=resaved)


def test_new_records_are_taken_where_few_are_distinct(flags):
    def month(number):
        draw = random.Random(number).choice
        return jsonl({"x0": draw([0, 1]), "y": draw([0, 1])} for _ in range(12_000))

    for number in range(3):
        train(*flags, "--append", number, stdin=month(number))
    assert_refused(*flags, "--append", "again", stdin=month(1))


def test_passes_are_no_repeats_but_another_name_is(tmp_path, flags):
    (path := tmp_path / "data.jsonl").write_bytes(jsonl(NEW))
    assert train(*flags, "--passes", 2, path)["records"] == 6000
    assert_refused(*flags, "--passes", 2, "--append", "again", path)


def test_event_ids_allow_a_repeat_only_while_they_are_remembered(plain):
    flags = [*plain(epsilon=1e9), "--event-id", "id", "--event-window", 1000]
    events = [{"id": i, "x0": 1, "y": 1} for i in range(3000)]
    train(*flags, stdin=jsonl(events[:2000]))
    model = train(*flags, "--append", "overlap", stdin=jsonl(events[1500:]))
    assert uses(model)[0] == pytest.approx(3000, abs=1)
    assert "may be forgotten" in assert_refused(*flags, "--append", "all", stdin=jsonl(events))


def test_each_cumulative_export_renews_the_ids_of_the_last(plain):
    flags = [*plain(batch_size=100), "--event-id", "id", "--event-window", 1000]
    for day in range(4):
        events = [{"id": i, "x0": 1, "y": 1} for i in range(400 + 50 * day)]
        model = train(*flags, "--append", day, stdin=jsonl(events[::-1]))
    assert model["records"] == 1900


def test_a_slow_pipe_still_runs_dry_between_its_records(flags):
    train(*flags, stdin=jsonl(OLD[:100]))
    more = "--append", "live", "--stdout", "all", "--flush-after", 0.01
    with running("run", *flags, *more) as process:
        process.stdout.readline()
        for record in NEW[:50]:
            process.stdin.write(jsonl([record]))
            if select.select([process.stdout], [], [], 0.3)[0]:
                break
        else:
            pytest.fail("nothing was flushed")


def test_a_warm_start_takes_over_what_the_old_state_has_used(tmp_path, flags):
    train(*flags, stdin=jsonl(OLD[:500]))
    old, new = tmp_path / "state", ["--state", tmp_path / "new"]
    (path := tmp_path / "data.jsonl").write_bytes(jsonl(OLD[:500]))
    for origin in old, old / "model.json", *(old / "history").iterdir():
        assert_refused(*flags, *new, "--warm-start", origin, path)
    assert_refused(*flags[:2], "--warm-start", old, path)  # with no state of its own
    assert train(*flags, *new, "--warm-start", old, stdin=jsonl(NEW[:100]))["records"] == 100

    shutil.rmtree(old)
    assert_refused(*flags, *new, "--warm-start", old, "--append", "again", path)
    assert_refused(*flags, "--warm-start", new[1], "--append", "again", path)


def test_a_warm_start_allows_a_repeat_only_if_it_has_taken_over_its_ids(tmp_path, plain):
    events = [{"id": i, "key": i, "x0": 1, "y": 1} for i in range(300)]
    train(*plain(epsilon=1e9), "--event-id", "id", stdin=jsonl(events[:200]))
    warm = [*plain(epsilon=1e9), "--state", tmp_path / "new", "--warm-start", tmp_path / "state"]
    assert_refused(*warm, "--event-id", "key", stdin=jsonl(events))
    assert uses(train(*warm, "--event-id", "id", stdin=jsonl(events)))[0] == pytest.approx(
        300, abs=1
    )


def table(numbers):
    """Release 1.1.0 wrote CSV_STATE from the rows 0 to 99, and 100 to 199 with `--append jan`.

    It took the row of empty cells for no record, and the one with a line break for two.
    """
    odd = {40: ",,", 60: '60,"two\nlines",1'}
    return "n,note,y\n" + "".join(odd.get(i, f"{i},x,{i % 2}") + "\n" for i in numbers)


@pytest.fixture
def upgraded(tmp_path):
    state = shutil.copytree(CSV_STATE, tmp_path / "state")
    return [
        "--epsilon",
        1,
        "--label",
        "y",
        "--ignore",
        "note",
        "--field",
        "n=raw",
        "--state",
        state,
    ]


def test_a_state_of_the_last_release_notices_a_cumulative_export(upgraded):
    assert_refused(*upgraded, "--append", "feb", stdin=table(range(100, 300)))
    assert_refused(*upgraded, "--append", "feb", stdin=table([*range(100), 300]))
    assert train(*upgraded, "--append", "feb", stdin=table(range(200, 300)))["records"] == 300


def test_a_warm_start_that_adds_event_ids_does_not_take_the_old_records_for_known(
    tmp_path, upgraded
):
    new = ["--epsilon", 1, "--label", "y", "--event-id", "note", "--state", tmp_path / "new"]
    train(*new, "--warm-start", upgraded[-1], stdin=table(range(1000, 1200)))
    assert_refused(*new, "--append", "old", stdin=table(range(100, 200)))


def test_its_input_goes_on_at_the_same_record_and_is_then_cut_by_the_new_rules(upgraded):
    rows = [*range(100), 40, 60, 301]
    assert train(*upgraded, "--resume", stdin=table(rows))["records"] == 203
    assert train(*upgraded, "--resume", stdin=table([*rows, 302]))["records"] == 204
    assert_refused(*upgraded, "--append", "again", stdin=table(range(30, -1, -1)))
