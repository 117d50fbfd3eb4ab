"""Which column is which."""

import json

import pytest

from streamdp.formats import reasons
from streamdp.sources.columns import missing, numbered
from streamdp.values.scalars import category_code
from tests.formats.helpers import read_file
from tests.sources.tables import SEEDED, answers, visits, write
from tests.support import streamdp, train

CLEAN = [[31.5, category_code("New York"), 1], [40, category_code("Oslo"), 0]]


@pytest.mark.parametrize("settings", [{}, {"columns": ("age", "city", "y")}])
@pytest.mark.parametrize(
    "text",
    [
        '"age" "city" "y"\n"1" 31.5 "New York" 1\n"2" 40 "Oslo" 0\n',
        '"age" "city" "y"\n31.5 "New York" 1\n40 "Oslo" 0\n',
        '"age","city","y"\n"Ann",31.5,"New York",1\n"Bo",40,"Oslo",0\n',
        "age\tcity\ty\n7\t31.5\tNew York\t1\n3\t40\tOslo\t0\n",
    ],
)
def test_the_tables_of_r_are_read(tmp_path, text, settings):
    assert read_file(tmp_path, text.encode(), **settings) == CLEAN


def test_one_long_row_does_not_shift_the_others(tmp_path):
    text = "age,city,y\n1,2,Rome,1\n31.5,New York,1\n40,Oslo,0\n"
    assert read_file(tmp_path, text.encode()) == [reasons.TOO_MANY_CELLS, *CLEAN]


@pytest.mark.parametrize("options", [{}, {"expected": ["age"], "label": None}])
def test_nor_do_spare_cells_at_the_end(tmp_path, options):
    text = "y,city,age\n0,Oslo,40,5\n1,Rome,31,5\n"
    assert read_file(tmp_path, text.encode(), **options) == [reasons.TOO_MANY_CELLS] * 2


def test_a_repeated_name_gets_a_number_that_is_free():
    assert numbered(["a", "", "a", "a (2)", "", "a"]) == ["a", "", "a (3)", "a (2)", "", "a (4)"]


def test_two_columns_with_one_name_are_both_learned_and_scored(tmp_path):
    rows = "".join(f"{r['city']},{r['age']},{r['y']}\n" for r in visits(3000))
    (path := tmp_path / "t.csv").write_text(f"v,v,y\n{rows}")
    scored = answers(tmp_path, train(*SEEDED, path), path)
    right = [each["prediction"] == row[-1] for each, row in zip(scored, rows.split(), strict=True)]
    assert sum(right) > 0.9 * len(right)
    assert "v (2)" not in json.dumps(train(*SEEDED, "--ignore", "v", stdin="v,v,w,y\n1,2,3,1\n"))
    for flags, header in ([], "y,v,y"), (["--field", "v=number"], "v,v,y"):
        done = streamdp("run", *SEEDED, *flags, stdin=f"{header}\n{rows}")
        assert done.returncode == 2 and "same name" in done.stderr


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_table_to_score_needs_only_the_columns_that_count(tmp_path, suffix):
    records = visits(6000)
    full = [{"id": f"u{i}", "my_age": r["age"], "y": r["y"]} for i, r in enumerate(records)]
    model = train(*SEEDED, whole := write(tmp_path / f"full{suffix}", full))
    bare = write(tmp_path / f"bare{suffix}", [{"myAge": r["age"]} for r in records])
    assert answers(tmp_path, model, bare) == answers(tmp_path, model, whole)
    other = write(tmp_path / f"other{suffix}", [{"id": "u", "age": 3}])
    done = streamdp("predict", "--model", tmp_path / "model.json", other)
    assert done.returncode == 2 and "'my_age'" in done.stderr


def test_a_column_of_json_holds_the_names_below_it():
    names = ["items.*.sku", "items.+.price", "f.total", "item", "g.total", "ff"]
    assert missing(names, ["Items", "f", "g.sum"]) == ["item", "g.total", "ff"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(*SEEDED, write(tmp_path_factory.mktemp("model") / "t.csv", visits(3000)))


ROWS = "31,Oslo\n---,---\nyears,\n"


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("t.csv", f"age,city\n---,---\n{ROWS}", []),
        ("t.csv", f"age,city\nyears,-\n===,===\n{ROWS}", []),
        ("t.csv", f"age,city\n(a),[name]\n{ROWS}", []),
        ("t.csv", f"```csv\nage,city\n{ROWS}```\n", []),
        ("t.csv", f"sep=,\nage,city\n{ROWS}", ["--columns", "age,city"]),
        ("t.md", "|age|city|\n|:---|---:|\n|31|Oslo|\n|---|---|\n|years||\n", []),
        ("t.jsonl", '```json\n{"age": 31, "city": "Oslo"}\n{"city": "---"}\n{}\n```\n', []),
    ],
)
def test_what_decorates_a_table_gets_no_answer(tmp_path, model, name, text, flags):
    (bare := tmp_path / "bare.csv").write_text(f"age,city\n{ROWS}")
    (path := tmp_path / name).write_text(text)
    assert len(expected := answers(tmp_path, model, bare)) == 3
    assert answers(tmp_path, model, path, *flags) == expected


@pytest.mark.parametrize("first", ["unknown,Oslo", ",", "-,-", "(12),", "$ 5,", "true,", ",(none)"])
def test_a_first_record_is_no_decoration(tmp_path, model, first):
    (path := tmp_path / "t.csv").write_text(f"age,city\n{first}\n")
    assert len(answers(tmp_path, model, path)) == 1


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("-,\n31,Oslo", "line 2 has only empty cells"),
        ("31,Oslo\n,", "line 3 has only empty cells"),
        ("31,Oslo\nTotal,7", "line 3 looks like a row of totals"),
    ],
)
def test_a_line_that_may_be_no_record_is_told_of(tmp_path, model, rows, said):
    (path := tmp_path / "model.json").write_text(json.dumps(model))
    result = streamdp("predict", "--model", path, stdin=f"age,city\n{rows}\n")
    assert said in result.stderr and len(result.stdout.splitlines()) == 2


def test_in_a_run_it_takes_its_slot():
    assert train(*SEEDED, stdin="age,y\n---,---\nyears,\n31,1\n```\n")["records"] == 4
