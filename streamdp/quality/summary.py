"""Recent quality metrics, from the noisy tallies and scores of a few windows of records."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from streamdp.privacy.mechanisms import Noisy
from streamdp.quality.measures import measures
from streamdp.schema.messages import QualityWindow, Window
from streamdp.schema.quality import COLUMNS, LARGEST_LOSS, Estimate, Quality, column_weights

RECENT_WINDOWS = 8
POOLED_BATCHES = 8  # at most, of the same size, beside plain steps
MOST_CUTS = 3  # windows of scores that are kept, since only those with one cut can be pooled


def pooled(old: Sequence[Window], new: Window, part: float | None) -> tuple[Window, ...]:
    """Pools scores as the weights are. The window that tells most of the model comes first.

    `part` is the new records' in the weights. Without it, their precision decides.
    """
    if not old:
        part = 1.0
    elif part is None:
        part = 1 / (1 + (_error(new) / _error(old[0])) ** 2)
        part = max(part, min(1.0, new.records / old[0].records) / POOLED_BATCHES)
    else:
        # Older windows are of older models. So the k-th of equal batches counts k times.
        part = float(2 * part / (1 + part))
    new, others = replace(new, weight=part), []
    for window in old:
        if (weight := window.weight * (1 - part)) and window.cut == new.cut:
            new = _mean(replace(window, weight=weight), new)
        elif weight:
            others.append(replace(window, weight=weight))
    return tuple(sorted([new, *others], key=lambda window: -window.weight)[:MOST_CUTS])


def _error(window: Window) -> float:
    return window.sums.std / window.records


def _mean(old: Window, new: Window) -> Window:
    part = new.weight / (weight := old.weight + new.weight)
    records = 1 / ((1 - part) ** 2 / old.records + part**2 / new.records)
    shares = (1 - part) * old.sums.values / old.records + part * new.sums.values / new.records
    std = math.hypot((1 - part) * _error(old), part * _error(new))
    optimism = (1 - part) * old.optimism + part * new.optimism
    return Window(round(records), Noisy(shares * records, std * records), new.cut, optimism, weight)


def summarise(windows: Sequence[QualityWindow], scores: Sequence[Window]) -> Quality | None:
    of_scores = measures(scores[0]) if scores else None
    if not windows:
        return of_scores
    totals = _totals(windows)
    usable, rejected = _usable(totals), totals["rejected"]
    # Slots over a person's cap are in neither count.
    counted = usable + max(rejected.value, 0)
    estimates = {}
    if counted > 3 * rejected.std:
        estimates["rejected"] = _ratio(rejected, counted)
    deviations = {}
    if accuracy := _accuracy(totals):
        estimates["accuracy"] = accuracy
        estimates["log_loss"] = _ratio(totals["log_loss"], usable, LARGEST_LOSS)
        estimates |= {name: _ratio(totals[name], usable) for name in ("clipped", "unknown_fields")}
        deviations = _deviations(windows)
    return replace(
        of_scores or Quality(0, {}, {}),
        records=sum(window.records for window in windows),
        estimates=estimates,
        field_deviation=deviations,
    )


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
