"""The exact figures, which are not private."""

import math
from itertools import pairwise

import numpy as np

from streamdp.errors import StreamdpError
from streamdp.evaluation.figures import Figure, Figures, constant_losses
from streamdp.evaluation.outcomes import Outcomes
from streamdp.privacy.matrix import Array
from streamdp.schema.quality import CalibrationBin, Estimate, OperatingPoint
from streamdp.schema.scores import THRESHOLDS


def exact_figures(outcomes: Outcomes) -> Figures:
    labels, predicted, scores, losses = outcomes.columns()
    if not (count := len(labels)):
        raise StreamdpError("no record could be judged: check the label, its values and the format")
    classes = outcomes.classes
    cells = np.bincount(labels * classes + predicted, minlength=classes**2)
    confusions = cells.reshape(classes, classes).astype(np.float64)
    by_class, right = confusions.sum(axis=1), float(confusions.trace()) / count
    worst = max(float(losses.max()), math.log(count + 1))  # that a record may be expected to lose
    constants = constant_losses(by_class)
    figures = Figures(
        by_class,
        constants,
        confusions,
        Figure(right, right * (1 - right) / count, count),
        Figure(float(losses.mean()), float(losses.var()) / count, count, top=worst),
        lead_std=float((constants[labels] - losses).std()) / math.sqrt(count),
    )
    if classes > 2:
        return figures
    negative, positive = (np.sort(scores[labels == label]) for label in (0, 1))
    figures = figures._replace(calibration=_calibration(negative, positive))
    if not by_class.all():
        return figures
    thresholds = _operating_points(negative, positive, outcomes.threshold)
    return figures._replace(auc=_auc(negative, positive), thresholds=thresholds)


def _auc(negative: Array, positive: Array) -> Figure:
    """With the variance of DeLong's method. The scores are sorted, here and below."""
    ranks = _ranks(positive, among=negative), _ranks(negative, among=positive)
    variance = sum(float(each.var()) / len(each) for each in ranks)
    return Figure(float(ranks[0].mean()), variance, min(len(negative), len(positive)))


def _ranks(scores: Array, among: Array) -> Array:
    """For each score, the share of the others that are below it. A tie counts half."""
    return (among.searchsorted(scores) + among.searchsorted(scores, "right")) / (2 * len(among))


def _operating_points(
    negative: Array, positive: Array, chosen: float | None
) -> tuple[OperatingPoint, ...]:
    points = []
    for threshold in sorted({*THRESHOLDS.tolist(), 0.5 if chosen is None else chosen}):
        alarms, caught = (int((each >= threshold).sum()) for each in (negative, positive))
        precision = _share(caught, caught + alarms) if caught + alarms else None
        rates = _share(caught, len(positive)), _share(alarms, len(negative))
        points.append(OperatingPoint(threshold, *rates, precision))
    return tuple(points)


def _calibration(negative: Array, positive: Array) -> tuple[CalibrationBin, ...]:
    binned = (np.split(each, each.searchsorted(THRESHOLDS)) for each in (negative, positive))
    edges, total = pairwise([0.0, *THRESHOLDS.tolist(), 1.0]), len(negative) + len(positive)
    return tuple(
        CalibrationBin(
            low, high, count / total, float(no.sum() + yes.sum()) / count, _share(len(yes), count)
        )
        for (low, high), no, yes in zip(edges, *binned, strict=True)
        if (count := len(no) + len(yes))
    )


def _share(part: int, whole: int) -> Estimate:
    """Its deviation is that with one more record of each kind, so it is never 0."""
    padded = (part + 1) / (whole + 2)
    return Estimate(part / whole, math.sqrt(padded * (1 - padded) / (whole + 2)))
