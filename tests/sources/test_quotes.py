"""CSV is cut as RFC 4180 says, and a file that no writer could have written stops the run."""

import json

import pytest

from streamdp.errors import SettingsError
from streamdp.formats import reasons
from streamdp.formats.base import Rejection
from streamdp.settings import InputSettings
from streamdp.sources.columns import Wanted
from streamdp.sources.file import FileSource
from streamdp.sources.ledger import FileEntry, Framing, Ledger
from streamdp.sources.stream import BLOCK_BYTES
from streamdp.values.scalars import category_code
from tests.formats.helpers import drain, open_file, read_file
from tests.support import streamdp, train

HEADER, ROW = "age,city,y\n", "40,Oslo,0\n"
OSLO = [40, category_code("Oslo"), 0]


@pytest.fixture(params=[3, BLOCK_BYTES])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr("streamdp.sources.stream.BLOCK_BYTES", request.param)


@pytest.mark.parametrize("cell", ["Old\n\nTown", "x\n" + ROW * 500 + "x", 'a\n"\n' + HEADER + '"'])
def test_a_quoted_cell_may_hold_line_breaks(tmp_path, any_blocks, cell):
    quoted = '"' + cell.replace('"', '""') + '"'
    content = f"{HEADER}{ROW}1,{quoted},1\n{ROW}".replace("\n", "\r\n").encode()
    assert read_file(tmp_path, content) == [OSLO, [1, category_code(cell), 1], OSLO]


def test_without_multiline_a_line_break_ends_every_record(tmp_path):
    content = f'{HEADER}1,"Old\nTown",1\n{ROW}'.encode()
    assert read_file(tmp_path, content, multiline=False) == [*[reasons.STRAY_QUOTE] * 2, OSLO]


@pytest.mark.parametrize("escape", [None, "backslash"])
@pytest.mark.parametrize(
    "cell", ["x" * (3 << 20), "x" * (3 << 20) + "\n" + ROW, ROW * 300_000], ids=len
)
def test_a_cell_that_is_too_long_is_still_one_record(tmp_path, cell, escape):
    quote = '\\"' if escape else '""'
    content = f'{HEADER}1,"{cell}{quote}",1\n{ROW}'.encode()
    assert read_file(tmp_path, content, escape=escape) == [reasons.TOO_LONG, OSLO]


@pytest.mark.parametrize("title", ["", '5" disks\n', '"Patients\n2024",,\n'])
def test_a_header_may_hold_line_breaks_and_a_title_stray_quotes(tmp_path, any_blocks, title):
    source = open_file(tmp_path, f'{title}age,city,y,"size\n(cm)"\n40,Oslo,0,1\n'.encode())
    assert [p for chunk in drain(source) for p in chunk.payloads] == [b"40,Oslo,0,1"]
    assert source.decoder().header == ("age", "city", "y", "size\n(cm)")


def test_a_title_may_open_a_quote(tmp_path):
    assert read_file(tmp_path, f'"Patients\n{HEADER}{ROW * 3}'.encode()) == [OSLO] * 3


def test_the_quotes_of_json_need_not_pair(tmp_path):
    lines = ['"broken,', *[json.dumps({"age": 40, "city": "Oslo", "y": 0, "z": '",'})] * 3]
    assert read_file(tmp_path, "\n".join(lines).encode()) == [reasons.NOT_JSON, *[OSLO] * 3]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("empty", [",,", '"","",""'])
def test_a_row_of_empty_cells_takes_its_slot(tmp_path, delimiter, empty):
    rows = f"{empty}\n{ROW}{empty}\n\n{ROW}".replace(",", delimiter)
    named = {"columns": ("age", "city", "y"), "delimiter": delimiter}
    for content, settings in (HEADER.replace(",", delimiter) + rows, {}), (rows, named):
        unlabelled = Rejection(reasons.MISSING_LABEL, "y")
        assert read_file(tmp_path, content.encode(), **settings) == [unlabelled, OSLO] * 2


@pytest.mark.parametrize("below", [ROW, '40,"Oslo",0\n', '1,"Roe,1\n', '1,5" Roe,1\n'])
@pytest.mark.parametrize("odd", ['1,"Roe,1\n', '1,5" Roe,1\n'])
def test_an_unpaired_quote_stops_the_reading_after_the_records_before_it(tmp_path, odd, below):
    source = open_file(tmp_path, (HEADER + ROW * 2 + odd + ROW * 3 + below + ROW).encode())
    read = []
    with pytest.raises(SettingsError, match=r"line 4 has an unpaired.*--no-multiline") as error:
        while not source.ended:
            read += [payload for chunk in source.poll(1) for payload in chunk.payloads]
    source.close()
    assert len(read) == 2 and "Roe" not in str(error.value)


@pytest.mark.parametrize("used", [2, 3])
def test_the_rest_of_a_record_that_an_earlier_release_began_is_no_record(
    tmp_path, any_blocks, used
):
    (path := tmp_path / "old.csv").write_text(f'{HEADER}{ROW}1,"a\nb\n"\n,,\n{ROW}')
    entry = FileEntry(Framing("auto", None, None, multiline=False))
    source = FileSource([str(path)], InputSettings(label="y"), Wanted(("y",)), stream="x")
    source.start(Ledger({"x": used}, {"x": entry}), None)
    assert [p for chunk in drain(source) for p in chunk.payloads] == [b",,", b"40,Oslo,0"]


def test_it_is_not_searched_for_without_end(tmp_path, monkeypatch):
    monkeypatch.setattr("streamdp.sources.quotes.MAX_QUOTED_BYTES", 1000)
    with pytest.raises(SettingsError, match="line 3 has an unpaired"):
        read_file(tmp_path, f'{HEADER}{ROW}1,"{ROW * 200}",1\n'.encode())


def test_a_backslash_before_it_is_pointed_out(tmp_path):
    with pytest.raises(SettingsError, match="--escape backslash"):
        read_file(tmp_path, f'{HEADER}1,"5\\" disk",1\n'.encode())


def test_the_way_on_that_the_message_names_works_with_the_same_state(tmp_path):
    flags = ["--epsilon", 1, "--label", "y", "--state", tmp_path, "--resume"]
    flags += ["--batch-size", 1000]
    table = HEADER + ROW * 1025 + '1,"Roe,1\n' + ROW * 4
    stopped = streamdp("run", *flags, stdin=table)
    assert (stopped.returncode, stopped.stdout) == (2, "") and "line 1027" in stopped.stderr
    assert "the last 25 records were read but not used" in stopped.stderr
    assert json.loads((tmp_path / "model.json").read_text())["records"] == 1000
    assert train(*flags, "--no-multiline", stdin=table)["records"] == 1030
