"""What an officer files."""

import json
import math
from collections import Counter, defaultdict
from importlib.metadata import version

import pytest
from scipy.stats import norm

from streamdp.privacy.budget import Budget
from streamdp.schema.document import Guarantee
from streamdp.schema.guarantee import rounded_up, what_an_attacker_learns
from streamdp.statement.facts import make_statement
from streamdp.statement.page import as_text
from tests.harness import Run, raw
from tests.support import sphere, streamdp, train

RELEASED_KEYS = {"model", "private", "epsilon", "delta", "unit", "max_per_person", "protected"}
RELEASED_KEYS |= {"mechanism", "budget", "published", "not_covered", "deletion"}


def page_of(**settings):
    run = Run(**{"features": raw(1), "seed": None} | settings)
    return as_text(make_statement(run.spec, run.learner.document(), now=86_400 * 365 - 1))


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
    assert "promises little" in " ".join(page_of(epsilon=1000).split())


def test_it_gives_the_figure_for_adding_or_removing_a_record():
    def figures(**settings):
        run = Run(**{"features": raw(1), "seed": None, "epsilon": 1} | settings)
        return make_statement(run.spec, run.learner.document(), now=0)["add_or_remove"]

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
    budget = make_statement(run.spec, run.learner.document(), now=0)["budget"]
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
