"""Three ways to score must agree: one record, many, and the formulas of docs/model.md."""

import json
import math
import re
import zlib
from collections import Counter
from datetime import datetime
from decimal import Decimal
from itertools import product

import msgspec
import numpy as np
import pytest

from streamdp import Model, SettingsError
from streamdp.formats.mappings import MappingDecoder
from streamdp.scoring.answers import Answerer
from streamdp.settings import ScoringSettings
from tests.harness import Run, answers
from tests.scoring import vectors
from tests.synthetic import crossed, tickets

MIXED = {"r": "raw", "n": "number", "b": {"min": 0, "max": 10}, "l": ["x", "y"], "Cat": "category"}
FEATURES = [MIXED, {"n": "number", "m": "number"}, {"b": MIXED["b"]}, {"Cat": "category"}, None]


def records(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        n, m, b = rng.normal([300, 0, 5], [20, 1e-3, 4]).tolist()
        record = {"r": rng.normal(), "n": n, "m": m, "b": b, "l": str(rng.choice(["x", "y", "z"]))}
        record |= {"Cat": str(rng.choice(["oslo", "zürich"]))}
        yield {k: v for k, v in record.items() if rng.random() > 0.1} | {
            "y": int(n > 300) + int(b > 8)
        }


def by_the_docs(document, record):
    encoder, terms = document["encoder"], dict.fromkeys(document["terms"], 0.0)
    for name in set(encoder["raw"]) & record.keys():
        terms[name] = max(-1e100, min(1e100, record[name]))
    times = {field["name"] for field in encoder.get("times", [])} & record.keys()
    record = record | {name: datetime.fromisoformat(record[name]).timestamp() for name in times}
    for field in encoder["numbers"] + encoder.get("trends", []):
        if isinstance(value := record.get(field["name"]), float):
            d = max(-1e9, min(1e9, (value - field["centre"]) / field["scale"]))
            u, trend = d / math.sqrt(1 + d * d), d / math.sqrt(9 + d * d)
            if field.get("bounded"):
                u = trend = max(-1, min(1, d))
            terms[f"{field['name']}:trend"] = trend
            for k in 2, 3, 4, 5:
                terms[f"{field['name']}:T{k}"] = math.cos(k * math.acos(u))
    for field in encoder["listed"]:
        if record.get(field["name"]) in field["values"]:
            terms[f"{field['name']}={record[field['name']]}"] = 1
    for field in encoder["hashed"] + encoder.get("categories", []):
        prefix, buckets = (
            (field["name"], field["buckets"]) if "buckets" in field else ("", encoder["buckets"])
        )
        if isinstance(value := record.get(field["name"]), str) and not field["muted"]:
            value = value.upper() if field.get("any_case") else value
            code = zlib.crc32(value.encode()) ^ zlib.crc32(field["name"].lower().encode())
            terms[f"{prefix}#{code * 2654435761 % 2**32 * buckets // 2**32}"] += 1
    terms |= terms_of_events(encoder, record)
    spread = document.get("spread") or {}
    for name, gap in spread.get("gaps", {}).items():
        if gap == 0 and record.get(name) in (None, []):
            for term, *parts in zip(terms, spread["means"], spread["shares"], strict=True):
                if re.match(rf"{re.escape(name)}($|[:#=])", term):
                    terms[term] = sum(parts)
    for pair in encoder.get("pairs", []):
        (one, other), centres = pair["terms"], pair["centres"]
        terms[f"{one}*{other}"] = (terms[one] - centres[0]) * (terms[other] - centres[1])
    if encoder["intercept"]:
        terms["(intercept)"] = 1
    return softmax([sum(map(float.__mul__, row, terms.values())) for row in document["weights"]])


def terms_of_events(encoder, record):
    terms, counts = Counter(), {}
    for key in "text", "tags":
        for field in encoder.get(key, []):
            value = record.get(name := field["name"], [])
            items = {item.upper() for item in (value.split() if key == "text" and value else value)}
            counts[name] = len(items)
            for item in items:
                bucket = zlib.crc32(item.encode()) * 2654435761 % 2**32 * field["buckets"] // 2**32
                terms[f"{name}:{key}#{bucket}"] += len(items) ** -0.5
    for field in encoder.get("lengths", []):
        if n := counts[field["name"]]:
            terms[f"{field['name']}:length"] = (n - field["centre"]) / (n + field["centre"])
    for field in encoder.get("cycles", []):
        if (t := record.get(field["name"])) is not None:
            turns = {"day": t / 86_400, "week": t // 86_400 / 7, "year": t / 31_556_952}
            for k, wave in product((1, 2, 3), (math.cos, math.sin)):
                name = f"{field['name']}:{field['period']}:{wave.__name__}{k}"
                terms[name] = wave(math.tau * k * turns[field["period"]])
    for field in encoder.get("presence", []):
        terms[f"{field['name']}:present"] = float(record.get(field["name"]) not in (None, []))
    return terms


def softmax(logits):
    logits = [0, *logits] if len(logits) == 1 else logits
    odds = [math.exp(logit - max(logits)) for logit in logits]
    return [odd / sum(odds) for odd in odds]


def assert_three_ways_agree(model, document, tried):
    for record, answer in zip(tried, answers(model, tried), strict=True):
        expected = pytest.approx(by_the_docs(document, record), abs=1e-7)
        assert list(answer["probabilities"].values()) == expected
        assert list(model.predict_proba_one(record).values()) == expected


@pytest.mark.parametrize(
    ("features", "options"),
    [
        *product(FEATURES, [{}]),
        *product(FEATURES[:2], [{"classes": [0, 1, 2]}, {"intercept": False}]),
    ],
)
def test_the_three_ways_agree(features, options):
    text = Run(epsilon=10, features=features, **options).learn(list(records(2000))).model.to_json()
    model, document = Model.from_json(text), json.loads(text)
    tried = [*records(30), {}, {"n": 1e300, "b": -math.inf, "r": 1e200, "m": math.inf}]
    assert_three_ways_agree(model, document, tried)


def test_the_three_ways_agree_on_events():
    text = Run(epsilon=10).learn(tickets(8000)).model.to_json()
    model, document = Model.from_json(text), json.loads(text)
    keys = {"times", "trends", "cycles", "text", "tags", "lengths", "presence", "categories"}
    assert keys <= document["encoder"].keys()
    tried = [*({**r, "zip": None} for r in tickets(30, seed=1)), {}]
    assert_three_ways_agree(model, document, tried)


def test_the_three_ways_agree_on_pairs():
    text = Run(epsilon=10).learn(crossed(10_000)).model.to_json()
    model, document = Model.from_json(text), json.loads(text)
    assert {"b:trend*c:trend", "d:trend*kind"} <= {t.partition("#")[0] for t in document["terms"]}
    tried = [*crossed(30, seed=1), {}, {"b": math.inf, "c": -1e300, "d": 1.0, "kind": "new"}]
    assert_three_ways_agree(model, document, tried)


@pytest.mark.parametrize("name", vectors.MODELS)
def test_the_published_test_vectors_hold(name):
    stored = json.loads((vectors.FOLDER / f"{name}.json").read_text())
    document, model = stored["model"], Model.from_json(json.dumps(stored["model"]))
    assert [case["record"] for case in stored["cases"]] == vectors.MODELS[name][2]
    for case in stored["cases"]:
        (answer,) = answers(model, [case["record"]])
        assert ("error" in answer) == ("error" in case)
        if "error" not in case:
            expected = pytest.approx(case["probabilities"], abs=1e-9)
            assert list(answer["probabilities"].values()) == expected
            assert list(model.predict_proba_one(case["record"]).values()) == expected
            terms = [case["terms"].get(term, 0) for term in document["terms"]]
            assert softmax(np.dot(document["weights"], terms).tolist()) == expected


def test_other_spellings_of_numbers_score_alike():
    model = (
        Run(epsilon=10, features={"n": "number", "m": "number"}).learn(list(records(2000))).model
    )
    expected = pytest.approx(model.predict_proba_one({"n": 310.0, "m": 0.0}), abs=1e-12)
    for n in 310, " 3.1e2", np.float32(310), np.int64(310), Decimal(310):
        assert model.predict_proba_one({"n": n, "m": False}) == expected


def test_an_unreadable_record_raises_without_its_value():
    with pytest.raises(ValueError, match=r"not a number in field 'n'$"):
        Run(features=MIXED).model.predict_proba_one({"n": "Jane Roe"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_model_loads_as_people_save_it(tmp_path, encoding):
    run, path = Run(features=MIXED), tmp_path / "model.json"
    older, newest = run.model.to_json(), run.learn(list(records(500))).model.to_json()
    for text in f"{older}\n{newest}\n", json.dumps(json.loads(newest), indent=2):
        path.write_text(text, encoding)
        assert Model.load(path).to_json() == newest
    path.write_text(newest, "utf-16")
    with pytest.raises(SettingsError, match="not saved as UTF-8"):
        Model.load(path)


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', "\x80pickle"])
def test_other_files_are_refused(text):
    with pytest.raises(SettingsError, match="not a streamdp model"):
        Model.from_json(text)


@pytest.mark.parametrize(
    ("classes", "threshold"),
    [(["0", "1"], None), (['50%b "é"', "a,%"], 0.3), (["0", "1", "2"], None)],
)
@pytest.mark.parametrize("reasons", [None, 2, 99])
def test_lines_are_the_answers_as_json(classes, threshold, reasons):
    labelled = [x | {"y": classes[x["y"] % len(classes)]} for x in records(1500)]
    document = Run(features=MIXED, classes=classes).learn(labelled).learner.document()
    answerer = Answerer(document, ScoringSettings(threshold=threshold, reasons=reasons))
    labelled[1200] = {"r": "text"}
    expected = answerer.many(labelled, MappingDecoder())
    lines = b"".join(answerer.lines(labelled, MappingDecoder()))
    assert lines == msgspec.json.Encoder().encode_lines(expected)
    assert len({answer.get("prediction") for answer in expected}) > 2
