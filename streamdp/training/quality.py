"""Recent quality metrics, from the noisy tallies of a few windows of records."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from streamdp.schema.messages import QualityWindow
from streamdp.schema.quality import COLUMNS, LARGEST_LOSS, Estimate, Quality, column_weights

RECENT_WINDOWS = 8
LARGE_FALL = 0.05


def summarise(windows: Sequence[QualityWindow], of_scores: Quality | None) -> Quality | None:
    if not windows:
        return of_scores
    totals = _totals(windows)
    usable, rejected = _usable(totals), totals["rejected"]
    # Slots over a person's cap are in neither count.
    counted = usable + max(rejected.value, 0)
    estimates = {}
    if counted > 3 * rejected.std:
        estimates["rejected"] = _ratio(rejected, counted)
    records = sum(window.records for window in windows)
    if (accuracy := _accuracy(totals)) is None:
        return Quality(records, estimates, {})

    estimates["accuracy"] = accuracy
    estimates["log_loss"] = _ratio(totals["log_loss"], usable, LARGEST_LOSS)
    estimates |= {name: _ratio(totals[name], usable) for name in ("clipped", "unknown_fields")}
    return replace(
        of_scores or Quality(0, {}, {}),
        records=records,
        estimates=estimates,
        field_deviation=_deviations(windows),
    )


def accuracy_fell(earlier: Sequence[QualityWindow], newest: QualityWindow) -> bool:
    """Far below every recent window, so that a stream that merely swings does not count."""
    return len(earlier) >= RECENT_WINDOWS // 2 and all(
        is_far_below(_accuracy(_totals([window])), newest) for window in earlier
    )


def is_far_below(old: Estimate | None, newest: QualityWindow) -> bool:
    if old is None or (now := _accuracy(_totals([newest]))) is None:
        return False
    return old.value - now.value > LARGE_FALL + 3 * math.hypot(old.std, now.std)


def precise_accuracy(windows: Sequence[QualityWindow]) -> Estimate | None:
    accuracy = _accuracy(_totals(windows))
    return accuracy if accuracy and accuracy.std < LARGE_FALL else None


def _accuracy(totals: dict[str, Estimate]) -> Estimate | None:
    right, wrong, usable = totals["right"], totals["wrong"], _usable(totals)
    if usable <= 5 * math.hypot(right.std, wrong.std):
        return None
    value = _ratio(right, usable).value
    return Estimate(value, math.hypot(value * wrong.std, (1 - value) * right.std) / usable)


def _totals(windows: Sequence[QualityWindow]) -> dict[str, Estimate]:
    sums = sum(window.sums.values[: len(COLUMNS)] for window in windows) * np.ones(len(COLUMNS))
    std = math.hypot(*(window.sums.std for window in windows))
    return {
        name: Estimate(float(total), std / weight)
        for (name, weight), total in zip(COLUMNS.items(), sums, strict=True)
    }


def _usable(totals: dict[str, Estimate]) -> float:
    return max(totals["right"].value + totals["wrong"].value, 1.0)


def _deviations(windows: Sequence[QualityWindow]) -> dict[str, Estimate]:
    if not (fields := windows[-1].fields):
        return {}
    alike = [window for window in windows if window.fields == fields]
    sums = np.sum([window.sums.values[len(COLUMNS) :] for window in alike], axis=0)
    std = math.hypot(*(window.sums.std for window in alike)) / column_weights(len(fields))[-1]
    usable = _usable(_totals(alike))
    return {
        name: _ratio(Estimate(float(total), std), usable)
        for name, total in zip(fields, sums, strict=True)
    }


def _ratio(part: Estimate, whole: float, unit: float = 1.0) -> Estimate:
    return Estimate(unit * min(max(part.value / whole, 0.0), 1.0), unit * part.std / whole)
