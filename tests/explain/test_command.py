import json
import re
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from streamdp import codec
from streamdp.schema.document import Spread
from streamdp.schema.encoding import Encoding, Pair
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.listed import ListedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.quality import Estimate, Quality
from streamdp.scoring.predictor import load_document
from tests.explain.models import Page, explained, made_up
from tests.support import jsonl, streamdp

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1" / "model.json"
CITIES = Encoding([NumberField("age", 40.0, 10.0), CategoryField("city", 64)], reading=2)
HOSTILE = '"><script>[/red]</svg>&\x1b[2J\u202e:smile:'
ESCAPED = '"><script>[/red]</svg>&\\x1b[2J\\u202e:smile:'


@pytest.fixture
def run(tmp_path, monkeypatch):
    """What `explain` prints, or else its error."""
    monkeypatch.chdir(tmp_path)

    def output(document, *flags, status=0):
        Path("model.json").write_bytes(codec.encode(document))
        done = streamdp("explain", "--model", "model.json", *flags)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return output


def test_a_model_of_release_1_0_0_is_explained_with_what_it_lacks(tmp_path):
    done = streamdp("explain", "--model", FORMAT_1, "--html", tmp_path / "page.html")
    assert (done.returncode, done.stderr) == (0, "")
    rows = [line.split()[0] for line in done.stdout.splitlines() if "×" in line]
    assert rows[:2] == ["n", "b"] and sorted(rows[2:]) == ["Cat", "l", "r"]
    for text in done.stdout, (tmp_path / "page.html").read_text():
        assert "there is no band" in text and "no AUC" in text and "92.3 ± 0.4%" in text


def test_a_model_of_release_1_1_0_has_a_band_that_does_not_claim_the_truth():
    page = Page(explained(load_document(FORMAT_1.parents[1] / "release-1.1.0" / "model.json")))
    assert "<polygon" in page.source and "nan" not in page.source.split("</style>")[1]
    assert "finds on average" in page.text and "true effect" not in page.text


def test_values_name_the_categories_and_are_said_not_to_be_covered(run):
    assert "for bucket" in (plain := run(made_up(CITIES))) and "not private" not in plain
    Path("cities.txt").write_text("Oslo;1\nТверь;2\nBern;3\nRome;4\n" * 50, "cp1251")
    flags = "--columns", "city,n", "--delimiter", ";", "--encoding", "cp1251"
    named = run(made_up(CITIES), "--values", "cities.txt", "--html", "page.html", *flags)
    page = Path("page.html").read_text()
    assert "bucket" not in named and "Тверь" in page
    assert all("They are not private" in text for text in (named, page))


@pytest.mark.parametrize("classes", [[HOSTILE, "b"], [HOSTILE, "b", "c"]])
def test_names_are_escaped(run, classes):
    fields = [NumberField(f"n{HOSTILE}"), ListedField("l", (HOSTILE,)), CategoryField("c", 2)]
    encoding = Encoding(fields, pairs=[Pair((f"n{HOSTILE}:trend", f"l={HOSTILE}"), (0.0, 0.5))])
    document, records = made_up(encoding, classes, id=HOSTILE), [{"c": f"v{HOSTILE}"}] * 50
    Path("values.jsonl").write_bytes(jsonl(records))
    printed = run(document, "--values", "values.jsonl")
    page = Page(explained(document, records))
    assert f"v{ESCAPED}" in page.text
    for text in printed, page.text:
        assert f"n{ESCAPED}" in text
    assert not {"\x1b", "\u202e"} & set(printed + page.source)
    assert "script" not in {tag for tag, _ in page.elements}
    assert any(ESCAPED in found.get("aria-label", "") for _, found in page.elements)


def test_the_page_loads_nothing():
    page = Page(explained(made_up(CITIES)))
    assert not any(mark in page.source.lower() for mark in ("//", "url(", "@import", "src="))
    assert all(found.get("href", "#").startswith("#") for _, found in page.elements)


def test_the_privacy_claim_names_its_unit(run):
    document = made_up(CITIES)
    assert "ε = 1, δ = 1e-08 per record" in run(document)
    person = replace(document.privacy, unit="person", max_per_person=3)
    for privacy, claim in [
        (person, "per person, with at most 3"),
        (replace(person, private=False), "NOT private"),
    ]:
        document = replace(document, privacy=privacy)
        page = Page(explained(document)).text
        for text in run(document), re.sub(r"so ε = [^.]* does not hold", "", page):
            assert claim in text and ("ε =" in text) == privacy.private


@pytest.mark.parametrize("weight", [0.0, 1e30])
@pytest.mark.parametrize("centre, scale", [(0.0, 1e-300), (1e18, 1e-9), (-1e-8, 1e18)])
def test_extreme_models_are_drawn(centre, scale, weight):
    encoding = Encoding([NumberField("x", centre, scale)])
    weights = np.full((1, encoding.size), weight)
    for percentiles in {}, {"x": np.full(15, centre)}:
        page = Page(explained(made_up(encoding, weights=weights, spread=Spread(percentiles))))
        (curve,) = page.of_class("curve")
        assert "nan" not in curve["points"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "absent.json"], "cannot read the model absent.json"),
        (["--model", "other.jsonl"], "not a streamdp model"),
        (["--values", "absent.csv"], "absent.csv"),
        (["--values", "other.csv"], "no header with the column 'city'"),
        (["--values", "other.jsonl"], "no record of --values holds a field .* 'city'"),
        (["--html", "absent/page.html"], "cannot write the page absent/page.html"),
        (["--html", "model.json"], "would overwrite the file of --model"),
    ],
)
def test_errors_name_their_cause_and_no_value(run, flags, message):
    Path("other.csv").write_text("town,age\nSecretville,40\n")
    Path("other.jsonl").write_text(json.dumps({"town": "Secretville"}))
    error = run(made_up(CITIES), *flags, status=2)
    assert re.search(message, error) and "Secret" not in error


def test_a_spread_that_does_not_fit_is_refused(run):
    misfit = made_up(CITIES, spread=Spread(noise=np.ones(3)))
    assert "its spread does not fit its terms" in run(misfit, status=2)


@pytest.mark.parametrize(
    ("noise", "auc", "sentence"),
    [
        (0.01, Estimate(0.51, 0.01), "learned nothing so far: it predicts no better"),
        (9.0, None, "learned nothing so far: no field's effect can be told"),
        (9.0, Estimate(0.5, 0.28), "learned nothing so far: no field's effect can be told"),
        (0.01, Estimate(0.65, 0.055), "cannot be shown to be useful"),
        (9.0, Estimate(0.7, 0.01), "No single field stands out"),
    ],
)
def test_measured_quality_overrules_the_fields(run, noise, auc, sentence):
    printed = run(made_up(CITIES, noise=noise, quality=Quality(0, {}, {}, auc=auc)))
    assert sentence in printed and ("learned nothing" in printed) == ("nothing" in sentence)
