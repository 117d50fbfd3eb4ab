"""An input goes on only if it begins with the records that were used."""

import gzip
import json
import re

import pytest

from tests.support import files_in, jsonl, running, sphere, streamdp, train

RECORDS = sphere(60)
OTHER_INPUTS = {
    "newest first": RECORDS[::-1],
    "two swapped": [RECORDS[1], RECORDS[0], *RECORDS[2:]],
    "oldest dropped": RECORDS[1:],
    "last used edited": [*RECORDS[:24], RECORDS[24] | {"y": 2}, *RECORDS[25:]],
    "shorter": RECORDS[30:40],
}


@pytest.mark.parametrize(
    ("flag", "other"),
    [*((["--resume"], other) for other in OTHER_INPUTS), (["--append", "may"], "newest first")],
)
def test_other_records_under_the_same_name_are_refused(tmp_path, plain, flag, other):
    train(*plain(), *flag, stdin=jsonl(RECORDS[:25]))
    before = files_in(tmp_path / "state")
    refused = streamdp("run", *plain(), *flag, stdin=jsonl(OTHER_INPUTS[other]))
    assert (refused.returncode, refused.stdout) == (3, "")
    assert "--append with a new name" in refused.stderr and "0." not in refused.stderr
    assert files_in(tmp_path / "state") == before
    assert train(*plain(), *flag, stdin=jsonl(RECORDS))["records"] == 60


def test_the_same_records_may_be_saved_another_way(plain):
    train(*plain(), stdin=jsonl(RECORDS[:25]))
    text = "# exported\n" + jsonl(RECORDS).decode().replace("\n", "\r\n\r\n")
    data = gzip.compress(text.encode("utf-16"))
    assert train(*plain(), "--resume", "--encoding", "utf-16", stdin=data)["records"] == 60


def test_an_input_goes_on_once_its_encoding_is_named(plain):
    def saved(records):
        lines = [json.dumps(r | {"town": "Zürich" * r["y"]}, ensure_ascii=False) for r in records]
        return "".join(f"{line}\n" for line in lines).encode("cp1252")

    assert "--encoding" in streamdp("run", *plain(), stdin=saved(RECORDS[:25])).stderr
    named = [*plain(), "--resume", "--encoding", "cp1252"]
    assert streamdp("run", *named, stdin=saved(RECORDS[1:])).returncode == 3
    assert train(*named, stdin=saved(RECORDS[:40]))["records"] == 40
    assert train(*named, stdin=saved(RECORDS))["records"] == 60
    assert streamdp("run", *plain(), "--resume", stdin=saved(RECORDS)).returncode == 3


@pytest.mark.parametrize("missing_bytes", [1, 20])
def test_a_last_line_that_was_being_written_may_be_finished(plain, missing_bytes):
    train(*plain(), stdin=jsonl(RECORDS[:25])[:-missing_bytes])
    assert train(*plain(), "--resume", stdin=jsonl(RECORDS[:40]))["records"] == 40
    assert train(*plain(), "--resume", stdin=jsonl(RECORDS))["records"] == 60


def test_a_finished_line_may_not_grow(plain):
    lines = "x0,x1,y,x2\n" + "1,0,1,0\n" * 10
    train(*plain(), stdin=lines)
    refused = streamdp("run", *plain(), "--resume", stdin=lines[:-1] + "5\n1,0,1,0\n")
    assert refused.returncode == 3


def test_nor_may_one_that_was_held_back_to_be_checked_for_repeats(plain):
    train(*plain(), stdin=jsonl(RECORDS))
    flags, lines = [*plain(), "--append", "may"], "x0,x1,y,x2\n" + "1,0,1,0\n" * 10
    train(*flags, stdin=lines)
    assert streamdp("run", *flags, stdin=lines[:-1] + "5\n1,0,1,0\n").returncode == 3


def test_records_that_were_read_but_not_used_may_change(plain):
    with running("run", *plain(), "--publish-interval", 0, "--stdout", "all") as process:
        process.stdin.write(jsonl(RECORDS[:25]))
        while json.loads(process.stdout.readline())["records"] < 20:
            pass
    assert train(*plain(), "--resume", stdin=jsonl(RECORDS[:20] + RECORDS[:19:-1]))["records"] == 60


def test_an_empty_input_prints_the_model(plain):
    model = train(*plain(), stdin=jsonl(RECORDS))
    assert train(*plain(), "--resume") == model


def test_each_pass_is_checked(tmp_path, plain):
    data, flags = tmp_path / "data.jsonl", [*plain(), "--passes", 2, "--resume"]
    for count in 25, 60:
        data.write_bytes(jsonl(RECORDS[:count]))
        assert train(*flags, data)["records"] == 2 * count
    data.write_bytes(jsonl(sphere(90)[::-1]))
    assert streamdp("run", *flags, data).returncode == 3


def test_the_hash_is_keyed_and_stays_in_the_database(tmp_path, plain):
    digests = set()
    for name in "one", "other":
        done = streamdp("run", *plain(), "--state", tmp_path / name, stdin=jsonl(RECORDS))
        stored = (tmp_path / name / "state.db").read_bytes()
        digest = re.findall(rb'"digest":"([^"]{44})"', stored)[-1].decode()
        assert (
            digest not in done.stdout + done.stderr + (tmp_path / name / "model.json").read_text()
        )
        digests.add(digest)
    assert len(digests) == 2


def test_the_columns_of_a_header_may_be_named_later(plain):
    header, rows = "x0,x1,y,x2\n", [f"{i},0,1,0\n" for i in range(30)]
    train(*plain(), stdin=header + "".join(rows[:10]))
    named = [*plain(), "--resume", "--columns", header.strip()]
    refused = streamdp("run", *named, stdin="A title, which is now a record\n" + header + rows[0])
    assert refused.returncode == 3 and "another setting for columns" in refused.stderr
    assert train(*named, stdin=header + "".join(rows))["records"] == 30
