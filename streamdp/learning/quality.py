"""Private quality metrics: a noisy tally over each window of records, and their recent means."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streamdp.learning.encoder import Array, Terms
from streamdp.learning.messages import QualityWindow
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.mechanisms import Tally
from streamdp.privacy.plan import Share

# The tally's first columns, with their weights. One column for each number field follows.
COLUMNS = {"right": 2, "wrong": 2, "log_loss": 1, "clipped": 1, "unknown_fields": 1, "rejected": 1}
OUTCOMES = ("right", "wrong", "rejected")  # a record has at most one
FIELDS_WEIGHT = 1.4  # of all the fields' columns together
LARGEST_LOSS = 4.0
# A window is long enough for its noise to be a small part of it.
RECORDS_PER_NOISE = 36
SHORTEST_WINDOW = 500
RECENT_WINDOWS = 8
LARGE_FALL = 0.05


class Estimate(Struct, frozen=True):
    value: float
    std: float


class Quality(Struct, frozen=True):
    records: int
    estimates: dict[str, Estimate]
    field_deviation: dict[str, Estimate]


def _weights(fields: int) -> list[float]:
    return [*COLUMNS.values(), *(FIELDS_WEIGHT / math.sqrt(fields) for _ in range(fields))]


class QualityMeter:
    """Sees records. What it holds between releases is un-noised, and lives in RAM only."""

    def __init__(self, share: Share, entropy: Entropy, fields: tuple[str, ...]) -> None:
        self.fields = fields
        outcomes = map(list(COLUMNS).index, OUTCOMES)
        self._tally = Tally(share, entropy, _weights(len(fields)), exclusive=outcomes)
        self.window = max(SHORTEST_WINDOW, round(RECORDS_PER_NOISE * self._tally.std))
        self._slots = 0

    def add(
        self,
        *,
        usable: NDArray[np.bool_],
        rejected: NDArray[np.bool_],
        labels: NDArray[np.int64],
        chances: Array,
        clipped: NDArray[np.bool_],
        unknown: NDArray[np.bool_],
        deviations: Terms,
    ) -> None:
        if chances.shape[1] == 2:
            right = (chances[:, 1] > 0.5) == labels
            chance = np.where(labels, chances[:, 1], chances[:, 0])
        else:
            right, chance = (
                chances.argmax(axis=1) == labels,
                chances[np.arange(len(labels)), labels],
            )
        loss = -np.log(np.maximum(chance, math.exp(-LARGEST_LOSS))) / LARGEST_LOSS
        columns = [right, ~right, loss, clipped, unknown, rejected, deviations.T]
        values = np.vstack(columns, dtype=np.float32).T
        values[~usable] = 0
        values[:, len(COLUMNS) - 1] = rejected
        self._tally.add(values)
        self._slots += len(labels)

    def release_if_due(self, *, last_chance: bool) -> QualityWindow | None:
        if self._slots < (self.window // 4 if last_chance else self.window):
            return None
        slots, self._slots = self._slots, 0
        return QualityWindow(slots, self._tally.release(), self.fields)


def summarise(windows: Sequence[QualityWindow]) -> Quality | None:
    """Post-processing of noisy windows."""
    if not windows:
        return None
    totals = _totals(windows)
    usable, rejected = _usable(totals), totals["rejected"]
    # Slots over a person's cap are in neither count.
    counted = usable + max(rejected.value, 0)
    estimates = {}
    if counted > 3 * rejected.std:
        estimates["rejected"] = _ratio(rejected, counted)
    if (accuracy := _accuracy(totals)) is None:
        return Quality(sum(window.records for window in windows), estimates, {})

    estimates["accuracy"] = accuracy
    estimates["log_loss"] = _ratio(totals["log_loss"], usable, LARGEST_LOSS)
    estimates |= {name: _ratio(totals[name], usable) for name in ("clipped", "unknown_fields")}
    return Quality(sum(window.records for window in windows), estimates, _deviations(windows))


def accuracy_fell(earlier: Sequence[QualityWindow], newest: QualityWindow) -> bool:
    """Far below every recent window, so that a stream that merely swings does not count."""
    if len(earlier) < RECENT_WINDOWS // 2 or (now := _accuracy(_totals([newest]))) is None:
        return False
    return all(
        (old := _accuracy(_totals([window]))) is not None
        and old.value - now.value > LARGE_FALL + 3 * math.hypot(old.std, now.std)
        for window in earlier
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
    std = math.hypot(*(window.sums.std for window in alike)) / _weights(len(fields))[-1]
    usable = _usable(_totals(alike))
    return {
        name: _ratio(Estimate(float(total), std), usable)
        for name, total in zip(fields, sums, strict=True)
    }


def _ratio(part: Estimate, whole: float, unit: float = 1.0) -> Estimate:
    return Estimate(unit * min(max(part.value / whole, 0.0), 1.0), unit * part.std / whole)
