"""Follows docs/development.md: a kind with many items, from one new file and its listing."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamdp as package
from streamdp import DPClassifier, config
from streamdp.formats.frames import FrameRow, frame_decoder
from streamdp.formats.mappings import MappingDecoder
from streamdp.limits import MAX_ITEMS
from streamdp.schema import encoding, spec
from streamdp.schema.fields import KINDS
from streamdp.schema.layout import Layout
from streamdp.scoring.encoder import Encoder
from tests.example_kind import SOURCE, TagsField
from tests.support import jsonl, streamdp, train


def baskets(count, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        tags = rng.choice(["new", "gift", "bulk", "late"], rng.integers(4)).tolist()
        y = int(rng.random() < 0.5)
        yield {"basket": tags + ["sale"] * y, "y": y}


@pytest.fixture
def listed(monkeypatch):
    for module in encoding, spec:
        monkeypatch.setattr(module, "KINDS", (*KINDS, TagsField))
    monkeypatch.setattr(config, "FEATURE_WORDS", [*config.FEATURE_WORDS, "tags"])


def test_one_file_and_its_listing_are_enough_to_learn_resume_and_score(tmp_path):
    fields = shutil.copytree(Path(package.__file__).parent, tmp_path / "streamdp") / "schema/fields"
    (fields / "tags.py").write_text(SOURCE)
    listing = (fields / "__init__.py").read_text().replace(" import categ", " import tags, categ")
    (fields / "__init__.py").write_text(listing.replace(",\n)", ",\n    tags.TagsField,\n)"))
    (tmp_path / "tags.toml").write_text('[features]\nbasket = "tags"')
    flags = ["--config", "tags.toml", "--epsilon", 2, "--label", "y", "--seed", 1]

    records = list(baskets(6000))
    table = "basket,y\n" + "".join(f"{' '.join(r['basket'])},{r['y']}\n" for r in records)
    from_csv = train(*flags, stdin=table, cwd=tmp_path)
    flags += ["--state", "state"]
    assert train(*flags, stdin=jsonl(records), cwd=tmp_path)["weights"] == from_csv["weights"]
    more = train(*flags, "--append", "more", stdin=jsonl(baskets(1000, seed=1)), cwd=tmp_path)
    assert (more["records"], more["encoder"]["tags"]) == (7000, [{"name": "basket"}])

    tried = list(baskets(300, seed=2))
    done = streamdp("predict", "--model", "state/model.json", stdin=jsonl(tried), cwd=tmp_path)
    said = [json.loads(line)["prediction"] for line in done.stdout.splitlines()]
    assert np.mean([a == str(r["y"]) for a, r in zip(said, tried, strict=True)]) > 0.97


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_of_lists_give_what_dicts_give(listed, library):
    records = list(baskets(3000))
    labels = [record.pop("y") for record in records]
    by_one, by_many = (DPClassifier(2, features={"basket": "tags"}, seed=1) for _ in range(2))
    for x, y in zip(records, labels, strict=True):
        by_one.learn_one(x, y)
    by_many.learn_many(library.DataFrame(records), labels)
    chance = by_one.predict_proba_one({"basket": ["sale"]})[True]
    assert by_many.predict_proba_one({"basket": "sale"})[True] == chance > 0.8


def test_cost_follows_the_items_of_a_record_up_to_a_limit(listed):
    fields = (TagsField("a"), TagsField("b"))
    records = [{"a": ["x", "y", None, "x x"]}, {}, {"b": "z " * 5000}, {"a": [["deep"]], "b": 7}]
    rows = MappingDecoder().decode(records, Layout(fields))
    terms = Encoder(encoding.Encoding(fields)).encode(rows)
    assert terms.dense.shape == (4, 1)
    assert np.bincount(terms.sparse.rows).tolist() == [4, 0, MAX_ITEMS, 1]
    assert sorted(terms.merged().sparse.values) == pytest.approx([0.5, 1, 1.5, MAX_ITEMS**0.5])


def test_a_zero_in_a_list_is_an_item_in_a_frame_too():
    layout, record = Layout((TagsField("a"),)), {"a": [0, 5, None, False]}
    in_dict, in_frame = (frame_decoder().decode([r], layout) for r in (record, FrameRow(record)))
    assert len(in_dict.items[0]) == 3 and in_frame.items[0].tolist() == in_dict.items[0].tolist()


@pytest.mark.parametrize("first", [7, True, 1.0, np.float32(1), -0.0, False, np.nan, np.inf])
def test_no_reader_can_carry_one_records_spelling_over_to_the_next(first):
    class Length(TagsField, frozen=True):
        many = False

        def reader(self, notation):
            return lambda value: float(len(str(value)))

    rows = MappingDecoder().decode([{"a": first}, {"a": 1}, {"a": 0}], Layout((Length("a"),)))
    assert rows.cells[1:, 0].tolist() == [1, 1]
