"""Writes docs/test-vectors/: `python -m tests.scoring.vectors NAME...`."""

import json
import sys
from functools import cache
from itertools import compress
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from streamdp import codec
from streamdp.formats.mappings import MappingDecoder
from streamdp.schema.document import Spread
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
from streamdp.scoring.scorer import Scorer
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
    "lost-fields": (Encoding(NEWER, pairs=PAIRS, reading=2), BINARY, RECORDS),
}
OPTIONAL = "channel", "tags", "age", "country"


def document_with(encoding, weights, classes=BINARY, **more):
    blank = _blank(tuple(classes))
    return replace(
        blank,
        format=encoding.model_format,
        terms=encoding.terms,
        weights=weights,
        encoder=encoding,
        training=replace(blank.training, weights=weights, preconditioner=None),
        settings=None,
        **{"spread": None} | more,
    )


@cache
def _blank(classes):
    return Run(classes=list(classes), features={"risk": "raw"}).learner.document()


def random_document(name, with_gaps):
    encoding, classes, _ = MODELS[name]
    rng, rows = np.random.default_rng(0), len(classes) if len(classes) > 2 else 1
    weights, spread = rng.integers(-99, 100, (rows, encoding.size)) / 128, None
    if with_gaps:
        means = rng.integers(1, 16, encoding.size) / 64
        means[encoding.pair_terms.start :] = 0
        shares = means * encoding.is_bucket
        gaps = {n: 0.25 * (n in OPTIONAL) for n in encoding.names if n != "order"}
        spread = Spread(shares=shares, means=means - shares, gaps=gaps)
    return document_with(encoding, weights, classes, id=name, spread=spread)


def vectors(name):
    document = random_document(name, with_gaps=name == "lost-fields")
    cases = [_case(record, document) for record in MODELS[name][2]]
    return {"model": json.loads(codec.encode(document)), "cases": cases}


def _case(record, document):
    scorer, encoding = Scorer(document), document.encoder
    rows, terms, lost, chances = scorer.score(MappingDecoder().decode([record], scorer.layout))
    if rows.rejections:
        return {"record": record, "error": True}
    values = np.zeros(encoding.size)
    values[terms.columns] = terms.dense[0]
    np.add.at(values, terms.sparse.columns, terms.sparse.values)
    sharing = [field.name for field in scorer.typical.sharing]
    for name in compress(encoding.names, lost[0]):
        for field in encoding.named[name]:
            own = encoding.terms_of(field)
            if type(field) is not HashedField:
                values[own] = scorer.typical.means[own]
            elif not field.muted:
                values[own] += scorer.typical.means[own] / len(sharing)
    return {
        "record": record,
        "terms": {name: x for name, x in zip(encoding.terms, values.tolist(), strict=True) if x},
        "probabilities": chances[0].tolist(),
    }


if __name__ == "__main__":
    for name in sys.argv[1:]:  # those of a release stay as they are
        made = vectors(name)
        cases = ",\n".join(map(json.dumps, made["cases"]))
        text = f'{{"model": {json.dumps(made["model"])},\n"cases": [\n{cases}\n]}}\n'
        (FOLDER / f"{name}.json").write_text(text)
