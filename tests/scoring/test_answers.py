"""Answers are the same by every way of asking; and `threshold`, `keep` and frames."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdp import Model, codec
from streamdp.formats import matching, rows
from streamdp.formats.arrays import split_array
from streamdp.formats.jsonl import JsonDecoder
from streamdp.scoring.answers import Answerer
from streamdp.scoring.predictor import parse_document
from streamdp.settings import ScoringSettings
from tests.harness import Run
from tests.serving.models import model, predicted, publish, records
from tests.support import jsonl, streamdp

FOLDER = Path(__file__).parents[2] / "docs" / "test-vectors"
VECTORS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}


def answerer(name, **scoring):
    document = parse_document(json.dumps(VECTORS[name]["model"]))
    return Answerer(document, ScoringSettings(**scoring))


def cases(name):
    return [case["record"] for case in VECTORS[name]["cases"]]


def assert_same(answers, expected):
    for answer, other in zip(answers, expected, strict=True):
        assert answer.get("error") == other.get("error")
        assert answer.get("probabilities") == pytest.approx(other.get("probabilities"), abs=1e-12)


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=12)
    | st.sampled_from(["1,5", "1,234", "5 kg", "01/02/2024", "2024-03-01T10:00Z", "a b, c"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["age", "x"]), inner)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize("name", VECTORS)
def test_a_record_alone_gets_the_answer_that_it_gets_among_many(name):
    scorer, decoder = answerer(name), JsonDecoder()

    def compare(record):
        text = json.dumps(record).encode()
        assert_same(scorer.of_json([text]), scorer.many([text], decoder))

    for record in [*cases(name), {"\ud800": 1}, {"x" * 300: 1}, 7]:
        compare(record)
    names = sorted({key for record in cases(name) for key in record})
    made_up = given(st.dictionaries(st.sampled_from(names), values, max_size=5))
    settings(max_examples=60, deadline=None, derandomize=True)(made_up(compare))()


def test_threads_may_share_an_answerer_while_its_caches_turn_over(monkeypatch):
    for module in rows, matching:
        monkeypatch.setattr(module, "_CACHE_BYTES", 5000)
    texts = [json.dumps(record).encode() for record in cases("format-2-events") * 3]
    expected, shared = answerer("format-2-events").of_json(texts), answerer("format-2-events")

    def work(size):
        for start in list(range(0, len(texts), size)) * 5:
            part = slice(start, start + size)
            assert_same(shared.of_json(texts[part]), expected[part])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, [1, 2, 9, 20]))
    finally:
        sys.setswitchinterval(interval)


def test_an_array_is_cut_into_the_very_texts_of_its_records():
    texts = [b'{"a": NaN}', b'{"a": 1e0}', b"[[]]", b"[]", rb'{"NaN": "\ud800 ],"}', b"-Infinity"]
    assert split_array(b"[ " + b" ,\n".join(texts) + b"]", 10) == texts
    for broken in b"[{}", b"[{},]", b"[{} {}]", b"[nan]":
        with pytest.raises(ValueError):
            split_array(broken, 10)


def test_the_positive_class_is_predicted_from_the_threshold_up(tmp_path):
    some = records(50)
    usual = predicted(tmp_path, model(0), some)
    chances = [answer["probabilities"]["1"] for answer in usual]
    threshold = sorted(chances)[5]
    answers = predicted(tmp_path, model(0), some, "--threshold", str(threshold).lstrip("0"))
    assert threshold < 0.5 and [a["probabilities"]["1"] for a in answers] == chances
    assert [a["prediction"] for a in answers] == [str(int(p >= threshold)) for p in chances]


def test_fields_are_kept_as_written_even_where_the_record_is_refused():
    names = ("id", "Card.Age", "card", "list.1", "absent")
    kept = {"id": 2**70, "card": {"age": 31}, "list": ["a", "b"]}
    texts = [json.dumps(kept | more).encode() for more in ({}, {"risk": "secret"})]
    texts += [rb'{"id": "\ud800", "card.age": NaN}', b'{"id": 1']
    scorer = answerer("format-1", keep=names)
    for answers in scorer.of_json(texts), scorer.many(texts, JsonDecoder()):
        answers = json.loads(codec.encode(answers))
        assert ["error" in answer for answer in answers] == [False, True, False, True]
        found = [[answer[name] for name in names] for answer in answers]
        assert found == [[2**70, 31, {"age": 31}, "b", None]] * 2 + [[None] * 5] * 2
        assert "secret" not in json.dumps(answers)


def test_csv_cells_are_kept_as_text_and_settings_come_from_anywhere(tmp_path):
    path = publish(tmp_path / "model.json", model(0))
    (tmp_path / "s.toml").write_text(f'[scoring]\nmodel = "{path}"\nkeep = ["order_id"]\n')
    table = 'Order ID,a,b,c,d,e,kind\n007,1,1,1,1,1,k0\n"x,y",1,1,1,1,1,k1\n8,1\n'
    flags = ["predict", "--config", tmp_path / "s.toml"]
    done = streamdp(*flags, stdin=table, env={"STREAMDP_THRESHOLD": "0"})
    answers = list(map(json.loads, done.stdout.splitlines()))
    assert [answer["order_id"] for answer in answers] == ["007", "x,y", None]
    assert [answer.get("prediction") for answer in answers] == ["1", "1", None]
    done = streamdp(*flags, "--keep", "customer", stdin=table)
    assert (done.returncode, done.stdout) == (2, "") and "not among the columns" in done.stderr


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_a_frame_gets_the_probabilities_of_its_rows(make):
    scorer, some = Model.from_json(model(0)), records(600)
    some[3] |= {"a": None, "kind": None}
    frame = make(some)
    chances = scorer.predict_proba_many(frame)
    assert type(chances) is type(frame)
    for row, record in zip(pa.table(chances).to_pylist(), some, strict=True):
        assert row == pytest.approx(scorer.predict_proba_one(record), abs=1e-12)


def test_a_pandas_frame_keeps_its_index_and_may_hold_any_dtype():
    scorer = Model.from_json(json.dumps(VECTORS["format-2-events"]["model"]))
    events = [cases("format-2-events")[0], {"city": "Bergen"}]
    frame = pd.DataFrame(events, index=["p", "q"]).convert_dtypes()
    frame = frame.astype({"city": "category"}).assign(born=pd.to_datetime(frame["born"]))
    chances = scorer.predict_proba_many(frame)
    for label, record in zip("pq", events, strict=True):
        assert dict(chances.loc[label]) == pytest.approx(scorer.predict_proba_one(record))
    assert scorer.predict_proba_many(frame[:0]).shape == (0, 2)


def test_a_row_that_cannot_be_read_is_named_by_its_position():
    scorer = Model.from_json(json.dumps(VECTORS["format-1"]["model"]))
    with pytest.raises(ValueError, match=r"position 1: not a number in field 'risk'$"):
        scorer.predict_proba_many(pd.DataFrame({"risk": ["1", "secret"]}))


def test_notices_are_told_in_the_order_of_their_records(tmp_path):
    names = [f"x{at}" for at in (3, 0, 5, 1, 4, 2)]
    learned = [dict.fromkeys(names, at % 7 + 0.5) | {"y": at % 2} for at in range(2000)]
    (path := tmp_path / "model.json").write_bytes(
        codec.encode(Run(epsilon=30).learn(learned).learner.document())
    )
    (odd := tmp_path / "odd.jsonl").write_bytes(jsonl({name: "1,234"} for name in names))
    told = streamdp("predict", "--model", path, odd).stderr
    assert re.findall(r"counts as missing.* in field '(x.)'", told) == names
