"""The measures of quality that follow from a noisy histogram of scores by label."""

import math
from statistics import NormalDist

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.quality.one_cut import LEAST_PART, measures_at
from streamdp.quality.smoothing import LOG_ODDS, NUDGE, occupied_bins, smoothed, with_least_noise
from streamdp.schema.messages import Window
from streamdp.schema.quality import CalibrationBin, Estimate, OperatingPoint, Quality
from streamdp.schema.scores import THRESHOLDS

# What is known of an AUC, and of a gain, where the counts are nothing but noise.
ANY_AUC, ANY_GAIN = Estimate(0.5, 12**-0.5), Estimate(0.0, 0.5)
# A ratio is wilder than its slopes say, and without bound when its divisor is this few deviations.
WILD_DIVISOR = 2.5
OVERLOOKED = 0.7  # standard deviations of a count, which may lie in the bins taken for empty
FAINT = 5.0  # standard deviations, which a bin that was kept may have reached by luck
CORRECTION_DOUBT = 0.25  # the part by which leaving each record out is misjudged

_EDGES = np.array([0, *THRESHOLDS, 1])
_CHANCES = 1 / (1 + np.exp(-LOG_ODDS))


def measures(window: Window) -> Quality:
    """There is always an AUC or a gain, however large its error."""
    if len(window.sums.values) > 2:
        gain = _gain(window.sums)
        gain = _in_doubt(gain, (1 + gain.value) / 2, window.optimism)
        return Quality(0, {}, {}, window.records, gain=gain)
    if window.cut is None:
        quality = measures_at_all_cuts(window)
    else:
        quality = measures_at(window.cut, window.sums, window.records)
    auc = quality.auc or ANY_AUC
    return replace(quality, auc=_in_doubt(auc, auc.value, window.optimism))


def _in_doubt(measure: Estimate, auc: float, optimism: float) -> Estimate:
    """Adds the error of taking the records' own influence off their scores.

    That influence would have added about `optimism` to the square of the AUC's probit.
    """
    normal, auc = NormalDist(), min(max(auc, 1 - auc), 0.9999)
    overfit = normal.cdf(math.sqrt(normal.inv_cdf(auc) ** 2 + optimism)) - auc
    return Estimate(measure.value, math.hypot(measure.std, CORRECTION_DOUBT * overfit))


def measures_at_all_cuts(window: Window) -> Quality:
    """It has no AUC unless both labels are plainly there."""
    counts, quality = with_least_noise(window.sums), Quality(0, {}, {}, window.records)
    if not (occupied := occupied_bins(counts)).any():
        return quality

    variants = smoothed(counts, occupied)
    negative, positive = variants[:, 0], variants[:, 1]
    usable = variants.sum(axis=(1, 2))
    shares = (negative + positive) / usable[:, None]
    in_bins = float(np.linalg.norm(shares[0] * np.diff(_EDGES))) / math.sqrt(12)
    ratios = positive.sum(axis=1) / usable
    # A young model's scores are spread thinly, and the bins taken for empty may favour one label.
    # Each faint bin that was kept suggests one that was not.
    faint = int((occupied & (counts.values.sum(axis=0) < FAINT * counts.std)).sum())
    lacking = min(max(0, window.records - usable[0]), counts.std * (~occupied).sum())
    unseen = math.hypot(lacking, faint * counts.std) / usable[0]
    quality = replace(
        quality,
        positive_ratio=_estimate(ratios, unseen * math.sqrt(ratios[0] * (1 - ratios[0]))),
        predicted_ratio=_estimate(shares @ _CHANCES, in_bins),
        calibration=_calibration(variants, counts.std),
    )
    classes = _estimate(negative.sum(axis=1)), _estimate(positive.sum(axis=1))
    if (plainness := min(each.value / each.std for each in classes)) < LEAST_PART:
        return quality
    auc = _estimate(_auc(negative, positive, occupied))
    auc = Estimate(auc.value, auc.std / math.sqrt(1 - (WILD_DIVISOR / plainness) ** 2))
    return replace(quality, auc=auc, thresholds=_operating_points(variants, counts.std))


def _estimate(variants: Array, other_error: float = 0.0) -> Estimate:
    spread = float(np.linalg.norm(variants - variants[0])) / NUDGE
    return Estimate(float(variants[0]), math.hypot(spread, other_error))


def _share(part: Array, whole: Array, noise: float) -> Estimate:
    """However smooth the counts are taken to be, the noise can hide some records that differ."""
    return _estimate(part / whole, OVERLOOKED * noise / whole[0])


def _auc(negative: Array, positive: Array, occupied: NDArray[np.bool_]) -> Array:
    """Two scores in one bin are a tie, unless the bins on both sides show how the odds rise."""
    beaten = np.cumsum(negative, axis=1) - negative / 2
    at = 1 + np.flatnonzero(occupied[:-2] & occupied[1:-1] & occupied[2:])
    above, below = (np.log(positive[:, side] / negative[:, side]) for side in (at + 1, at - 1))
    # For scores spread evenly over a bin, the AUC within it is about 1/2 + its rise / 12.
    beaten[:, at] += negative[:, at] * np.tanh((above - below) / 6) / 4
    auc: Array = (positive * beaten).sum(axis=1) / positive.sum(axis=1) / negative.sum(axis=1)
    return auc


def _operating_points(variants: Array, noise: float) -> tuple[OperatingPoint, ...]:
    """Only at the thresholds that divide the records."""
    reached = np.cumsum(variants[..., ::-1], axis=2)[..., ::-1]
    flagged = reached.sum(axis=1)
    return tuple(
        OperatingPoint(
            threshold,
            recall=_share(reached[:, 1, at], reached[:, 1, 0], noise),
            false_positive_ratio=_share(reached[:, 0, at], reached[:, 0, 0], noise),
            precision=_share(reached[:, 1, at], flagged[:, at], noise)
            if flagged[0, at] > LEAST_PART * noise
            else None,
        )
        for at, threshold in enumerate(THRESHOLDS.tolist(), 1)
        if min(flagged[0, at], flagged[0, 0] - flagged[0, at]) > LEAST_PART / 2 * noise
    )


def _calibration(variants: Array, noise: float) -> tuple[CalibrationBin, ...]:
    totals = variants.sum(axis=1)
    return tuple(
        CalibrationBin(
            float(_EDGES[at]),
            float(_EDGES[at + 1]),
            share=float(totals[0, at] / totals[0].sum()),
            predicted=float(_CHANCES[at]),
            observed=_share(variants[:, 1, at], totals[:, at], noise),
        )
        for at in np.flatnonzero(totals[0] > LEAST_PART * noise)
    )


def _gain(counts: Noisy) -> Estimate:
    """The records of other classes that were got right, less the commonest's that were not."""
    seen = counts.values
    if (usable := float(seen.sum())) < LEAST_PART * counts.std * math.sqrt(seen.size):
        return ANY_GAIN
    credit = np.zeros(seen.shape)
    credit[:, 1] = 1
    credit[seen.sum(axis=1).argmax()] -= 1
    gain = min(1.0, max(-1.0, float((credit * seen).sum()) / usable))
    variance = ((credit - gain) ** 2 * (counts.std**2 + seen.clip(0))).sum()
    return Estimate(gain, math.sqrt(variance) / usable)
