"""The figures that may be published. docs/evaluate.md#why-the-guarantee-holds has the proof."""

import math
from typing import NamedTuple

import numpy as np

from streamdp.errors import StreamdpError
from streamdp.evaluation.figures import Figure, Figures, constant_losses
from streamdp.evaluation.outcomes import LEAST_CHANCE, Outcomes
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.matrix import Integers
from streamdp.privacy.mechanisms import Histograms, Noisy, Tally
from streamdp.privacy.plan import Plan, Share
from streamdp.quality.measures import ANY_AUC, OVERLOOKED, measures_at_all_cuts
from streamdp.quality.smoothing import occupied_bins, with_least_noise
from streamdp.schema.messages import Window
from streamdp.schema.quality import LARGEST_LOSS
from streamdp.schema.scores import THRESHOLDS

PARTS = {"hits": 0.2, "losses": 0.3, "answers": 0.5}  # of ε
LOSS_WEIGHTS = 100, 20, 30  # of the columns of `losses`; large, so that the tally's grid is fine
# The standard deviations to pass: for the records that were judged, and the sure and wrong ones.
PLAINLY_THERE, PLAINLY_WRONG = 5.0, 3.0


class Release(NamedTuple):
    """All that leaves the records. The rest is post-processing."""

    slots: int
    largest_loss: float
    hits: Noisy  # labels × (wrong, right)
    # The sum of the losses and of their squares, in units of the largest. With more than two
    # classes, also the number above it.
    losses: Noisy
    answers: Noisy  # labels × bins of the score or, with more than two classes, × predictions


def release(outcomes: Outcomes, plan: Plan, entropy: Entropy) -> Release:
    labels, predicted, scores, losses = outcomes.columns()
    classes, shares = outcomes.classes, plan.divide(PARTS)

    def by_label(share: Share, bins: Integers, width: int) -> Noisy:
        histogram = Histograms(share, entropy, 1, classes * width)
        histogram.add((labels * width + bins)[:, None])
        noisy = histogram.release()
        return Noisy(noisy.values.reshape(classes, width), noisy.std)

    # The noise hides a class that is rarer than one in ε × slots, so no constant loses more.
    largest = max(LARGEST_LOSS, math.log1p(plan.per_record * outcomes.slots))
    columns = [losses / largest, (losses / largest) ** 2]
    if classes == 2:
        bins, width = THRESHOLDS.searchsorted(scores, "right"), len(THRESHOLDS) + 1
    else:
        bins, width, columns = predicted, classes, [*columns, (losses > largest).astype(float)]
    tally = Tally(shares["losses"], entropy, LOSS_WEIGHTS[: len(columns)])
    tally.add(np.column_stack(columns))
    hits = by_label(shares["hits"], (predicted == labels).astype(np.int64), 2)
    answers = by_label(shares["answers"], bins, width)
    return Release(outcomes.slots, largest, hits, tally.release(), answers)


def noisy_figures(released: Release) -> Figures:
    slots, largest, hits, losses, answers = released
    seen, count_noise = float(hits.values.sum()), hits.std * math.sqrt(hits.values.size)
    if (count := min(seen, slots)) < max(1, PLAINLY_THERE * count_noise):
        raise StreamdpError(
            "too few records could be judged to show through the noise: give more, or check the "
            "label and its values. This attempt has spent its epsilon too"
        )
    right = min(1.0, max(0.0, float(hits.values[:, 1].sum()) / seen))
    right_noise = count_noise * math.hypot(right, 1 - right) / math.sqrt(2) / seen
    accuracy = Figure(right, right * (1 - right) / count, count, right_noise)

    mean, square = (losses.values[:2] / count).tolist()
    mean_noise, square_noise = (losses.std / weight / count for weight in LOSS_WEIGHTS[:2])
    mean = min(1.0, max(0.0, mean))
    variance = min(mean, max(square, mean**2) + square_noise) - mean**2
    loss_noise = largest * math.hypot(mean_noise, mean * count_noise / count)
    wrong, most_wrong = _sure_and_wrong(released)
    cut_off = min(1.0, most_wrong / count) * max(0.0, -math.log(LEAST_CHANCE) - largest)
    loss = Figure(
        largest * mean, largest**2 * variance / count, count, loss_noise, largest, cut_off
    )

    by_class, class_noise = hits.values.sum(axis=1), hits.std * math.sqrt(2)
    constants = constant_losses(by_class, least=max(1, class_noise))
    slopes = (constants - constants @ by_class / seen) / count
    constant_noise = class_noise * float(np.linalg.norm(slopes))
    lead_std = math.hypot(math.sqrt(loss.variance), loss_noise, constant_noise)
    figures = Figures(by_class, constants, answers.values, accuracy, loss, lead_std)._replace(
        confusion_noise=answers.std, sure_and_wrong=wrong
    )
    if len(by_class) > 2:
        return figures

    quality = measures_at_all_cuts(Window(slots, answers))
    auc = None
    if quality.auc:
        error = math.hypot(quality.auc.std, _unseen_error(answers))
        auc = Figure(quality.auc.value, 0.0, count, error)
    return figures._replace(
        confusions=np.array([hits.values[0, ::-1], hits.values[1]]),
        confusion_noise=hits.std,
        auc=auc,
        calibration=quality.calibration,
        thresholds=quality.thresholds,
    )


def _sure_and_wrong(released: Release) -> tuple[int, float]:
    """About how many records gave their own class next to no chance, and at most; or 0 for both."""
    losses, answers = released.losses, released.answers
    if len(answers.values) == 2:
        seen, noise = answers.values[1, 0] + answers.values[0, -1], answers.std * math.sqrt(2)
    else:
        seen, noise = losses.values[2], losses.std / LOSS_WEIGHTS[2]
    if seen < max(0.5, PLAINLY_WRONG * noise):
        return 0, 0.0
    return math.floor(seen + 0.5), float(seen + 2 * math.sqrt(noise**2 + seen))


def _unseen_error(answers: Noisy) -> float:
    """What bins hide of the AUC: the order within each, and records in those taken for empty."""
    answers = with_least_noise(answers)
    occupied = occupied_bins(answers)
    negative, positive = counts = answers.values.clip(1e-9) * occupied
    tied = negative * positive / negative.sum() / positive.sum()  # shares of the pairs
    # The order in a bin is judged from its neighbours, which fails as the bins become few.
    is_outer = np.convolve(occupied, [1, 1, 1], "same") < 3
    overlooked = OVERLOOKED * answers.std / max(1, counts.sum(axis=1).min())
    return ANY_AUC.std * math.hypot(min(1, tied.sum() ** 2 + tied @ is_outer), 2 * overlooked)
