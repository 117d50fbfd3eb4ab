"""Framing past a limit is refused early, however much more of it follows."""

import gzip

import pytest

from streamdp.formats import reasons
from streamdp.formats.delimited import CsvDecoder
from streamdp.limits import MAX_HEADER_CELLS, MAX_TITLE_LINES
from tests.formats.helpers import LAYOUT, outcomes
from tests.sources.tables import SEEDED, answers, visits, write
from tests.support import streamdp, train

CSV, JSON = b"age,y\n1,0\n2,1\n", b'{"age": 1, "y": 0}\n{"age": 2, "y": 1}\n'


def run_on(folder, opening, filler, megabytes, ending=b""):
    megabyte = gzip.compress(filler * (10**6 // len(filler)))
    path = folder / "input.gz"
    path.write_bytes(gzip.compress(opening) + megabyte * megabytes + gzip.compress(ending))
    return streamdp("run", *SEEDED, path)


def test_two_billion_blank_lines_are_refused(tmp_path):
    done = run_on(tmp_path, JSON, b"\n", megabytes=2000)
    assert done.returncode == 2
    assert "after record 2, the input has over 2,000,000 blank lines" in done.stderr


@pytest.mark.parametrize(
    ("opening", "filler", "message"),
    [
        (b"", b" " * 99 + b"\n", "before its first record, the input has over 1,000 blank lines"),
        (CSV, b"age,y\n", "after record 2, the input has over 1,000 blank lines or repeated"),
        (CSV + b'"', b"x" * 99 + b"\n", "the record on line 4 has an unpaired quote"),
        (CSV, b" " * 9999 + b"\n", "headers in a row, or 4 MiB of them"),
        (b"", b"# a comment\n", "the input has no header"),
        (b"y", b"," * MAX_HEADER_CELLS + b"\n", "too wide for a header"),
    ],
    ids=["blanks", "headers", "quote", "spaces", "comments", "wide"],
)
def test_framing_without_end_is_refused(tmp_path, monkeypatch, opening, filler, message):
    monkeypatch.setattr("streamdp.sources.records.MAX_GAP_LINES", 1000)
    monkeypatch.setattr("streamdp.sources.records.MAX_GAP_BYTES", 4 << 20)
    done = run_on(tmp_path, opening, filler, megabytes=2000)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize(
    ("opening", "filler", "ending"),
    [
        (JSON, b"x", b"\n" + JSON),
        (JSON[:19] + b'{"', b"x", b"\n" + JSON + JSON[19:]),
        (CSV, b"x", b"\n3,0\n4,1\n"),
        (CSV + b'"', b"x", b'",0\n3,0\n4,1\n'),
        (CSV + b'"', b"x" * 99 + b"\n", b'",0\n3,0\n4,1\n'),
    ],
    ids=["json", "second", "csv", "quoted", "quoted lines"],
)
def test_a_record_of_any_length_takes_one_slot(tmp_path, monkeypatch, opening, filler, ending):
    monkeypatch.setattr("streamdp.sources.records.MAX_GAP_LINES", 1000)
    for limit in "MAX_GAP_BYTES", "LONG_LINE_BYTES":
        monkeypatch.setattr(f"streamdp.sources.records.{limit}", 2 << 20)
    done = run_on(tmp_path, opening, filler, megabytes=6, ending=ending)
    assert done.returncode == 0 and '"records":5' in done.stdout
    assert "1 of 5 records rejected: 1 longer than 1 MiB" in done.stderr
    assert done.stderr.count("has a line of over 2 MiB") == (filler == b"x")


def test_the_blank_lines_of_a_whole_spreadsheet_are_passed_over(tmp_path):
    done = run_on(tmp_path, CSV, b"\n", megabytes=1, ending=b"\n" * 48_576 + b"3,1\n")
    assert done.returncode == 0 and '"records":3' in done.stdout


def test_a_short_row_is_not_filled_up_to_unnamed_last_columns():
    decoder = CsvDecoder(["age", "y", *[""] * 16_000])
    assert decoder.split(b"1,0") == decoder.split(b"1,0,x") == ["1", "0"]


def test_a_table_may_have_very_many_unnamed_columns():
    decoder = CsvDecoder(["age", *[""] * 16_000, "y"])
    rows = decoder.decode([b"7" + b"," * 16_001 + b"1", b"7,1"], LAYOUT)
    assert outcomes(rows) == [[7, None, 1], reasons.TOO_FEW_CELLS]


def test_only_so_many_ruled_lines_go_without_an_answer(tmp_path):
    model = train(*SEEDED, write(tmp_path / "visits.csv", visits(2000)))
    (path := tmp_path / "ruled.csv").write_text("age,city\n" + "---,---\n" * (MAX_TITLE_LINES + 5))
    assert len(answers(tmp_path, model, path)) == 5
