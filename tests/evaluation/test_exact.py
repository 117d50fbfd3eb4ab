"""The exact figures, against scikit-learn and against the truth."""

import pickle

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from streamdp.evaluation.exact import exact_figures
from tests.evaluation.samples import coverage, many_classes, outcomes_of, resamples, two_classes

CHANCES, LABELS = two_classes(500)
SAMPLES = {
    "plain": (CHANCES, LABELS),
    "ties": (np.column_stack([1 - CHANCES[:, 1].round(1), CHANCES[:, 1].round(1)]), LABELS),
    "all tied": (np.full((500, 2), 0.5), LABELS),
    "sure, and often wrong": (CHANCES.round(), LABELS),
    "extreme": two_classes(500, boldness=300),
    "one positive": (CHANCES, 1 * (np.arange(500) == 7)),
    "no positive": (CHANCES, 0 * LABELS),
    "one record": (CHANCES[:1], LABELS[:1]),
    "many classes": many_classes(500),
    "most classes absent": many_classes(30, classes=256),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SAMPLES)
def test_the_figures_are_those_of_scikit_learn(name):
    chances, labels = SAMPLES[name]
    figures, classes = exact_figures(outcomes_of(chances, labels)), range(chances.shape[1])
    predicted, scores = chances.argmax(axis=1), chances[:, 1]
    assert figures.accuracy.value == pytest.approx(metrics.accuracy_score(labels, predicted))
    assert figures.log_loss.value == pytest.approx(
        metrics.log_loss(labels, chances, labels=classes), rel=1e-12
    )
    assert (figures.confusions == metrics.confusion_matrix(labels, predicted, labels=classes)).all()
    for figure in filter(None, (figures.accuracy, figures.log_loss, figures.auc)):
        low, high = figure.interval
        assert 0 <= low <= figure.value <= high < 40 and low < high
    if len(classes) > 2 or len(set(labels)) < 2:
        assert (figures.auc, figures.thresholds) == (None, ())
        return
    assert figures.auc.value == pytest.approx(metrics.roc_auc_score(labels, scores), rel=1e-12)
    for point in figures.thresholds[5:-5:4]:
        flagged = scores >= point.threshold
        assert point.recall.value == pytest.approx(metrics.recall_score(labels, flagged))
        assert point.false_positive_ratio.value == pytest.approx(flagged[labels == 0].mean())
        precision = metrics.precision_score(labels, flagged) if flagged.any() else None
        assert (point.precision and point.precision.value) == pytest.approx(precision)


def test_calibration_is_that_of_scikit_learn_where_the_bins_are_the_same():
    inside = (CHANCES[:, 1] > 0.1) & (CHANCES[:, 1] < 0.9)
    observed, predicted = calibration_curve(LABELS[inside], CHANCES[inside, 1], n_bins=10)
    bins = exact_figures(outcomes_of(CHANCES, LABELS)).calibration
    assert sum(each.share for each in bins) == pytest.approx(1)
    bins = [each for each in bins if 0.1 <= each.low < 0.9]
    assert [each.observed.value for each in bins] == pytest.approx(observed)
    assert [each.predicted for each in bins] == pytest.approx(predicted)


@pytest.mark.parametrize(
    ("count", "level", "spread"), [(60, 0, 2), (1400, -1, 2), (2000, -6, 2), (1000, 0, 15)]
)
def test_the_intervals_hold_the_truth_nineteen_times_in_twenty(count, level, spread):
    chances, labels = two_classes(300_000, level, spread)
    truth = exact_figures(outcomes_of(chances, labels))
    figures = [exact_figures(each) for each in resamples(chances, labels, count, 500)]
    for name in "auc", "log_loss", "accuracy":
        assert 0.925 <= coverage(figures, truth, name) <= 0.995, name


def test_a_slot_without_a_label_or_a_score_is_counted_and_not_judged():
    chances = np.array([[0.2, 0.8], [0.5, 0.5], [np.nan, np.nan]])
    outcomes = outcomes_of(chances, np.array([1, -1, 0]))
    assert (outcomes.slots, exact_figures(outcomes).confusions.tolist()) == (3, [[0, 0], [0, 1]])
    with pytest.raises(TypeError, match="secrets"):
        pickle.dumps(outcomes)
