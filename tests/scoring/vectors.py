"""Writes docs/test-vectors/: `python -m tests.scoring.vectors`."""

import json
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from streamdp import codec
from streamdp.formats.mappings import MappingDecoder
from streamdp.schema.encoding import Encoding, Pair
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.embedded import JsonField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.listed import ListedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.presence import PresenceField
from streamdp.schema.fields.raw import RawField
from streamdp.schema.fields.times import PERIODS, CycleField, TimeField, TrendField
from streamdp.schema.fields.units import UnitField
from streamdp.schema.fields.words import LengthField, TagsField, TextField
from streamdp.schema.layout import Layout
from streamdp.scoring.encoder import Encoder
from streamdp.scoring.logistic import predict
from streamdp.values.notation import notation_for
from tests.harness import Run

FOLDER = Path(__file__).parents[2] / "docs" / "test-vectors"
FIRST_FIELDS = [
    RawField("risk"),
    NumberField("amount", 42.5, 30.0),
    NumberField("card.age", 50.0, 50.0, bounded=True, declared=True),
    ListedField("channel", ("web", "shop", "none")),
    HashedField("City", 8),
    HashedField("amount", 8, text_only=True),
    HashedField("order", 8, muted=True),
]
NEWER_FIELDS = [
    NumberField("size", -1.0, 0.25),
    CategoryField("Shop", 5),
    CategoryField("size", 3, text_only=True),
    CategoryField("session", 2, muted=True),
]
PAIRS = [
    Pair(("amount:trend", "card.age:trend"), (0.125, -0.25)),
    Pair(("size:trend", "channel=web"), (0.0, 0.5)),
    *(Pair(("channel=shop", f"Shop#{bucket}"), (0.25, 0.2)) for bucket in range(5)),
]
USUAL = {"risk": 0.3, "amount": 99.9, "card": {"age": 31}, "channel": "web", "City": "Oslo"}
USUAL |= {"order": "A-17", "size": -0.9, "Shop": "bakery", "session": "f00d"}
RECORDS = [
    USUAL,
    USUAL | {"channel": "shop", "Shop": "garage", "amount": -3, "unknown": 1},
    {},
    dict.fromkeys(USUAL),
    {"risk": "N/A", "amount": "", "card.age": "?", "channel": "post", "City": " null", "Shop": "-"},
    {"risk": True, "amount": " 5.00E+01", "card.age": "007", "channel": "WEB.", "size": "FALSE"},
    {"amount": 1e300, "card": {"age": 250}, "size": "-inf", "channel": "None"},
    {"amount": "free", "size": "large", "card": {"age": -5}},
    {"City": "oslo", "Shop": "Bakery"},
    {"City": "Zu\u0308rich", "Shop": "\uff21\u00a0\u2019s \u2013 caf\u00e9 "},
    {"City": 42.0, "Shop": "2.50"},
    {"City": 1e-5, "Shop": True},
    {"City": "+007", "Shop": "12345678901234567890"},
    {"card": {"age": "old"}},
    {"risk": "high"},
]
EVENT_FIELDS = [
    NumberField("price", 40.0, 30.0),
    NumberField("weight", 900.0, 500.0, decimal="."),
    NumberField("zip", 5000.0, 3000.0),
    CategoryField("zip", 7, any_case=True),
    CategoryField("city", 5, any_case=True),
    TextField("note", 11),
    LengthField("note", 9.0),
    TagsField("tags", 6),
    LengthField("tags", 3.0),
    TimeField("Sent At", "dmy"),
    TrendField("Sent At", 1.7e9, 3e7),
    *(CycleField("Sent At", period) for period in PERIODS),
    TimeField("born"),
    CycleField("born", "year"),
    *map(PresenceField, ["price", "tags", "born"]),
]
EVENT_PAIRS = [Pair(("price:trend", "Sent At:day:cos1"), (0.125, 0.0))]
EVENT = {"price": 12.5, "weight": 1200, "zip": 1011, "city": "Oslo", "tags": ["gift", "vpn"]}
EVENT |= {
    "note": "Please refund it, please!",
    "Sent At": "2024-03-15T14:30:00Z",
    "born": "1969-07-20",
}
EVENTS = [
    EVENT,
    {},
    {"PRICE": "$12.50", "weight": "1,200 g", "zip": "01011", "city": "OSLO", "tags": "VPN; gift"},
    {"price": "(1.234,50 €)", "weight": "2:30", "tags": ["red socks", 7, "hat", "hat", None]},
    {"price": "15%", "weight": "2.5k", "tags": [], "note": "Возврат €20 по заказу 1234567"},
    {"price": "free", "tags": "gift vpn", "note": 42, "born": "never"},
    {"sent_at": "03/04/2024 2:30 PM", "born": "July 20th, 1969"},
    {"sent-at": "2024-03-15 16:30:00.25+02:00", "born": "20.07.69"},
    {"Sent At": 1710513000000, "born": 19690720},
    {"Sent At": 45366.5, "born": "9999-12-31"},
    {"Sent At": "03/15/2024"},
    {"born": "03/04/1969"},
    {"born": "1969-02-30"},
    {"price": "1,234"},
]
OPTION_FIELDS = [
    NumberField("age", 40.0, 9.0, placeholders=(-1.0, 999999.0)),
    NumberField("pay", 45000.0, 20000.0, points_group=True),
    NumberField("mass", 70.0, 15.0, whole_units=True),
    UnitField("mass", 7),
    NumberField("member", 0.5, 0.5, truth_words=True),
    ListedField("ward", ("0389", "389", "0555")),
    ListedField("smoker", ("Yes", "No")),
    HashedField("plan", 11, keeps_markers=True),
    CategoryField("country", 11, keeps_markers=True, any_case=True),
    CategoryField("code", 11, keeps_zeros=True),
    CategoryField("paid", 11, truth_words=True, any_case=True),
    TextField("note", 13, unspaced=True),
    TimeField("born", early=True),
    TrendField("born", 0.0, 6e8),
    *map(PresenceField, ["age", "country"]),
]
OPTIONS = [
    {},
    {"age": 31, "pay": 45000, "mass": "72 kg", "member": True, "ward": "0389", "smoker": "Yes"},
    {"age": 999999, "pay": "45.000", "mass": "72kg", "member": "Yes", "ward": 389, "smoker": True},
    {"age": "-1.0", "pay": 45.5, "mass": "160 lb", "member": "off", "ward": 555, "smoker": "n"},
    {"age": "NA", "pay": "€ 1.250", "mass": "2k", "member": "maybe", "ward": "00389"},
    {"plan": "none", "country": "NA", "code": "0389", "paid": "Yes", "born": "1925-03-15"},
    {"plan": "None", "country": "na", "code": "389", "paid": True, "born": 9206},
    {"plan": "null", "country": "", "code": 389, "paid": "f", "born": "9206,5"},
    {"plan": "N/A", "country": "?", "code": "0389.0", "paid": 0, "born": 63072000000},
    {"note": "请退款\uff0ciPhone坏了", "paid": "partly", "born": "45,366"},
    {"note": "ขอคืนเงิน 水"},
]
NESTED_FIELDS = [
    NumberField("order_total", 40.0, 30.0),
    JsonField("card"),
    NumberField("card.age", 500.0, 300.0),
    TagsField("lines.*.sku", 7),
    NumberField("lines.+.price", 20.0, 10.0),
    TagsField("viewed", 7, keys=True),
]
LINES = [{"sku": "hat", "price": 9.5}, {"sku": 17, "price": "$3"}]
NESTED = [
    {"order_total": 12.5, "card": {"age": 85}, "lines": LINES, "viewed": ["p1", "p2"]},
    {"orderTotal": 12.5, "card": '{"age": 85}', "viewed": {"p1": 2, "p2": True, "p3": 0}},
    {"order": {"total": 12.5}, "card": "{'age': 85, 'new': True}", "lines": json.dumps(LINES)},
    {"order_total": {"double": 12.5}, "card_age": {"N": "85"}, "viewed": {"array": ["p1"]}},
    {"order_total": {"value": 12.5, "unit": "EUR"}, "card": '{"age": ', "lines": []},
    {"Order Total": 1, "orderTotal": 2, "card": '{"age": 1}', "card.age": 2},
]
BINARY, NEWER = ["no", "yes"], FIRST_FIELDS + NEWER_FIELDS
MODELS = {
    "format-1": (Encoding(FIRST_FIELDS), BINARY, RECORDS),
    "format-2": (Encoding(NEWER, pairs=PAIRS), BINARY, RECORDS),
    "format-2-three-classes": (Encoding(NEWER, False, PAIRS), [*"abc"], RECORDS),
    "format-2-events": (Encoding(EVENT_FIELDS, pairs=EVENT_PAIRS, reading=2), BINARY, EVENTS),
    "format-3": (Encoding(OPTION_FIELDS, reading=2), BINARY, OPTIONS),
    "format-3-nested": (Encoding(NESTED_FIELDS, reading=2), BINARY, NESTED),
}


def vectors(name):
    encoding, classes, records = MODELS[name]
    blank = Run(classes=classes, features={"risk": "raw"}).learner.document()
    shape = len(blank.weights), encoding.size
    weights = np.random.default_rng(0).integers(-99, 100, shape) / 128
    document = replace(
        blank,
        format=encoding.model_format,
        id=name,
        terms=encoding.terms,
        weights=weights,
        encoder=encoding,
        training=replace(blank.training, weights=weights),
        settings=None,
    )
    cases = [_case(record, encoding, weights) for record in records]
    return {"model": json.loads(codec.encode(document)), "cases": cases}


def _case(record, encoding, weights):
    layout = Layout(encoding.read_fields, notation=notation_for(encoding.reading))
    rows = MappingDecoder().decode([record], layout)
    if rows.rejections:
        return {"record": record, "error": True}
    terms, values = Encoder(encoding).encode(rows), np.zeros(encoding.size)
    values[terms.columns] = terms.dense[0]
    np.add.at(values, terms.sparse.columns, terms.sparse.values)
    return {
        "record": record,
        "terms": {name: x for name, x in zip(encoding.terms, values.tolist(), strict=True) if x},
        "probabilities": predict(terms, weights)[0].tolist(),
    }


if __name__ == "__main__":
    for name in MODELS.keys() - {"format-1"}:  # that one was released, and stays as it is
        made = vectors(name)
        cases = ",\n".join(map(json.dumps, made["cases"]))
        text = f'{{"model": {json.dumps(made["model"])},\n"cases": [\n{cases}\n]}}\n'
        (FOLDER / f"{name}.json").write_text(text)
