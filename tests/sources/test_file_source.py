import bz2
import gzip
import io
import json
import os
import tracemalloc
import zlib

import pytest

from streamdp.errors import SettingsError, StreamdpError
from streamdp.formats import reasons
from streamdp.limits import MAX_FIELDS
from streamdp.settings import InputSettings
from streamdp.sources.columns import Wanted
from streamdp.sources.file import FileSource
from streamdp.sources.ledger import Ledger
from streamdp.sources.stream import BLOCK_BYTES
from streamdp.values.scalars import category_code
from tests.formats.helpers import drain, open_file, read_file

HEADER = "age,city,y\n"
BODY = "31.5,Zürich,1\n40,Oslo,0\n"
CSV = HEADER + BODY
OBJECTS = [{"age": 31.5, "city": "Zürich", "y": 1}, {"age": 40, "city": "Oslo", "y": 0}]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in OBJECTS)
CLEAN = [[31.5, category_code("Zürich"), 1], [40, category_code("Oslo"), 0]]
COLUMNS = ("age", "city", "y")

SAVED_AS = {
    "plain": str.encode,
    "utf-8 mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no last break": lambda text: text.rstrip().encode(),
    "ctrl-z": lambda text: text.encode() + b"\x1a",
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "joined gzip": lambda text: b"".join(gzip.compress(c.encode()) for c in text) + b"\0\0",
}


@pytest.mark.parametrize("text", [CSV, JSONL], ids=["csv", "jsonl"])
@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("block_bytes", [1, BLOCK_BYTES])
def test_however_it_is_saved(tmp_path, monkeypatch, text, form, block_bytes):
    monkeypatch.setattr("streamdp.sources.stream.BLOCK_BYTES", block_bytes)
    assert read_file(tmp_path, SAVED_AS[form](text)) == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", "\t"),
        CSV.replace(",", " | "),
        "sep=;\n" + CSV.replace(",", ";"),
        "Y\nPatients, 2024\n,,\n" + CSV + " \n",
        '"AGE", City ,Y\n' + BODY,
        CSV.replace("\n", ",,\n"),
        ",age,city,y\n0,31.5,Zürich,1\n1,40,Oslo,0\n",
        CSV.replace("\n40", "\n\ufeff" + HEADER + "40"),
    ],
)
def test_however_it_is_laid_out(tmp_path, text):
    assert read_file(tmp_path, text.encode()) == CLEAN


@pytest.mark.parametrize(
    ("text", "name"), [(CSV, "a"), (JSONL, "a"), (JSONL, "a.jsonl")], ids=range(3)
)
def test_comments_above_the_first_record_are_titles(tmp_path, text, name):
    assert read_file(tmp_path, ("# exported\n// today\n" * 50 + text).encode(), name=name) == CLEAN


@pytest.mark.parametrize("text", [CSV, JSONL], ids=["csv", "jsonl"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_a_named_encoding_is_read(tmp_path, monkeypatch, text, encoding):
    monkeypatch.setattr("streamdp.sources.stream.BLOCK_BYTES", 1)
    assert read_file(tmp_path, text.encode(encoding), encoding=encoding) == CLEAN


@pytest.mark.parametrize(
    "data",
    [
        *(
            t.encode(e)
            for t in (CSV, JSONL)
            for e in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
        ),
        CSV.replace("city", "città").encode("cp1252"),
    ],
    ids=range(9),
)
def test_an_encoding_is_never_guessed(tmp_path, data):
    with pytest.raises(SettingsError, match=r"not UTF-8.*--encoding"):
        read_file(tmp_path, data)


@pytest.mark.parametrize("text", [CSV, JSONL], ids=["csv", "jsonl"])
def test_a_record_in_another_encoding_is_rejected_alone(tmp_path, text):
    rejected, kept = read_file(tmp_path, text.encode("cp1252"))
    assert "--encoding" in rejected.reason and kept == CLEAN[1]


@pytest.mark.parametrize("above", ["", "|1x3 Cross validator\n", HEADER.upper()])
def test_columns_name_a_file_without_a_header(tmp_path, above):
    assert read_file(tmp_path, (above + BODY).encode(), columns=COLUMNS) == CLEAN


def test_the_header_takes_the_spelling_of_the_settings(tmp_path):
    source = open_file(tmp_path, b"ID,0,1,Other,Y\n", expected=["y"], ignore=("id",))
    assert drain(source) == []
    assert source.decoder().header == ("id", "0", "1", "Other", "y")


@pytest.mark.parametrize("first", ["{", '{"age": 3', "[" * 100_000, '[{"y": 1}]', "junk"], ids=len)
@pytest.mark.parametrize("name", ["input", "input.jsonl"])
def test_a_bad_first_record_stops_nothing(tmp_path, first, name):
    rejected, *rest = read_file(tmp_path, f"{first}\n{JSONL}".encode(), name=name)
    assert rejected in (reasons.NOT_JSON, reasons.TOO_DEEP, reasons.NOT_AN_OBJECT)
    assert rest == CLEAN


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (BODY, {}, "no header"),
        (BODY * 100, {}, "no header"),
        ("31.5,Zürich,y\n", {"expected": ["y"]}, "no header"),
        ("Oslo,n\nZürich,y\n", {"expected": ["y"], "classes": ("n", "y")}, "--columns"),
        ("Zürich,y,yes\n", {"expected": ["y"]}, "no header"),
        ("31.5,Zürich,n\n?,Zürich,y\n", {"expected": ["y"]}, "no header"),
        ("age,city,outcome\n" + BODY, {}, "label column 'y'; check the spelling"),
        ("age,city,outcome\n" + BODY, {"expected": ["y"]}, "label column 'y'; check the spelling"),
        ("age,town,y\n" + BODY, {}, "lacks the column 'city'"),
        ("age,city,y,age\n", {}, "columns 1 and 4 have the same name"),
        ("y" + "".join(f",x{i}" for i in range(MAX_FIELDS)), {"expected": ["y"]}, "more than"),
        (BODY.replace(",", ";"), {"columns": COLUMNS}, "set delimiter"),
        (BODY, {"columns": ("age", "city")}, "columns lacks the label"),
        (CSV, {"delimiter": "::"}, "one ASCII character"),
        (json.dumps(OBJECTS), {}, "JSON array"),
        (json.dumps(OBJECTS, indent=1), {"format": "jsonl"}, "JSON array"),
        (json.dumps(OBJECTS[0], indent=1), {}, "pretty-printed"),
        (b"PK\x03\x04" + bytes(30), {}, "xlsx"),
        (gzip.compress(b"PAR1\x15\x04" + bytes(30)), {}, "Parquet"),
        (bz2.compress(CSV.encode()), {}, "bzip2"),
    ],
    ids=range(20),
)
def test_a_refusal_names_the_cause_and_quotes_nothing(tmp_path, content, options, message):
    with pytest.raises(SettingsError, match=message) as refusal:
        read_file(tmp_path, content.encode() if isinstance(content, str) else content, **options)
    assert not any(text in str(refusal.value) for text in ("\n", "rich", "31.5", "outcome"))


def test_an_empty_input_has_no_records(tmp_path):
    assert read_file(tmp_path, b"") == []


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SettingsError, match=r"cannot read .*absent"):
        FileSource([str(tmp_path / "absent")], InputSettings())


def test_a_100_mb_line_is_one_rejection_in_bounded_memory(tmp_path):
    long_line = gzip.compress(b"x" * 10**6) * 100
    content = gzip.compress(CSV.encode()) + long_line + gzip.compress(f"\n{BODY}".encode())
    tracemalloc.start()
    try:
        assert read_file(tmp_path, content) == [*CLEAN, reasons.TOO_LONG, *CLEAN]
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_a_cut_gzip_fails_after_its_records(tmp_path):
    source = open_file(tmp_path, gzip.compress(f"{CSV}55,Par".encode())[:-8])
    assert [len(chunk.payloads) for chunk in source.poll(1)] == [2]
    with pytest.raises(StreamdpError, match="cut short"):
        source.poll(1)


def test_offsets_count_records_and_resume_skips_them(tmp_path):
    source = open_file(tmp_path, (HEADER + "".join(f"\n{i},x,1\n" for i in range(90_000))).encode())
    assert source.start(Ledger({"": 50_000, "other": 7}), None).offsets[""] == 50_000
    chunks = drain(source)
    assert all(sum(map(len, chunk.payloads)) <= BLOCK_BYTES for chunk in chunks)
    assert [
        record for c in chunks for record in zip(c.offsets, c.payloads, c.lines, strict=True)
    ] == [(i, b"%d,x,1" % i, 2 * i + 3) for i in range(50_000, 90_000)]


def test_a_stored_position_is_kept_even_if_unconfirmed(tmp_path):
    source = open_file(tmp_path, CSV.encode())
    assert source.start(Ledger(), Ledger({"": 1})).keep_unconfirmed
    assert [list(chunk.offsets) for chunk in drain(source)] == [[1]]


def test_an_input_shorter_than_its_position_is_reported(tmp_path, caplog):
    source = open_file(tmp_path, CSV.encode())
    source.start(Ledger({"": 5}), None)
    assert drain(source) == []
    assert "ended after 2 records, but 5 were already used" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_slow_pipe_is_read_as_it_arrives(monkeypatch, encoding, zipped):
    reading, writing = os.pipe()
    compressor = zlib.compressobj(wbits=31)

    def send(text):
        data = text.encode(encoding)
        if zipped:
            data = compressor.compress(data) + compressor.flush(zlib.Z_SYNC_FLUSH)
        os.write(writing, data)
        return [payload for chunk in source.poll(0.02) for payload in chunk.payloads]

    with os.fdopen(reading) as stdin, os.fdopen(writing, "wb"):
        monkeypatch.setattr("sys.stdin", stdin)
        source = FileSource(["-"], InputSettings(label="y", encoding=encoding), Wanted(("y",)))
        assert send("") == [] and source.decoder() is None
        assert send(HEADER + "1,a") == []
        assert send(",1\n2,b,0\n3") == [b"1,a,1", b"2,b,0"]
        assert source.decoder().header == COLUMNS and not source.ended


def test_a_named_pipe_may_get_its_writer_later(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    source = FileSource([str(path)], InputSettings())
    assert source.poll(0.01) == [] and not source.ended
    path.write_text(JSONL)
    assert [len(chunk.payloads) for chunk in drain(source)] == [2]


def test_standard_input_may_be_in_memory(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"[1]\n{}\n")))
    [chunk] = drain(FileSource([], InputSettings(format="reports")))
    assert chunk.payloads == [b"[1]", b"{}"]
