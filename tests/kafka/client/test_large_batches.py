"""Large writes, and compressed batches that inflate to far more than they take on the broker."""

import tracemalloc
from contextlib import closing

import pytest
from kafka import KafkaProducer
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from streamdp.formats import reasons
from streamdp.kafka.client import kafka_python
from streamdp.kafka.client.base import MAX_VALUE_BYTES, Entry, open_client
from streamdp.kafka.client.config import client_config

assert kafka_python  # which mends the library


def batch_of(codec, *records):
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 1 << 30)
    for offset, (key, value, headers) in enumerate(records):
        builder.append(offset, 1000 + offset, key, value, headers)
    return DefaultRecordBatch(builder.build())


@pytest.mark.parametrize("codec", range(5), ids=["none", "gzip", "snappy", "lz4", "zstd"])
def test_an_oversized_part_spoils_only_its_own_record(codec):
    giant = bytes(MAX_VALUE_BYTES + 2)
    good = [(b"k", b"v", [("h", b"1"), ("é", None)]), (None, None, []), (b"", b"x" * 70_000, [])]
    bad = [(b"a", giant, []), (giant, b"v", []), (b"c", b"v", [("h", giant)])]
    read = list(batch_of(codec, *good, *bad, *good))
    assert [(each.offset, each.timestamp) for each in read] == [(n, 1000 + n) for n in range(9)]
    assert [(each.key, each.value, each.headers) for each in read[:3] + read[6:]] == good * 2
    blanked = [(each.key, len(each.value)) for each in read[3:6]]
    assert blanked == [(key, MAX_VALUE_BYTES + 1) for key in (b"a", None, b"c")]


def test_a_flood_of_headers_spoils_only_its_own_record():
    flooded, after = batch_of(0, (b"a", b"v", [("", None)] * (2**19 + 1)), (b"b", b"v", []))
    assert (len(flooded.value), flooded.headers) == (MAX_VALUE_BYTES + 1, [])
    assert (after.key, after.value) == (b"b", b"v")


def test_no_request_is_larger_than_event_hubs_allows(pipeline, each_client):
    pipeline.create(max_message_bytes="4000000")
    limits = {"max.request.size": "1000000", "connections.max.idle.ms": "180000"}
    with closing(open_client(client_config(pipeline.settings(properties=limits).kafka))) as client:
        entries = [Entry(None, bytes(size)) for size in (900_000, 1_100_000, 900_000)]
        with closing(client.producer(retry=True)) as producer:
            assert producer.send(pipeline.topic, entries, 0) == [0, None, 1]


def test_a_batch_is_never_in_memory_whole(pipeline, broker):
    pipeline.create()
    values = [b"{}", bytes(70 << 20), *[bytes(1 << 20)] * 80, b"{}"]
    limits = {"batch_size": 1 << 29, "max_request_size": 1 << 29, "linger_ms": 60_000}
    with closing(
        KafkaProducer(bootstrap_servers=broker.address, compression_type="zstd", **limits)
    ) as producer:
        for value in values:
            producer.send(pipeline.topic, value)
        producer.flush()
    assert pipeline.log_end() == len(values)

    kafka, seen = pipeline.settings(kafka_client="kafka-python").kafka, []
    with closing(open_client(client_config(kafka))) as client:
        (partition,) = client.partitions(kafka.topics).values()
        with closing(client.consumer({partition: 0})) as consumer:
            tracemalloc.start()
            while len(seen) < len(values):
                for records in consumer.poll(0.1):
                    seen += [each == reasons.TOO_LONG for each in records.payloads()]
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    assert seen == [False, True] + [False] * 81
    assert peak < 60 << 20
