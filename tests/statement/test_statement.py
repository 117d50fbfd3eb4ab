"""What an officer files."""

import json
import math
import shutil
from collections import Counter, defaultdict
from importlib.metadata import version

import pytest
from msgspec.structs import replace
from scipy.stats import norm

from streamdp import DPClassifier, Model, codec
from streamdp.privacy.budget import Budget
from streamdp.schema.document import Guarantee
from streamdp.schema.guarantee import rounded_up, what_an_attacker_learns
from streamdp.schema.public_settings import spec_of
from streamdp.scoring.predictor import load_document, parse_document
from streamdp.statement.facts import make_statement
from streamdp.statement.page import as_text
from tests.harness import Run, raw, taught
from tests.support import FIXTURES, jsonl, sphere, streamdp, train

RELEASED_KEYS = {"model", "private", "epsilon", "delta", "unit", "max_per_person", "protected"}
RELEASED_KEYS |= {"mechanism", "budget", "published", "not_covered", "deletion"}


def page_of(**settings):
    run = Run(**{"features": raw(1), "seed": None} | settings)
    return as_text(make_statement(run.learner.document(), now=86_400 * 365 - 1))


def test_it_names_what_was_learned_from_and_what_is_published(tmp_path):
    flags = ["--epsilon", 1, "--label", "relapse", "--classes", "no,yes", "--state", tmp_path]
    flags += ["--person", "patient", "--max-per-person", 2, "--event-id", "visit"]
    table = "patient,visit,age,ward,relapse\n1,{},50,icu,no\n"
    train(*flags, stdin=table.format(1))
    train(*flags, "--append", "march", stdin=table.format(2))
    facts = json.loads(streamdp("statement", "--state", tmp_path, "--json").stdout)
    assert facts.keys() >= RELEASED_KEYS
    assert facts["source"] == ["the appended input 'march'", "a file or standard input"]
    assert (facts["label"], sorted(facts["fields"])) == ("relapse", ["age", "ward"])
    assert (facts["version"], facts["lifetime"]) == (version("streamdp"), None)
    page = " ".join(streamdp("statement", "--state", tmp_path).stdout.split())
    for words in (
        "Label: 'relapse', with the classes 'no', 'yes'",
        "Published field names: 'age', 'ward'",
        "presence is covered, given the stream's length and times",
        "remembered for at least 1,000,000 further records",
        "right at most 73.2% of the time",
    ):
        assert words in page


def test_it_is_dated_and_claims_no_more_than_its_settings_give():
    page = " ".join(page_of().split())
    assert f"Made on 1970-12-31 (UTC) by streamdp {version('streamdp')}" in page
    assert "presence" not in page and "A record that its producer sends twice" in page
    assert "at most 73" not in page_of(seed=1) and "nothing limits" in page_of(seed=1)
    assert "changes the odds" in page and "changes the odds" not in " ".join(
        page_of(seed=1).split()
    )
    assert "promises little" in " ".join(page_of(epsilon=1000).split())


def test_it_gives_the_figure_for_adding_or_removing_a_record():
    def figures(**settings):
        run = Run(**{"features": raw(1), "seed": None, "epsilon": 1} | settings)
        return make_statement(run.learner.document(), now=0)["add_or_remove"]

    gaussian, pure = figures(delta=1e-6), figures(delta=0)
    # The exact curve of Gaussian noise of 2 × 4.53 times the sensitivity (Balle and Wang, 2018).
    mu, epsilon = 1 / (2 * 4.531), gaussian["gradients_epsilon"]
    delta = norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)
    assert 1e-7 < delta <= 1e-6 and epsilon == pytest.approx(0.48, abs=0.01)
    assert gaussian["epsilon"] == pytest.approx(0.70, abs=0.01)
    assert (pure["gradients_epsilon"], pure["epsilon"]) == pytest.approx((0.5, 0.51), abs=0.01)
    page = " ".join(page_of(delta=1e-6).split())
    assert "Opacus" in page and "leaves an empty slot" in page and "Opacus" not in page_of(seed=1)


MANY, CORRELATED = "many sums over a batch", "correlated across 64 batches"
SURVEYED, PAIRED = "percentiles of the numbers", "which pairs of fields interact"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, {MANY, SURVEYED, PAIRED}),
        ({"features": None}, {MANY, SURVEYED, PAIRED}),
        ({"step_size": 1}, {CORRELATED}),
        ({"batch_size": 64, "features": None}, {CORRELATED, SURVEYED}),
        ({"delta": 0}, set()),
        ({"format": "reports"}, set()),
    ],
)
def test_it_tells_of_the_mechanism_and_the_statistics_that_are_in_use(settings, words):
    page = " ".join(page_of(**settings).split())
    assert {each for each in (MANY, CORRELATED, SURVEYED, PAIRED) if each in page} == words


@pytest.mark.parametrize("features", [raw(2), None])
@pytest.mark.parametrize("settings", [{}, {"step_size": 1}, {"quality_share": 0}])
def test_the_stated_shares_bound_what_each_record_is_charged(settings, features, monkeypatch):
    spend, batches = Budget.spend, defaultdict(Counter)  # what each one's first record is charged

    def noted(budget, purpose, slots, fraction):
        share = spend(budget, purpose, slots, fraction)
        batches[budget][purpose] += share.amount * any(0 in run for run in slots)
        return share

    monkeypatch.setattr(Budget, "spend", noted)
    run = Run(features=features, **settings).learn(list(sphere(1000, 2)))
    budget = make_statement(run.learner.document(), now=0)["budget"]
    first, *_ = batches.values()
    assert first.keys() == budget["shares_now"].keys()
    for charged in batches.values():
        for purpose, amount in charged.items():
            assert amount <= budget["shares_now"][purpose] * budget["rho"] * (1 + 1e-9)
    assert sum(budget["shares_now"].values()) == pytest.approx(1)
    assert first.total() > 0.8 * budget["rho"]


def test_a_name_cannot_write_a_line_of_the_page():
    page = page_of(features={"a\n\nGuarantee\n\x1b[2Knone": "raw"})
    assert page.splitlines().count("Guarantee") == 1 and "\x1b" not in page


def test_the_attacker_of_all_periods_is_told_of_too():
    guarantee = Guarantee(1, 0, "person", True, 1, False, 60, 3, 3.0, 0.0)
    one, all_periods, _ = what_an_attacker_learns(guarantee)
    assert "73.2% of the time from one period" in one
    assert "2.72%" in all_periods and "95.3% and 20.1%" in all_periods


@pytest.mark.parametrize(
    ("figure", "text"), [(2.1101, "2.12"), (0.1 * 3, "0.3"), (1, "1"), (1234, "1240"), (0, "0")]
)
def test_a_loss_is_never_rounded_down(figure, text):
    assert rounded_up(figure) == text


@pytest.mark.parametrize(
    "settings",
    [
        {"features": {"a": ["x", "y"], "b": {"min": 0, "max": 1}, "c": "text"}, "passes": 2},
        {"fields": {"zip": "category"}, "ignore": ["name"], "batch_size": 64, "l2": 0.1},
        {"person": "who", "max_per_person": 2, "per": "7d", "event_id": "id", "momentum": 0},
        {"features": raw(2), "delta": 0, "quality_share": 0, "intercept": False},
        {"features": raw(2), "format": "reports"},
    ],
)
def test_the_published_settings_give_the_plan_that_scaled_the_noise(settings):
    run = Run(seed=None, classes=["0", "1"], **settings)
    spec = spec_of(parse_document(codec.encode(run.learner.document())).settings)
    assert (spec.plan, spec.plain, spec.fixed) == (run.spec.plan, run.spec.plain, run.spec.fixed)
    assert spec.settings.learning == run.spec.settings.learning


def test_the_model_holds_no_seed_or_path_and_alone_gives_the_statement(tmp_path):
    flags = ["--epsilon", 1, "--label", "y", "--ignore", "note"]
    train(*flags, "--state", tmp_path / "first", stdin=jsonl(sphere(300)))
    flags += ["--seed", 987654321, "--warm-start", tmp_path / "first", "--append", "new"]
    model = train(*flags, "--state", tmp_path / "second", stdin=jsonl(sphere(300, seed=1)))
    assert model["settings"] == {
        "privacy": {"epsilon": 1, "delta": 1e-8, "quality_share": 0.04, "passes": 1},
        "input": {"label": "y", "ignore": ["note"]},
        "learning": {"l2": 0, "intercept": True},
    }
    page = as_text(make_statement(parse_document(json.dumps(model)), now=0))
    stored = streamdp("statement", "--state", tmp_path / "second").stdout
    assert "NOT PRIVATE" in page and page.splitlines()[3:] == stored.splitlines()[3:]


@pytest.mark.parametrize(
    "later", [{"privacy": {"epsilon": 1, "new": 1}}, {"new": {}}, {"features": {"a": "new"}}]
)
def test_a_later_setting_stops_no_scorer_and_is_not_guessed_at(later):
    document = Run(features=raw(1)).learner.document()
    text = codec.encode(replace(document, settings=document.settings | later))
    assert Model.from_json(text).predict_proba_one({"x0": 1})["1"] == 0.5
    facts = make_statement(parse_document(text), now=0)
    assert facts["unknown"] and facts["mechanism"] is facts["budget"] is None


def test_an_old_document_tells_what_it_can_and_its_state_tells_all(tmp_path):
    state = shutil.copytree(FIXTURES / "release-1.1.0" / "state", tmp_path / "state")
    alone = " ".join(as_text(make_statement(load_document(state / "model.json"), now=0)).split())
    whole = " ".join(streamdp("statement", "--state", state).stdout.split())
    for words in "ε = 20, δ = 1e-08, per person", "At most 1 of", "30 days", "50,000 further":
        assert words in alone and words in whole
    for words in "Mechanism", "field 'who'", "field 'id'", "Opacus", "Label: 'y'":
        assert words in whole and words not in alone
    assert "What is not known" in alone and "What is not known" not in whole


def test_a_model_from_python_tells_of_its_source_and_invents_no_label():
    model = taught(DPClassifier(epsilon=1, features=raw(3)), sphere(50))
    model.flush()
    page = as_text(make_statement(parse_document(model.to_model().to_json()), now=0))
    assert "Source: records that a Python program" in page and "Label: not named" in page
