"""Follows docs/development.md: a kind with many items, from one new file and its listing."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import streamdp as package
from streamdp.formats.mappings import MappingDecoder
from streamdp.schema.layout import Layout
from tests.schema.example_kind import SOURCE, PathField
from tests.support import jsonl, running


def views(count, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        y = int(rng.random() < 0.5)
        yield {"page": f"/{['help', 'shop'][y]}/{rng.choice(['a', 'b', 'c/d'])}", "y": y}


def test_one_file_and_its_listing_are_enough_to_learn_resume_and_score(tmp_path):
    fields = shutil.copytree(Path(package.__file__).parent, tmp_path / "streamdp") / "schema/fields"
    (fields / "paths.py").write_text(SOURCE)
    listing = (fields / "__init__.py").read_text().replace(" import categ", " import paths, categ")
    (fields / "__init__.py").write_text(listing.replace(",\n)", ",\n    paths.PathField,\n)"))

    def of_the_copy(*args, stdin):
        with running(*args, cwd=tmp_path) as process:
            printed, log = process.communicate(stdin)
        assert process.returncode == 0, log
        return list(map(json.loads, printed.splitlines()))

    run = "run", "--field", "page=path", "--epsilon", 2, "--label", "y", "--seed", 1, "--state", "s"
    table = "page,y\n" + "".join(f"{r['page']},{r['y']}\n" for r in views(6000))
    of_the_copy(*run, stdin=table.encode())
    (more,) = of_the_copy(*run, "--append", "more", stdin=jsonl(views(1000, seed=1)))
    assert (more["records"], more["encoder"]["paths"]) == (7000, [{"name": "page"}])
    tried = [{"page": "/shop/new"}, {"page": "/help"}]
    answers = of_the_copy("predict", "--model", "s/model.json", stdin=jsonl(tried))
    assert [answer["prediction"] for answer in answers] == ["1", "0"]


@pytest.mark.parametrize("first", [7, True, 1.0, np.float32(1), -0.0, False, np.nan, np.inf])
def test_no_reader_can_carry_one_records_spelling_over_to_the_next(first):
    class Length(PathField, frozen=True):
        many = False

        def reader(self, notation):
            return lambda value: float(len(str(value)))

    rows = MappingDecoder().decode([{"a": first}, {"a": 1}, {"a": 0}], Layout((Length("a"),)))
    assert rows.cells[1:, 0].tolist() == [1, 1]
