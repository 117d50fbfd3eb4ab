"""Turns sums over the records, exact or noisy, into an evaluation."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import UNSET

from streamdp.privacy.matrix import Array
from streamdp.privacy.plan import Plan
from streamdp.schema.document import Document
from streamdp.schema.evaluation import Evaluation, ModelVersion
from streamdp.schema.quality import CalibrationBin, OperatingPoint

# The standard deviations that hold 95% of a normal distribution, and of a Laplace distribution.
NORMAL_REACH, LAPLACE_REACH = 1.96, 2.12


class Figure(NamedTuple):
    """A mean of values from 0 to `top`."""

    value: float
    variance: float  # of the mean, from the chance of which records came
    records: float  # on which it rests
    noise: float = 0.0  # the standard deviation of every other error
    top: float = 1.0
    cut_off: float = 0.0  # at most what the values that were cut to `top` would add

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, for as many coin tosses as would vary this much, widened by the noise."""
        share, z = self.value / self.top, NORMAL_REACH
        # A few records may show no variance by luck, so this leans toward the largest possible.
        doubt = 1 / (4 * self.records)
        variance = self.variance / self.top**2 + doubt / self.records
        tosses = (share * (1 - share) + doubt) / variance
        shift = z**2 * (0.5 - share) / (tosses + z**2)
        reach = z * math.sqrt(tosses * share * (1 - share) + z**2 / 4) / (tosses + z**2)
        below, above = (
            math.hypot(self.top * (reach + side), LAPLACE_REACH * self.noise)
            for side in (-shift, shift)
        )
        return max(0.0, self.value - below), min(self.top, self.value + above) + self.cut_off


class Figures(NamedTuple):
    by_class: Array  # how many records have each label; a noisy count may be negative
    constants: Array  # the constant's loss on a record of each class
    confusions: Array
    accuracy: Figure
    log_loss: Figure
    lead_std: float  # of the constant's log loss less the model's
    auc: Figure | None = None
    calibration: tuple[CalibrationBin, ...] = ()
    thresholds: tuple[OperatingPoint, ...] = ()
    confusion_noise: float = 0.0  # of each of the confusions
    sure_and_wrong: int = 0


def constant_losses(by_class: Array, least: float = 1) -> Array:
    """For a record of each class, if every answer is the shares of the classes.

    Their sum over the records is concave in each count, so noise makes the constant look better
    on average, and never the model. Raising negative counts to 0 would do the reverse.
    """
    return np.asarray(np.log(by_class.sum() / by_class.clip(least)))


def evaluation_of(
    figures: Figures,
    document: Document,
    label: str,
    slots: int,
    threshold: float | None,
    plan: Plan | None,
) -> Evaluation:
    """`plan` is the one that noised the figures, if any did."""
    shares = figures.by_class / figures.by_class.sum()
    constant = max(0.0, float(shares @ figures.constants))
    lead = constant - figures.log_loss.value - figures.log_loss.cut_off
    named = {"accuracy": figures.accuracy, "log_loss": figures.log_loss, "auc": figures.auc}
    auc = figures.auc.value if figures.auc else None
    return Evaluation(
        model=ModelVersion(document.id, document.step, seeded=not document.privacy.private),
        label=label,
        classes=document.classes,
        private=plan is not None,
        epsilon=plan.epsilon if plan else None,
        delta=plan.delta if plan else None,
        max_per_person=plan.max_per_person if plan else None,
        per_event=bool(plan and plan.event_window),
        records=slots,
        judged=round(figures.accuracy.records),
        beats_constant=lead > NORMAL_REACH * figures.lead_std,
        accuracy=figures.accuracy.value,
        log_loss=figures.log_loss.value,
        largest_loss=figures.log_loss.top if plan else None,
        sure_and_wrong=figures.sure_and_wrong,
        auc=auc if len(shares) == 2 else UNSET,
        intervals={name: figure.interval for name, figure in named.items() if figure},
        constant_accuracy=min(1.0, float(shares.max())),
        constant_log_loss=constant,
        confusions=tuple(map(tuple, figures.confusions.clip(0).round().astype(int).tolist())),
        confusion_noise=figures.confusion_noise,
        threshold=threshold,
        calibration=figures.calibration,
        thresholds=figures.thresholds,
    )
