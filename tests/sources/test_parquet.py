"""Parquet gives what the same table gives as text."""

import json
import math
import sys
import tracemalloc
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamdp.formats import reasons
from streamdp.settings import InputSettings
from streamdp.sources.file import FileSource
from tests.sources.tables import SEEDED, answers, learned, visits, write
from tests.support import streamdp, train

NOON = int(datetime(2024, 3, 15, 12, tzinfo=UTC).timestamp())
ITEM = pa.struct([("sku", pa.string()), ("day", pa.date32())])
TYPES = {
    "seconds": (
        pa.array([5, NOON], pa.timestamp("s")),
        ["1970-01-01T00:00:05", "2024-03-15T12:00:00"],
    ),
    "zone": (pa.array([NOON * 1000], pa.timestamp("ms", "Asia/Tokyo")), ["2024-03-15T12:00:00Z"]),
    "nanoseconds": (pa.array([-1], pa.timestamp("ns")), ["1969-12-31T23:59:59.999999999"]),
    "far time": (pa.array([2**62, 0], pa.timestamp("us")), [None, "1970-01-01T00:00:00"]),
    "date": (pa.array([2**31 - 1, 1, -(2**31)], pa.date32()), [None, "1970-01-02", None]),
    "time": (pa.array([9_000_500], pa.time32("ms")), ["02:30:00.5"]),
    "duration": (pa.array([90, -1], pa.duration("s")), ["0:01:30", "-1 day, 23:59:59"]),
    "decimal": (pa.array([Decimal("1.234"), Decimal(10**20 + 1)]), [1.234, 10**20 + 1]),
    "truth": (pa.array([True, False]), [True, False]),
    "float32": (pa.array([0.1], pa.float32()), [0.1]),
    "float16": (pa.array(np.float16([0.5])), [0.5]),
    "float": (pa.array([math.nan, -math.inf, 2.5]), [None, "-inf", 2.5]),
    "key": (pa.array([2**64 - 1], pa.uint64()), [2**64 - 1]),
    "binary": (pa.array([b"ab", b"\xff"]), ["ab", "\\xff"]),
    "bad text": (pa.array([b"\xff", "é\n".encode()]).view(pa.string()), ["\\xff", "é\n"]),
    "uuid": (pa.array([bytes(16)], pa.uuid()), [str(uuid.UUID(int=0))]),
    "dictionary": (pa.array(["a", "b", "a"]).dictionary_encode(), ["a", "b", "a"]),
    "null": (pa.nulls(1), [None]),
    "list": (pa.array([[1, None], [], [3]], pa.large_list(pa.int8())), [[1, None], [], [3]]),
    "structs": (
        pa.array([[{"sku": "a", "day": 0}, None], [{"day": 2**30}]], pa.list_(ITEM)),
        [[{"sku": "a", "day": "1970-01-01"}, None], [{"sku": None, "day": None}]],
    ),
    "map": (
        pa.array([[(7, [1.5])], []], pa.map_(pa.int8(), pa.list_(pa.float32(), 1))),
        [{"7": [1.5]}, {}],
    ),
}


def records_in(path, **settings):
    with closing(FileSource([str(path)], InputSettings(**settings))) as source:
        for chunk, decoder in source.read_all():
            yield from map(decoder.open, chunk.payloads)


@pytest.mark.parametrize("rows_at_once", [1, 100])
@pytest.mark.parametrize("kind", TYPES)
def test_each_type_is_read_by_its_meaning(tmp_path, monkeypatch, kind, rows_at_once):
    monkeypatch.setattr("streamdp.sources.parquet.UNPACKED_ROWS", rows_at_once)
    array, expected = TYPES[kind]
    column = pa.chunked_array([pa.nulls(1, array.type), array])
    pq.write_table(pa.table({"v": column}), path := tmp_path / "t")
    assert [record["v"] for record in records_in(path)] == [None, *expected]


def test_the_old_timestamps_of_spark_do_not_wrap(tmp_path):
    table = pa.table({"v": [datetime(9999, 12, 31)]})
    pq.write_table(table, path := tmp_path / "t", use_deprecated_int96_timestamps=True)
    assert list(records_in(path)) == [{"v": "9999-12-31T00:00:00"}]


def test_a_frame_gives_the_same_model_and_scores_as_its_csv(tmp_path):
    frame = pd.DataFrame(visits(3000)).sample(frac=1, random_state=0)
    frame["seen"] = pd.Timestamp("2024-01-01", tz="CET") + pd.to_timedelta(frame.age.round(), "h")
    frame["born"] = [date(2020, 1, 1) - timedelta(int(365 * age)) for age in frame.age]
    frame["stay"] = pd.to_timedelta(frame.age.round() * 37, "min")
    frame['5" \\ size'], frame["adult"] = (
        frame.age.astype("f4").where(frame.age > 30),
        frame.age > 40,
    )
    frame["city"] = frame.city.astype("category")
    frame.to_csv(text := tmp_path / "t.csv")
    frame.to_parquet(table := tmp_path / "t.parquet", row_group_size=700)
    model = train(*SEEDED, text)
    assert learned(train(*SEEDED, table)) == learned(model)
    assert answers(tmp_path, model, table) == answers(tmp_path, model, text)


def test_nested_records_give_the_same_as_their_json(tmp_path):
    records = [
        {"who": {"age": r["age"]}, "tags": [r["city"], "x"], "cart": [{"n": r["y"]}], "y": r["y"]}
        for r in visits(3000)
    ]
    text, table = (write(tmp_path / name, records) for name in ("t.jsonl", "t.parquet"))
    model = train(*SEEDED, text)
    assert learned(train(*SEEDED, table)) == learned(model) and "who.age" in json.dumps(model)
    assert answers(tmp_path, model, table) == answers(tmp_path, model, text)


def test_columns_may_share_a_name_or_hold_a_dot(tmp_path):
    table = pa.table([[1], [2], [{"b": 3}], [4]], names=["x", "x", "a", "a.b"])
    pq.write_table(table, path := tmp_path / "t")
    assert list(records_in(path)) == [{"x": 1, "x (2)": 2, "a": {"b": 3}, "a.b": 4}]


def test_a_column_that_is_not_used_is_not_read(tmp_path):
    records = [r | {"scan": bytes(2 << 20) * (i == 5)} for i, r in enumerate(visits(1000))]
    done = streamdp(
        "run", *SEEDED, "--ignore", "SCAN", path := write(tmp_path / "t.parquet", records)
    )
    assert done.returncode == 0 and "rejected" not in done.stderr and "ignore" not in done.stderr
    assert all("prediction" in each for each in answers(tmp_path, json.loads(done.stdout), path))


@pytest.mark.parametrize("distinct", [1, 4000])
def test_one_large_row_group_is_read_piece_by_piece(tmp_path, monkeypatch, distinct):
    monkeypatch.setattr("streamdp.sources.parquet.PIECE_BYTES", 100_000)
    texts = [np.random.default_rng(i % distinct).bytes(2500).hex() for i in range(4000)]
    pq.write_table(pa.table({"v": texts}), path := tmp_path / "t", write_batch_size=16)
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        held = [pa.total_allocated_bytes() - before for _ in records_in(path)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(held) == 4000 and max(held) + peak < sum(map(len, texts)) / 2


LONG = "x" * (2 << 20)
MAP = pa.map_(pa.string(), pa.string())
LONG_AND_SHORT = {
    "text": pa.array([LONG, "a"]),
    "dictionary": pa.array([LONG, "a"]).dictionary_encode(),
    "list": pa.array([[None] * (2 << 20), [None]]),
    "struct": pa.array([{"k": [LONG]}, {"k": ["a"]}]),
    "map": pa.array([{"k": LONG}, {"k": "a"}], MAP),
    "long keys": pa.array([[{"k" * 200: 1}] * 20_000, [{"k" * 200: 1}]]),
}


@pytest.mark.parametrize("kind", LONG_AND_SHORT)
def test_a_long_row_is_rejected_without_being_converted(tmp_path, kind):
    column = LONG_AND_SHORT[kind].take([1] * 20 + [0, 0, 0, 1])
    pq.write_table(pa.table({"v": column}), path := tmp_path / "t")
    pq.write_table(pa.table({"v": column[:1]}), alone := tmp_path / "alone")
    [short] = records_in(alone)
    tracemalloc.start()
    try:
        assert list(records_in(path)) == [short] * 20 + [reasons.TOO_LONG] * 3 + [short]
        assert tracemalloc.get_traced_memory()[1] < 2 * len(LONG)
    finally:
        tracemalloc.stop()


def test_an_ignored_struct_may_hold_the_label(tmp_path):
    path = write(tmp_path / "t.parquet", [{"x": 1, "about": {"y": 1, "id": 7}}])
    done = streamdp("check", "--epsilon", 1, "--label", "about.y", "--ignore", "about", path)
    assert "1 of 1 records can be used" in done.stderr


def test_a_page_that_fails_its_checksum_is_an_error(tmp_path):
    table, path = pa.table({"x": ["secret"] * 9, "y": [1] * 9}), tmp_path / "t.parquet"
    pq.write_table(table, path, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"secret", b"secres", 1))
    done = streamdp("run", *SEEDED, path)
    assert done.returncode == 1 and f"{path}: this Parquet file is damaged" in done.stderr


def test_without_pyarrow_the_message_names_the_extra(tmp_path, monkeypatch):
    path = write(tmp_path / "t.parquet", visits(9))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    done = streamdp("run", *SEEDED, path)
    assert done.returncode == 2 and "streamdp[parquet]" in done.stderr
