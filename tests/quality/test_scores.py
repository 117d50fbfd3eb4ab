"""What is published from the histogram of scores by label, against the truth."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from streamdp.privacy.mechanisms import Noisy
from streamdp.quality.measures import measures
from streamdp.quality.summary import MOST_CUTS, pooled
from streamdp.schema.messages import Window
from streamdp.schema.scores import score_bins, scores_shape
from streamdp.schema.verdict import beats_base_rate, verdict
from tests.harness import Run, accuracy
from tests.synthetic import auc_of, chances, fading, labelled, shops, words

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


def windows(name, count, slots=None, cut=None):
    usual, said, true = MODELS[name]
    rng, said = np.random.default_rng(1), expit(said)
    labels = (rng.random(len(true)) < expit(true)).astype(int)
    shape, slots = scores_shape(2, cut), slots or usual
    cells = labels * shape[1] + score_bins(np.array([1 - said, said]).T, labels, cut)
    shares = np.bincount(cells, minlength=2 * shape[1]) / len(cells)
    counts = rng.multinomial(slots, shares, count) + rng.normal(0, NOISE, (count, len(shares)))
    return [Window(slots, Noisy(each.reshape(shape), NOISE), cut) for each in counts], labels, said


def test_next_to_no_noise_does_not_flatter_a_model():
    rng = np.random.default_rng(2)
    said = expit(0.8 * NORMAL[:2000] - 3)
    labels = (rng.random(2000) < said).astype(int)
    said[:3], labels[:3] = (0.0003, 0.0007, 0.0015), 0  # bins that have no positive, by luck
    counts = np.zeros(scores_shape(2))
    np.add.at(counts, (labels, score_bins(np.array([1 - said, said]).T, labels)), 1)
    auc = measures(Window(2000, Noisy(counts, 0.01))).auc
    assert auc.value == pytest.approx(roc_auc_score(labels, said), abs=0.02)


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


@pytest.mark.parametrize(
    ("name", "slots", "cut"),
    [
        ("calibrated", 600, 0.3),
        ("calibrated", 2000, 0.3),
        ("rare", 25_000, 0.01),
        ("bent", 1500, 0.5),
        ("useless", 1000, 0.3),
        ("rare and useless", 15_000, 0.015),
        ("rare and useless", 15_000, 0.2),  # which hardly a record reaches
        ("rare and backwards", 30_000, 0.015),
    ],
)
def test_one_cut_measures_a_few_hundred_records_of_a_class(name, slots, cut):
    noisy, labels, said = windows(name, 50, slots, cut)
    auc, found = roc_auc_score(labels, said), list(map(measures, noisy))
    errors = {"auc": [(quality.auc.value - auc) / quality.auc.std for quality in found]}
    for point in (point for quality in found for point in quality.thresholds):
        for label, share in enumerate([point.false_positive_ratio, point.recall]):
            true = (said[labels == label] >= cut).mean()
            errors.setdefault(label, []).append((share.value - true) / share.std)
    for measure, deviations in errors.items():
        assert 0.2 < np.sqrt(np.mean(np.square(deviations))) < 1.5, measure
    shown = np.mean(list(map(beats_base_rate, found)))
    if auc < 0.55:
        assert shown == 0
    elif auc > 0.8 and slots > 1000:
        assert shown > 0.7


@pytest.mark.parametrize(("classes", "cut"), [(2, None), (2, 0.1), (5, None)])
def test_noise_alone_cannot_be_shown_to_be_useful(classes, cut):
    for counts in np.random.default_rng(0).normal(0, NOISE, (50, *scores_shape(classes, cut))):
        quality = measures(Window(3000, Noisy(counts, NOISE), cut))
        assert beats_base_rate(quality) is False and not quality.thresholds
        assert verdict(quality).startswith("The model cannot be shown to be useful: ")
    assert "not been measured" in verdict(None)


def test_scores_are_pooled_with_those_of_the_same_cut_and_the_heaviest_lead():
    kept = ()
    for count, window in enumerate(windows("calibrated", 8, 1000, 0.3)[0], 1):
        kept = pooled(kept, window, 1 / count)
    (window,) = kept
    assert 6000 < window.records < 8000 and window.sums.std / window.records < NOISE / 2400
    for cut in None, 0.1, 0.2, 0.5:
        kept = pooled(kept, windows("calibrated", 1, 1000, cut)[0][0], 0.02)
    assert len(kept) == MOST_CUTS and kept[0].sums is window.sums
    (fine,), *_ = windows("calibrated", 1)
    assert pooled(kept, fine, 0.6)[0].cut is None and len(pooled(kept, fine, 1.0)) == 1


@pytest.mark.parametrize("workers", [0, 3])
def test_the_published_auc_is_that_on_new_records(workers):
    records, test = fading(40_000, 4, 0.25)[0], fading(20_000, 4, 0.25, seed=1)[0]
    run = Run(delta=1e-6, updates_topic="u" if workers else None)
    run.share_out(records, workers) if workers else run.feed(records).flush().restart()
    quality = run.learner.document().quality
    assert abs(quality.auc.value - auc_of(run.model, test)) < 3 * quality.auc.std < 0.05
    assert abs(quality.positive_ratio.value - 0.25) < 3 * quality.positive_ratio.std < 0.05
    (point,) = [point for point in quality.thresholds if point.threshold == 0.3]
    flagged = chances(run.model, test)[[record["y"] == 1 for record in test]] >= 0.3
    assert point.recall.value == pytest.approx(flagged.mean(), abs=0.05)
    assert verdict(quality).startswith("The model beats its base rate: AUC 0.8")


@pytest.mark.parametrize("flow", ["feed", "live"])
def test_a_short_run_with_a_rare_class_tells_its_auc(flow):
    records, test = fading(8000, 4, 0.06)[0], fading(20_000, 4, 0.06, seed=1)[0]
    run = getattr(Run(delta=1e-6), flow)(records).flush().restart()
    quality = run.learner.document().quality
    assert abs(quality.auc.value - auc_of(run.model, test)) < 3 * quality.auc.std < 0.27
    (point,) = quality.thresholds
    flagged = chances(run.model, test)[[record["y"] == 0 for record in test]] >= point.threshold
    assert point.false_positive_ratio.value == pytest.approx(flagged.mean(), abs=0.05)


def test_a_short_run_at_a_small_epsilon_cannot_be_shown_to_be_useful():
    run = Run(epsilon=0.1, delta=1e-6, header=["x", "shop", "y"]).learn(shops(500, 2, 0))
    assert "cannot be shown to be useful: AUC" in verdict(run.learner.document().quality)


@pytest.mark.parametrize("kind", ["category", "text", "number"])
def test_learning_random_labels_by_heart_shows_no_auc(kind):
    rng, count = np.random.default_rng(0), 6000
    values = words("w", rng.integers(500, size=(count, 10 if kind == "text" else 1)))
    columns = {"note": np.array(list(map(" ".join, values)))}
    if kind == "number":
        columns = {f"x{i}": row for i, row in enumerate(rng.standard_normal((30, count)))}
    records = labelled(columns, np.zeros(count), rng)
    run = Run(epsilon=8, delta=1e-6, features=dict.fromkeys(columns, kind)).learn(records)
    quality = run.learner.document().quality
    assert auc_of(run.model, records) > 0.55 and beats_base_rate(quality) is False
    # Words that are all just too rare to be seen are corrected too much, which is the safe side.
    assert -4 < (quality.auc.value - 0.5) / quality.auc.std < 2.5 and quality.auc.std < 0.04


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

    run = Run(delta=1e-6, classes=[0, 1, 2]).learn(stream(20_000, 0))
    quality = run.learner.document().quality
    assert quality.gain.value == pytest.approx(accuracy(run.model, stream(9000, 1)) - 0.7, abs=0.03)
    assert quality.auc is None and beats_base_rate(quality) == bool(signal)
