"""The explanations of models that learned from streams whose truth is known."""

import numpy as np
import pytest
from msgspec.structs import replace

from streamdp import codec
from streamdp.sources.flow import Flow
from tests.explain.models import Page, explained, parts_of
from tests.harness import Run
from tests.synthetic import labelled, words

SEEDS, COUNT = range(1, 7), 12_000
AGES = np.linspace(25, 75, 11)
SHOPS = [f"s{number}" for number in range(5)]


def by_age(age):
    """A valley, whose mean over the records is 0."""
    return ((age - 50) / 20) ** 2 - 0.75


TRUTH = [*by_age(AGES), *0.4 * (np.arange(5) - 2)]


def visits(seed, strength=1.0, count=COUNT):
    """`age` and `shop` matter, and `idle` and `colour` do not."""
    rng = np.random.default_rng(seed)
    age, shop = rng.uniform(20, 80, count), rng.integers(5, size=count)
    columns = {"age": age, "shop": words("s", shop), "idle": rng.lognormal(3, 0.5, count)}
    columns["colour"] = words("c", rng.integers(6, size=count))
    return labelled(columns, strength * (by_age(age) + 0.4 * (shop - 2)), rng)


def learned(records, flow=Flow.BACKLOG, **settings):
    run = Run(header=list(records[0]), **{"epsilon": 2.0} | settings)
    return explained(run.feed(records, flow=flow).flush().learner.document(), records[:1000])


@pytest.fixture(scope="module")
def explanations():
    return [learned(visits(seed), seed=seed) for seed in SEEDS]


def heights(explanations, of="values"):
    """Runs × the ages and the shops."""
    found = []
    for parts in map(parts_of, explanations):
        (curve,), (bars,) = parts["age"].effects, parts["shop"].effects
        ages, shops = (getattr(effect, of)[0] for effect in (curve, bars))
        places = list(map(bars.labels.index, SHOPS))
        found.append([*np.interp(AGES, curve.points, ages), *shops[places]])
    return np.array(found)


@pytest.mark.slow
def test_the_explained_curve_follows_the_true_one(explanations):
    errors = heights(explanations) - TRUTH
    assert np.sqrt((errors**2).mean(axis=1)).max() < 0.2  # the truth's own is 0.55
    for parts in map(parts_of, explanations):
        points = parts["age"].effects[0].points
        assert 15 < points[0] < 26 and 74 < points[-1] < 85
        assert parts["shop"].size == pytest.approx(0.4 * 2**0.5, rel=0.25)


@pytest.mark.slow
def test_useless_fields_are_shown_as_such(explanations):
    for explanation in explanations:
        assert {p.name for p in explanation.parts if explanation.matters(p)} == {"age", "shop"}
        assert not explanation.learned_nothing
    idle = len(explanations[0].parts) - 2
    assert Page(explanations[0]).text.count("not distinguishable from its noise") == idle >= 2


@pytest.mark.slow
@pytest.mark.parametrize("flow", [Flow.BACKLOG, Flow.LIVE])
@pytest.mark.parametrize(("count", "epsilon"), [(3000, 1.0), (10_000, 2.0)])
def test_the_band_holds_the_true_effect_about_nine_times_in_ten(flow, count, epsilon):
    runs = [learned(visits(seed, count=count), flow, seed=seed, epsilon=epsilon) for seed in SEEDS]
    misses = np.abs(heights(runs) - TRUTH) / heights(runs, "errors")
    assert (misses < 2).mean() > 0.85
    assert (misses < 0.3).mean() < 0.6  # so it is not needlessly wide


@pytest.mark.slow
def test_the_page_has_the_measured_quality(explanations):
    quality, page = explanations[0].document.quality, Page(explanations[0])
    assert f"AUC {quality.auc.value:.3f}" in page.text
    assert page.text.count("Threshold ") == len(quality.thresholds) > 3
    assert page.text.count("of the records: ") == len(quality.calibration) > 3
    assert "NOT private" in page.text and "differentially private" not in page.text


@pytest.mark.slow
def test_the_spread_adds_little_to_a_document(explanations):
    document = explanations[0].document
    added = len(codec.encode(document)) - len(codec.encode(replace(document, spread=None)))
    assert added < 20 * len(document.terms)  # which is about what a weight takes


def test_a_model_of_random_labels_says_that_it_has_learned_nothing():
    explanation = learned(visits(1, strength=0))
    assert explanation.learned_nothing and "has learned nothing" in Page(explanation).text


def test_a_model_without_records_says_so_too():
    for settings in {}, {"features": {"x": "number", "c": "category", "t": "datetime"}}:
        assert "has learned nothing" in Page(explained(Run(**settings).learner.document())).text


@pytest.mark.slow
def test_chosen_steps_give_no_band_and_say_so(explanations):
    page = Page(learned(visits(1, count=5000), step_size=2.0))
    assert "there is no band" in page.text and "steps that the user chose" in page.text
    assert "distinguishable" not in page.text

    def bands(page):
        return "<polygon" in page.source.split("What matters most")[1]

    assert bands(Page(explanations[0])) and not bands(page)
