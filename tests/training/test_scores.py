"""What is published from the histogram of scores by label, against the truth."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.messages import Window
from streamdp.schema.scores import score_bins, scores_shape
from streamdp.schema.verdict import beats_base_rate, verdict
from streamdp.quality.measures import measures
from streamdp.training.scores import MOST_WINDOWS, RecentScores
from tests.harness import Run, accuracy
from tests.synthetic import auc_of, chances, fading, shops

NOISE = 43.0  # of one count, at ε = 1
NORMAL = np.random.default_rng(0).standard_normal(300_000)
# The slots, the model's log-odds and the true ones.
MODELS = {
    "calibrated": (15_000, 2.3 * NORMAL - 2, 2.3 * NORMAL - 2),
    "rare": (100_000, 1.8 * NORMAL - 6, 1.8 * NORMAL - 6),
    "too sure": (15_000, 8 * NORMAL, (8 * NORMAL).clip(-2, 2)),
    "bent": (15_000, 2 * NORMAL, np.abs(NORMAL) - 1 + NORMAL / 2),
    "useless": (15_000, NORMAL / 2 - 1, 0 * NORMAL - 1),
    "rare and useless": (60_000, 0.7 * NORMAL - 4.3, 0 * NORMAL - 4.3),
    "rare and backwards": (60_000, 0.7 * NORMAL - 4.3, -NORMAL / 4 - 4.3),
}


def windows(name, count, slots=None):
    usual, said, true = MODELS[name]
    rng, said = np.random.default_rng(1), expit(said)
    labels = (rng.random(len(true)) < expit(true)).astype(int)
    shape, slots = scores_shape(2), slots or usual
    cells = labels * shape[1] + score_bins(np.array([1 - said, said]).T, labels)
    shares = np.bincount(cells, minlength=2 * shape[1]) / len(cells)
    noisy = [
        rng.multinomial(slots, shares) + rng.normal(0, NOISE, len(shares)) for _ in range(count)
    ]
    return [Window(slots, Noisy(each.reshape(shape), NOISE)) for each in noisy], labels, said


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_each_measure_is_about_as_far_from_the_truth_as_it_says(name):
    noisy, labels, said = windows(name, 20)
    auc, errors = roc_auc_score(labels, said), {}

    def note(measure, estimate, true):
        errors.setdefault(measure, []).append((estimate.value - true) / estimate.std)

    for quality in map(measures, noisy):
        assert beats_base_rate(quality) == (auc > 0.6)
        note("auc", quality.auc, auc)
        note("positives", quality.positive_ratio, labels.mean())
        note("predicted", quality.predicted_ratio, said.mean())
        for point in quality.thresholds[::2]:
            flagged = said >= point.threshold
            note("recall", point.recall, flagged @ labels / labels.sum())
            note("false positives", point.false_positive_ratio, flagged[labels == 0].mean())
            if point.precision:
                note("precision", point.precision, flagged @ labels / flagged.sum())
        for each in quality.calibration[::3]:
            held = (each.low <= said) & (said < each.high)
            note("calibration", each.observed, held @ labels / held.sum())
    assert len(errors) == 7
    for measure, deviations in errors.items():
        assert 0.1 < np.sqrt(np.mean(np.square(deviations))) < 1.7, measure


def test_the_share_of_positives_allows_for_scores_that_are_spread_too_thinly_to_see():
    rng, errors = np.random.default_rng(0), []
    shares = np.zeros(scores_shape(2))
    shares[0, 8:14], shares[1, 14:26] = 0.5 / 6, 0.5 / 12
    for _ in range(60):
        counts = 3000 * shares + rng.normal(0, NOISE, shares.shape)
        ratio = measures(Window(3000, Noisy(counts, NOISE))).positive_ratio
        errors.append((ratio.value - 0.5) / ratio.std)
    assert np.sqrt(np.mean(np.square(errors))) < 1.4


def test_noise_alone_gives_no_measure():
    rng = np.random.default_rng(0)
    for classes in 2, 5:
        noise = [Noisy(rng.normal(0, NOISE, scores_shape(classes)), NOISE) for _ in range(100)]
        assert not any(measures(Window(3000, each)) for each in noise)
    assert "not been measured" in verdict(None)


def test_windows_grow_with_a_rare_class_and_few_are_kept():
    def after_many(name):
        recent = RecentScores()
        for _ in range(30):
            (window,), _, _ = windows(name, 1, round(NOISE * max(60, recent.spans)))
            recent = recent.after(window)
        assert len(recent.windows) <= 4 and recent.quality.auc.std < 0.02
        return recent.spans

    assert 15 * after_many("calibrated") < after_many("rare")
    recent = RecentScores()
    for window in windows("calibrated", 40, 400)[0]:
        recent = recent.after(window)
    assert len(recent.windows) == MOST_WINDOWS


@pytest.mark.parametrize("workers", [0, 3])
def test_the_published_auc_is_that_on_new_records(workers):
    records, test = fading(70_000, 4, 0.25)[0], fading(20_000, 4, 0.25, seed=1)[0]
    run = Run(delta=1e-6, updates_topic="u" if workers else None)
    run.share_out(records, workers) if workers else run.feed(records).flush().restart()
    quality = run.learner.document().quality
    assert quality.auc.value == pytest.approx(auc_of(run.model, test), abs=0.02)
    assert quality.positive_ratio.value == pytest.approx(0.25, abs=0.02)
    (point,) = [point for point in quality.thresholds if point.threshold == 0.3]
    flagged = chances(run.model, test)[[record["y"] == 1 for record in test]] >= 0.3
    assert point.recall.value == pytest.approx(flagged.mean(), abs=0.05)
    assert verdict(quality).startswith("The model beats its base rate: AUC 0.8")


def test_a_rare_class_cannot_hide_a_useless_model():
    quality = Run(delta=1e-6).feed(shops(80_000, 0, -4.2)).flush().learner.document().quality
    assert quality.estimates["accuracy"].value > 0.97
    assert beats_base_rate(quality) is False and abs(quality.auc.value - 0.5) < 0.1


@pytest.mark.parametrize("signal", [0, 3])
def test_the_gain_over_the_commonest_of_many_classes(signal):
    def stream(count, seed):
        rng = np.random.default_rng(seed)
        labels = rng.choice(3, count, p=[0.15, 0.7, 0.15])
        values = signal * labels + rng.standard_normal(count)
        return [{"x": x, "y": y} for x, y in zip(values.tolist(), labels.tolist(), strict=True)]

    run = Run(delta=1e-6, classes=[0, 1, 2]).feed(stream(40_000, 0))
    quality = run.learner.document().quality
    assert quality.gain.value == pytest.approx(accuracy(run.model, stream(9000, 1)) - 0.7, abs=0.03)
    assert quality.auc is None and beats_base_rate(quality) == bool(signal)
