"""The reader of record batches, against batches that kafka-python builds."""

import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.record import MemoryRecordsBuilder

from streamdp.formats import reasons
from streamdp.kafka.batches import Damaged, read_runs

sizes = st.sampled_from([0, 1, 63, 64, 8191, 8192, 300_000])
blobs = st.none() | st.binary(max_size=80) | sizes.map(lambda size: b"\xff" * size)
records = st.tuples(st.integers(0, 2**50), blobs, blobs, st.binary(max_size=9))


def batch(entries, codec=0):
    builder = MemoryRecordsBuilder(magic=2, compression_type=codec, batch_size=1 << 30)
    for timestamp, key, value, header in entries:
        builder.append(timestamp, key, value, [("h", header)] if header else [])
    builder.close()
    return bytes(builder.buffer())


def read(data):
    runs = list(read_runs(data, []))
    return [pair for run in runs for pair in zip(run.offsets, run.values, strict=True)]


@settings(max_examples=60, deadline=None)
@given(st.lists(records, min_size=1, max_size=8), st.integers(0, 4))
def test_it_reads_what_was_written(entries, codec):
    values = [reasons.TOMBSTONE if value is None else value for _, _, value, _ in entries]
    assert read(batch(entries, codec)) == list(enumerate(values))


def test_offsets_far_into_a_batch():
    assert read(batch([(0, None, b"v", b"")] * 9000)) == [(i, b"v") for i in range(9000)]


def test_a_fetch_may_end_inside_a_batch():
    data = batch([(0, None, b"value", b"")])
    assert all(read(data + data[:cut]) == [(0, b"value")] for cut in range(len(data)))


def test_a_flipped_bit_is_noticed():
    data = batch([(0, None, b"value", b"")])
    with pytest.raises(Damaged):
        read(data.replace(b"value", b"valuf"))


@pytest.mark.parametrize("codec", [1, 3, 4])
def test_a_value_that_inflates_is_rejected_in_bounded_memory(codec):
    data = batch([(0, None, value, b"") for value in (b"a", bytes(40 << 20), b"b")], codec)
    tracemalloc.start()
    try:
        assert read(data) == [(0, b"a"), (1, reasons.TOO_LONG), (2, b"b")]
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()
