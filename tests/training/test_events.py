"""Raw events teach as much as features that were made for the purpose."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamdp import DPClassifier, SettingsError
from streamdp.formats.mappings import MappingDecoder
from streamdp.limits import MAX_ITEMS
from streamdp.schema.fields.times import CycleField, TimeField, TrendField
from streamdp.schema.fields.words import TagsField
from streamdp.schema.layout import Layout
from tests.harness import Run
from tests.synthetic import auc, auc_of, chances, labelled, tickets

START = dt.datetime(2021, 1, 1)
CODES = np.random.default_rng(0).permutation(np.arange(1001, 9999))[:20].tolist()


@pytest.fixture(scope="module")
def learned():
    return Run(delta=1e-6).feed(tickets(30_000)).flush()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["at", "note", "tags", "zip", "price"])
def test_each_part_of_an_event_teaches(learned, name):
    test = tickets(3000, seed=1)
    whole = auc_of(learned.model, test)
    assert whole > 0.88 and auc_of(learned.model, [r | {name: None} for r in test]) < whole - 0.02


def test_no_word_or_tag_is_published(learned):
    assert not [w for w in ("refund", "vip", "help") if w in learned.model.to_json().lower()]


def moment(signal, rng):
    return START + dt.timedelta(days=900 + 250 * signal, seconds=int(rng.integers(86_400)))


def at_hour(signal, rng):
    return START + dt.timedelta(days=int(rng.integers(600)), hours=12 + 4 * signal.clip(-3, 3))


def on_weekday(signal, rng):
    return START.date() + dt.timedelta(
        7 * int(rng.integers(200)) + [3, 0, 5, 1][int(signal.clip(-2, 1.9) + 2)]
    )


def euros(signal):
    return round(float(np.exp(6.9 + signal)), 2)


def rank(signal):
    return int((signal * 4 + 10).clip(0, 19))


# Each turns a standard normal signal into a value.
SPELLINGS = {
    "month first": lambda s, rng: f"{moment(s, rng):%m/%d/%y}",
    "day first, with a time": lambda s, rng: f"{moment(s, rng):%d-%m-%Y %H:%M}",
    "month names": lambda s, rng: f"{moment(s, rng):%b %d, %Y}",
    "hour in nanoseconds": lambda s, rng: pd.Timestamp(at_hour(s, rng)).value,
    "hour in a datetime": at_hour,
    "timedelta": lambda s, rng: dt.timedelta(minutes=euros(s)),
    "grouped digits": lambda s, rng: f"{round(euros(s)):,}",
    "decimal comma": lambda s, rng: f"{euros(s):.3f}".rstrip("0").replace(".", ","),
    "code": lambda s, rng: CODES[rank(s)],
    "small code": lambda s, rng: rank(s) * 7 % 20,
    "padded code": lambda s, rng: f"{CODES[rank(s)]:06}",
    "joined tags": lambda s, rng: "|".join(rng.permutation([f"r{rank(s)}", f"x{rng.integers(9)}"])),
    "cyrillic": lambda s, rng: f"это слово{rank(s)} и ещё я{rng.integers(500)}",
}


def spelt(spell, count, seed):
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal(count)
    records = labelled({"z": rng.standard_normal(count)}, 2.5 * signal, rng)
    return [r | {"f": spell(s, rng)} for r, s in zip(records, signal, strict=True)], signal


@pytest.mark.slow
@pytest.mark.parametrize("case", SPELLINGS)
def test_a_spelling_teaches_nearly_all_that_its_signal_can(case):
    (records, _), (test, signal) = (
        spelt(SPELLINGS[case], 30_000, 0),
        spelt(SPELLINGS[case], 3000, 1),
    )
    assert auc_of(Run(delta=1e-6).feed(records).flush().model, test) > auc(signal, test) - 0.025


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spell", "marker", "share"),
    [
        (moment, "9999-12-31", 0.1),
        (moment, "0000-00-00 00:00:00", 0.6),
        (moment, "Never", 0.6),
        (lambda s, rng: euros(s), "unknown", 0.6),
    ],
)
def test_values_teach_among_markers_of_absence(spell, marker, share):
    def marked(signal, rng):
        return marker if rng.random() < share else str(spell(signal, rng))

    (records, _), (test, signal) = spelt(marked, 30_000, 0), spelt(marked, 3000, 1)
    best = auc(signal * [record["f"] != marker for record in test], test)
    assert auc_of(Run(delta=1e-6).feed(records).flush().model, test) > best - 0.025


def test_the_weekday_is_learned_from_dates():
    (records, _), (test, signal) = spelt(on_weekday, 15_000, 0), spelt(on_weekday, 3000, 1)
    run = Run(delta=1e-6).feed(records).flush()
    assert auc_of(run.model, test) > auc(np.floor(signal).clip(-2, 1), test) - 0.025
    assert CycleField("f", "day") not in run.learner.encoding.fields


@pytest.mark.slow
def test_a_clock_that_only_rises_has_no_trend_and_does_no_harm():
    def stream(count, seed, first):
        records = spelt(lambda s, rng: s, count, seed)[0]
        return [r | {"at": 1.7e9 + 20 * (first + i)} for i, r in enumerate(records)]

    records, later = stream(30_000, 0, 0), stream(3000, 1, 10**6)
    gaps = []
    for seed in range(1, 6):
        runs = (Run(delta=1e-6, ignore=ignored, seed=seed) for ignored in ([], ["at"]))
        run, without = (each.feed(records).flush() for each in runs)
        assert run.learner.encoding.of(TimeField) and not run.learner.encoding.of(TrendField)
        gaps.append(np.abs(chances(run.model, later) - chances(without.model, later)).mean())
    assert np.mean(gaps) < 0.03


def test_the_order_of_dates_is_settled_whenever_the_stream_shows_it():
    def dated(days):
        return [
            {"on": f"{days[i % len(days)]}/{i % 11 + 1}/2024", "y": i % 2} for i in range(20_000)
        ]

    run = Run(epsilon=3).learn(dated(range(1, 13)))
    assert not run.learner.encoding.of(TimeField)
    assert run.learn(dated(range(13, 29))).learner.encoding.of(TimeField) == (
        TimeField("on", "dmy"),
    )


def test_a_declared_field_keeps_its_kind_and_the_rest_are_discovered():
    run = Run(epsilon=4, fields={"Note": "category", "price": {"min": 0, "max": 99}})
    encoder = json.loads(run.learn(tickets(5000)).model.to_json())["encoder"]
    assert "Note" in [field["name"] for field in encoder["categories"]] and "text" not in encoder
    assert [field["name"] for field in encoder["numbers"] if field["bounded"]] == ["price"]
    assert encoder["times"] and encoder["tags"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fields": {"a": "txet"}}, "the kind of 'a' must be"),
        ({"fields": {"a": "text"}, "features": {"b": "raw"}}, "move those"),
    ],
)
def test_declarations_that_cannot_hold_are_refused(settings, message):
    with pytest.raises(SettingsError, match=message):
        Run(**settings)


@pytest.mark.slow
@pytest.mark.parametrize("library", [pd, pl])
def test_frames_give_what_dicts_give(library):
    records = [r | {"at": dt.datetime.fromisoformat(r["at"]), "price": 1} for r in tickets(3000)]
    labels = [record.pop("y") for record in records]
    by_one, by_many = (DPClassifier(4, batch_size=1000, seed=1) for _ in range(2))
    for x, y in zip(records, labels, strict=True):
        by_one.learn_one(x, y)
    by_many.learn_many(library.DataFrame(records), labels)
    assert by_many.predict_proba_one(records[0]) == by_one.predict_proba_one(records[0])
    assert "tags:tags#0" in by_many.to_model().to_json()


@pytest.mark.parametrize(
    "column", [pd.Categorical, lambda codes: pl.Series(map(str, codes), dtype=pl.Categorical)]
)
def test_a_categorical_of_integers_is_a_category_at_once(column):
    codes, model = (np.arange(3000) * 7 % 40).tolist(), DPClassifier(4, seed=1)
    frame = (pd if column is pd.Categorical else pl).DataFrame({"shop": column(codes)})
    model.learn_many(frame, [code % 2 for code in codes])
    right = [model.predict_one({"shop": code}) == code % 2 for code in range(40)]
    assert sum(right) >= 36  # a few codes share a bucket


def test_a_list_of_numbers_stays_a_vector():
    records = [{"v": [i % 7, 0.5], "y": i % 2} for i in range(1000)]
    assert Run(epsilon=4).learn(records).learner.encoding.names == ["v.0", "v.1"]


def test_cost_follows_the_distinct_items_of_a_record_up_to_a_limit():
    records = [{"a": ["x", "y", None, "X"]}, {}, {"a": list(map(str, range(4000)))}, {"a": 0}]
    rows = MappingDecoder().decode(records, Layout((TagsField("a", 8),)))
    assert np.nan_to_num(rows.cells[:, 0]).tolist() == [2, 0, MAX_ITEMS, 1]
