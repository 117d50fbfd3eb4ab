"""Takes Kafka values through the preparer and the decoder."""

from streamdp.kafka.client.config import client_config
from streamdp.kafka.values import decoder as values
from streamdp.schema.fields.raw import RawField
from streamdp.schema.layout import Layout
from streamdp.settings import InputSettings, KafkaSettings, Settings
from streamdp.sources.base import Chunk
from tests.kafka.values.schema_registry import avro, framed, record_schema

LAYOUT = Layout((RawField("x"),), label="y")
ROW = record_schema("Row", x=["null", "double"], y="int")
GOOD = framed(1, avro(ROW, {"x": 2.0, "y": 1}))


def preparer(url=None, format="auto", **more):
    kafka = KafkaSettings(servers="127.0.0.1", schema_registry=url, **more)
    settings = Settings(input=InputSettings(format=format), kafka=kafka)
    return values.Preparer(settings, client_config(kafka).registry)


def decode(prepare, *payloads, layout=LAYOUT, topic=None):
    """For each payload, its x or its rejection."""
    chunk = prepare.prepare(Chunk(f"{topic}:0", payloads, range(len(payloads)), topic))
    rows = values.ValueDecoder().decode(chunk.payloads, layout)
    return [rows.rejections.get(slot, cells[0]) for slot, cells in enumerate(rows.cells.tolist())]


def long(number):
    return avro("long", number)
