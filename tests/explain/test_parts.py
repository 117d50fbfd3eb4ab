"""What is drawn is the model itself."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from msgspec.structs import replace

from streamdp import Model
from streamdp.explain import names
from streamdp.formats.jsonl import JsonDecoder
from streamdp.limits import LEAST_HOLDERS as MANY
from streamdp.schema.document import Spread
from streamdp.schema.encoding import Encoding, Pair
from streamdp.schema.fields import KINDS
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
from streamdp.schema.fit import PERCENTILES, Notes
from streamdp.schema.messages import Stage
from tests.explain.models import Page, explained, made_up, parts_of

TIMES = ["sent", *PERIODS]
FIELDS = [
    RawField("risk"),
    NumberField("amount", 40.0, 30.0, placeholders=(-999.0,)),
    *(NumberField("disk", 9.0, 4.0), UnitField("disk", 64)),
    NumberField("age", 48.0, 48.0, bounded=True, declared=True),
    *(NumberField("zip", 48.0, 48.0, bounded=True), CategoryField("zip", 64)),
    *(NumberField("size", 5.0, 2.0), CategoryField("size", 64, text_only=True)),
    ListedField("channel", ("web", "shop")),
    *(HashedField("city", 64), HashedField("bank", 64), HashedField("order", 64, muted=True)),
    *(TextField("note", 512), LengthField("note", 3.0)),
    *(TagsField("tags", 512), LengthField("tags", 2.0)),
    *map(TimeField, TIMES),
    JsonField("payload"),
    TrendField("sent", 1.7e9, 3e7),
    *(CycleField(period, period) for period in PERIODS),
    *map(PresenceField, ["amount", "tags"]),
]
PAIRS = [Pair(("age:trend", "channel=web"), (0.1, 0.4)), Pair(("amount:trend",) * 2, (0.2, 0.2))]
ENCODING = Encoding(FIELDS, pairs=PAIRS, reading=2)
SPREAD = Spread(
    {"amount": np.geomspace(1, 900, len(PERCENTILES))},
    np.full(ENCODING.size, 0.01),
    np.random.default_rng(1).uniform(0, 0.01, ENCODING.size) * ["#" in t for t in ENCODING.terms],
)
WORDS = {"city": "Oslo", "bank": "Nord", "order": "A-17", "note": "card was late", "tags": "a,b"}
WORDS["disk"] = "2 GB"


def test_the_made_up_model_has_every_kind_of_field():
    assert set(map(type, FIELDS)) == set(KINDS)


def test_a_fields_options_are_told():
    parts = parts_of(explained(made_up(ENCODING, spread=SPREAD)))
    assert "-999 stands for a missing value" in parts["amount"].note
    assert "its unit as a category" in parts["disk"].note


@pytest.mark.parametrize("classes", ["ny", "abc"])
@pytest.mark.parametrize("variant", ["whole", "gaps", "text"])
def test_the_parts_add_up_to_the_logit(classes, variant):
    document = made_up(ENCODING, classes, spread=SPREAD)
    record = WORDS | {"zip": 12, "channel": "web", "size": "large"}
    explanation = explained(document, [record] * MANY)
    parts, logit = parts_of(explanation), explanation.baseline.copy()

    def value(name, label, place=0):
        effect = parts[name].effects[place]
        return effect.values[:, effect.labels.index(label)]

    def at_a_point(name, start=0):
        curve = parts[name].effects[0]
        record[name] = start + float(curve.points[30])
        return curve.values[:, 30]

    logit += at_a_point("risk") + at_a_point("sent")
    logit += at_a_point("day", 19_000 * PERIODS["day"]) + at_a_point("year", 50 * PERIODS["year"])
    record["week"] = "2024-03-15"
    logit += value("week", "Friday") + value("zip", "12") + value("zip", "12", 1)
    logit += at_a_point("disk") + value("disk", "“gb”", 1)
    record["disk"] = f"{record['disk']} GB"
    logit += value("channel", "web") + value("city", "Oslo") + value("bank", "Nord")
    age = parts["channel × age"].effects[0].column_labels[1]
    record["age"] = int(age)
    logit += value("age", age) + value("channel × age", f"web and {age}")
    logit += value("size", "large", 1) if variant == "text" else at_a_point("size")
    logit += sum(value("note", f"“{word}”") for word in record["note"].split())
    logit += value("note", "a length of 3", 1)
    if variant == "gaps":
        del record["tags"]
        logit += value("tags", "a missing value", 2) + value("amount", "a missing value", 1)
    else:
        logit += at_a_point("amount") + value("tags", "“a”") + value("tags", "“b”")
        logit += value("tags", "a length of 2", 1)

    logits = np.log(list(Model(document).predict_proba_one(record).values()))
    expected = np.diff(logits) if len(classes) == 2 else logits - logits.mean()
    assert logit == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("classes", ["ny", "abcdefgh"])
def test_every_field_is_on_the_page(classes):
    explanation = explained(made_up(ENCODING, classes, spread=SPREAD), [WORDS] * MANY)
    kinds, page = {part.name: part.kind for part in explanation.parts}, Page(explanation)
    assert kinds.keys() == {*ENCODING.names, "channel × age"} - {"payload"}  # it has no terms
    assert [kinds[name] for name in ("zip", "size", "order", "note", "day")] == [
        *("code", "number or text", "id, muted", "text", "time")
    ]
    links = {found["href"] for tag, found in page.elements if tag == "a"}
    cards = {"#" + found["id"] for _, found in page.elements if "id" in found}
    assert links == cards and len(cards) == len(kinds) - 1
    assert "Not used" in page.text and "A-17" not in page.text
    assert "Friday" in page.text and "06:00" in page.text and "2024" in page.text
    assert "nan" not in page.source.split("</style>")[1]


def test_of_many_pairs_only_the_largest_are_shown_and_after_the_fields():
    fields = [NumberField(name) for name in "abcdefgh"]
    trends = combinations_with_replacement([f"{field.name}:trend" for field in fields], 2)
    encoding = Encoding(fields, pairs=[Pair(terms, (0.0, 0.0)) for terms in trends])
    explanation = explained(made_up(encoding, noise=1e-4))
    assert [part.kind for part in explanation.shown] == ["number"] * 8 + ["pair"] * 12
    assert explanation.shown[-1].size > max(part.size for part in explanation.parts[20:])
    assert "16 more pairs" in (text := Page(explanation).text) and "a × a" not in text


def test_a_pair_of_fields_that_go_together_is_judged_where_records_are():
    pair = Pair(("a:trend", "b:trend"), (0.0, 0.0))
    document = made_up(Encoding([NumberField("a"), NumberField("b")], pairs=[pair]))
    notes = Notes(correlated=("a", "b"), correlations=np.array([[2, 1.9], [1.9, 2]]))
    training = replace(document.training, stage=Stage(notes=notes))
    for each, cells in (document, 25), (replace(document, training=training), 13):
        explanation = explained(each)
        (grid,) = parts_of(explanation)["b × a"].effects
        assert len(grid.usual) == cells and {0, 12, 24} <= {*grid.usual}
        assert ("offset each other: a, b." in Page(explanation).text) == (cells < 25)


def test_fields_that_share_buckets_are_one_part_until_values_tell_them_apart():
    parts = parts_of(explained(made_up(ENCODING, spread=SPREAD)))
    assert "city" not in parts and "city, bank" in parts["(shared buckets)"].note


def test_the_absence_of_a_field_that_shares_buckets_is_not_called_an_id():
    encoding = Encoding([HashedField("city", 8), HashedField("bank", 8), PresenceField("city")])
    part = parts_of(explained(made_up(encoding)))["city"]
    assert (part.kind, part.note) == ("presence", "")


def test_values_in_one_bucket_are_named_together():
    document = made_up(Encoding([CategoryField("city", 1)]))

    def label(*cities):
        (part,) = explained(document, [{"city": city} for city in cities] * MANY).parts
        return part.effects[0].labels[0]

    assert label() == "bucket 0"
    assert label("Oslo", "Rome", "Rome") == "Rome | Oslo"
    assert label(*["Rome"] * 20, "Oslo", "Bern") == "Rome (+2)"


def test_only_what_many_records_hold_is_named():
    usual = [{"city": "Oslo", "note": "late"}] * 50 + [{"city": "Rarely", "note": "rarely"}] * 49
    records = [*usual, {"city": "Roeville", "note": "roe " * 500}]
    encoding = Encoding([CategoryField("city", 1), TextField("note", 1)], reading=2)
    page = Page(explained(made_up(encoding), records)).source.lower()
    assert "oslo" in page and "“late”" in page and "not private" in page
    assert "rarely" not in page and "roe" not in page


def test_names_are_counted_in_each_json_record_however_often_they_repeat():
    city, tags, note = CategoryField("city", 1), TagsField("tags", 1), TextField("note", 1)
    heard, decoder = names.Names(Encoding([city, tags, note])), JsonDecoder()
    for _ in range(3):
        heard.read([b'{"city": "Oslo", "tags": ["gift", "web"], "note": "late"}'] * 100, decoder)
    assert heard.buckets(city)[0].values == [("Oslo", 300)]
    assert sorted(heard.buckets(tags)[0].values) == [("“gift”", 300), ("“web”", 300)]
    assert heard.buckets(note)[0].values == [("“late”", 300)]


def test_a_rare_value_does_not_lend_its_name_to_a_common_one_that_the_records_lack():
    spread = Spread(shares=np.array([0.9, 0]))
    document = made_up(Encoding([CategoryField("city", 1)]), spread=spread)
    (part,) = explained(document, [{"city": "Oslo"}, *[{}] * 99] * MANY).parts
    assert part.effects[0].labels == ["unknown values, and Oslo"]


def test_names_take_bounded_memory_and_the_common_ones_stay(monkeypatch):
    monkeypatch.setattr(names, "MOST_NAMES", 50)
    field = CategoryField("city", 512)
    records = [{"city": "Oslo" if i % 3 == 0 else f"{i} " + "x" * 500} for i in range(3000)]
    records[1::3] = [{"city": "y" * 500}] * 1000
    heard = explained(made_up(Encoding([field])), records).names
    buckets = heard.buckets(field)
    kept = [value for bucket in buckets.values() for value in bucket.values]
    assert ("Oslo", 1000) in kept and len(heard._counters[field].counts) <= 50
    assert max(len(name) for name, _ in kept) == names.LONGEST_NAME + 1


def test_a_tail_that_noise_threw_far_out_is_not_drawn():
    percentiles = np.append([-1e9, -1e8], np.linspace(0, 100, len(PERCENTILES) - 2))
    encoding = Encoding([NumberField("height", 50.0, 25.0)])
    (part,) = explained(made_up(encoding, spread=Spread({"height": percentiles}))).parts
    assert part.effects[0].points[0] == 0
