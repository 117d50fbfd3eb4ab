"""What a reviewer signs."""

import hashlib
import json

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.special import logit

from streamdp import Model, codec
from streamdp.explain.wording import factor
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fit import Notes
from streamdp.schema.quality import Estimate, Quality
from streamdp.scoring.predictor import load_document
from streamdp.statement.page import sections_of
from tests.explain.models import Page, evaluated, explained, made_up
from tests.support import FIXTURES, jsonl, sphere, streamdp, train

AGE = Encoding([NumberField("age", 40.0, 10.0)], reading=2)
GOOD = made_up(AGE, quality=Quality(0, {}, {}, auc=Estimate(0.8, 0.01)))
FLAG = "--flag:"  # which puts NOT PRIVATE on every printed sheet


def top_of(page):
    return page.text.partition("\nSHA-256\n")[0]


def limits_of(page):
    return page.text.partition("\nLimits\n")[2]


def is_flagged(page):
    return FLAG in page.elements[0][1]["style"]


def test_the_model_alone_gives_its_identity_its_whole_statement_and_its_settings(tmp_path):
    flags = ["--epsilon", 2, "--label", "y", "--ignore", "note", "--field", "x0=raw"]
    flags += ["--person", "who", "--max-per-person", 1, "--state", tmp_path / "state"]
    model = train(*flags, stdin=jsonl(x | {"who": i} for i, x in enumerate(sphere(3000))))
    facts = json.loads(streamdp("statement", "--state", tmp_path / "state", "--json").stdout)
    alone = (tmp_path / "state" / "model.json").rename(tmp_path / "model.json")
    assert streamdp("explain", "--model", alone, "--html", tmp_path / "card.html").returncode == 0
    page = Page(source=(tmp_path / "card.html").read_text())
    for title, items in sections_of(facts).items():
        assert all(f"\n{words}\n" in page.text for words in [title, *items])
    digest = hashlib.sha256(alone.read_bytes()).hexdigest()
    opening, _, approval = page.text.partition("\nApproval\n")
    assert all(words in part for words in (model["id"], digest) for part in (opening, approval))
    for words in "3,000 records", "ε = 2, δ = 1e-08 per person", 'ignore = ["note"]', 'x0 = "raw"':
        assert words in page.text
    assert "new_records" in page.text  # it is not published, so the card must not call it unset
    assert "Signature" in approval and not is_flagged(page) and "NOT PRIVATE" not in top_of(page)


def test_after_a_stricter_budget_the_top_states_the_one_that_covers_all_records(tmp_path):
    flags = ["--label", "y", "--state", tmp_path]
    train(*flags, "--epsilon", 2, stdin=jsonl(sphere(500)))
    train(*flags, "--epsilon", 1, "--append", "new", stdin=jsonl(sphere(500, seed=1)))
    page = Page(explained(load_document(tmp_path / "model.json")))
    assert "ε = 2\nprivacy loss" in top_of(page) and "\nChanges of settings\n" in page.text
    assert "epsilon = 1.0" in page.text and "under other settings" in page.text


@pytest.mark.parametrize("release", ["format-1", "format-2", "release-1.1.0"])
def test_an_old_model_says_what_is_not_known(release):
    document = load_document(FIXTURES / release / "model.json")
    text = Page(explained(document)).text
    assert f"Differential privacy at ε = {document.privacy.epsilon:g}" in text
    assert "What is not known" in text and "does not hold its settings" in text
    assert "\nMechanism\n" not in text


def test_whatever_is_not_covered_marks_the_top_and_every_sheet():
    seeded = replace(GOOD, privacy=replace(GOOD.privacy, private=False))
    named = made_up(Encoding([CategoryField("city", 64)], reading=2))
    for page, words in [
        (Page(explained(seeded)), "This model is NOT private"),
        (Page(explained(GOOD), evaluated(GOOD)), "exact, and the guarantee does not cover them"),
        (Page(explained(named, [{"city": "Oslo"}] * 50)), "They are not private"),
    ]:
        assert words in top_of(page) and is_flagged(page)
    noised = Page(explained(GOOD), evaluated(GOOD, private=True, epsilon=0.25, delta=0.0))
    assert (
        "their own ε = 0.25" in noised.text
        and not is_flagged(noised)
        and not noised.of_class("alert")
    )


def test_an_evaluation_shows_its_figures_and_one_table_of_thresholds():
    judged = evaluated(GOOD)
    document = replace(GOOD, quality=replace(GOOD.quality, thresholds=judged.thresholds))
    page = Page(explained(document), judged)
    for words in "0.8120\nAUC (0.7900 to 0.8300)", "gives 0.5620", "on 1,000 of the 1,010":
        assert words in page.text
    assert "no\n700\n50 as “yes”\nyes\n150\n100 as “no”" in page.text
    assert "0.5\n60 ± 3%\n7 ± 1%\n75 ± 3%\n150\n100\n50\n" in page.text
    assert len(page.of_class("thresholds")) == len(Page(explained(document)).of_class("thresholds"))


def test_an_evaluation_of_another_step_or_with_a_bad_verdict_is_told_at_the_top():
    older = evaluated(replace(GOOD, step=7), beats_constant=False, log_loss=0.7)
    page = Page(explained(replace(GOOD, step=9)), older)
    assert "evaluation is of step 7, and this card is of step 9" in top_of(page)
    assert "no better than a constant" in top_of(page) and "not been shown" in limits_of(page)
    assert "is of step" not in Page(explained(GOOD), evaluated(GOOD)).text


def test_only_thresholds_that_part_the_records_are_listed_and_none_is_rounded():
    (point,) = evaluated(GOOD).thresholds
    none, every = (
        {"recall": Estimate(x, 0), "false_positive_ratio": Estimate(x, 0)} for x in (0, 1)
    )
    points = replace(point, threshold=0.002, **every), replace(point, threshold=0.9995)
    points += (replace(point, threshold=0.9999, **none),)
    lines = Page(explained(GOOD), evaluated(GOOD, thresholds=points)).text.splitlines()
    assert {"0.002", "0.9995", "0.9999"} & {*lines} == {"0.9995"}


def test_a_mistake_that_noise_could_give_is_not_listed():
    document = made_up(AGE, "abc")
    counts = {"confusions": ((90, 60, 9), (8, 70, 7), (0, 0, 50)), "confusion_noise": 6.0}
    judged = evaluated(document, private=True, epsilon=1.0, thresholds=(), **counts)
    assert "a\n90\n60 as “b”\nb\n70\ntoo few to tell" in Page(explained(document), judged).text


@pytest.mark.parametrize("gaps", [{}, {"age": 0.3}, {"age": 0.0}])
def test_the_card_tells_how_a_record_without_a_field_is_scored(gaps):
    means = np.array([0.2, -0.5, 0.1, 0.3, 0.0, 0.0])
    spread = replace(GOOD.spread, means=means, gaps=gaps)
    document = replace(GOOD, weights=np.array([[2.0, -1, 0, 0, 0, 0]]), spread=spread)
    explanation, answer = explained(document), Model(document).explain_one({})
    shift = logit(answer["probabilities"]["yes"]) - explanation.baseline[0]
    page, is_told = Page(explanation), "missing" in answer
    if is_told:
        assert shift == pytest.approx(0) and "without a value" not in page.text
    else:
        assert f"without a value gets {factor(shift)}" in page.text
    assert ("typical value" in limits_of(page)) == is_told == (gaps == {"age": 0})
    assert ("no answer tells" in limits_of(page)) != is_told


def with_stage(**changes):
    return {"training": replace(GOOD.training, stage=replace(GOOD.training.stage, **changes))}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"quality": None}, "not been shown to beat"),
        ({"quality": Quality(9, {"rejected": Estimate(0.3, 0.02)}, {})}, "30 ± 2% were rejected"),
        ({"spread": made_up(AGE, noise=9.0).spread}, "Noise alone could have given 1 of its 1"),
        ({"privacy": replace(GOOD.privacy, epsilon=8)}, "promises little"),
        (with_stage(notes=Notes({"age": "decimal"})), "“age”: numbers such as 1,234"),
        (with_stage(notes=Notes(left_out=3)), "no room for 3"),
        (with_stage(drift=9.0), "lately changed"),
    ],
)
def test_the_limits_are_those_of_this_model(changes, words):
    assert words in limits_of(Page(explained(replace(GOOD, **changes))))
    assert words not in limits_of(Page(explained(GOOD)))


@pytest.mark.parametrize(
    ("content", "html", "message"),
    [
        (evaluated(GOOD), [], "needs --html"),
        (evaluated(GOOD), ["--html", "./judged.json"], "overwrite the file of --evaluation"),
        (evaluated(replace(GOOD, id="other")), None, "judges the model 'other'"),
        (evaluated(GOOD, classes=("yes", "no")), None, "other classes"),
        (evaluated(GOOD, confusions=((1,),)), None, "do not fit"),
        (evaluated(GOOD, intervals={}), None, "do not fit"),
        (evaluated(GOOD, private=True), None, "do not fit"),
        (GOOD, None, "not what `streamdp evaluate --json` prints"),
        ({"model": "Secret"}, None, "not what `streamdp evaluate --json` prints"),
    ],
)
def test_an_evaluation_that_does_not_belong_is_refused(content, html, message, tmp_path):
    (tmp_path / "model.json").write_bytes(codec.encode(GOOD))
    (tmp_path / "judged.json").write_bytes(written := codec.encode(content))
    flags = ["--html", "card.html"] if html is None else html
    flags += ["--model", "model.json", "--evaluation", "judged.json"]
    done = streamdp("explain", *flags, cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr and "Secret" not in done.stderr
    assert (tmp_path / "judged.json").read_bytes() == written
    assert not (tmp_path / "card.html").exists()
