"""Pools the recent histograms of scores by label, and says how long the next should be."""

import math
from functools import cached_property

import numpy as np
from msgspec import Struct

from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.messages import Window
from streamdp.schema.quality import Quality
from streamdp.schema.scores import span
from streamdp.training.score_measures import measures

# A full window holds so many spans of records outside the commonest class, or has the most spans.
RARER_SPANS, MOST_SPANS = 100, 25_000
POOLED_WINDOWS = 2  # full ones; or as many shorter ones as tell as much, up to the most
MOST_WINDOWS = 24
OCCUPIED = 3.0  # standard deviations


class RecentScores(Struct, frozen=True, dict=True):
    """Windows double in length until they are full, since each one brings its own noise."""

    windows: tuple[Window, ...] = ()
    slots: int = 0  # of all windows, forgotten ones too
    spans: int = 0  # of the next window

    def after(self, newest: Window) -> "RecentScores":
        windows, slots = (*self.windows, newest)[-MOST_WINDOWS:], self.slots + newest.records
        full = RARER_SPANS / max(_rarer_share(_pooled(windows, slots)), RARER_SPANS / MOST_SPANS)
        lengths = np.array([w.records / span(w.sums.std) for w in reversed(windows)])
        kept = 1 + int(np.cumsum(lengths**2).searchsorted(POOLED_WINDOWS * full**2))
        return RecentScores(windows[-kept:], slots, math.ceil(min(full, lengths[:kept].sum())))

    @cached_property
    def quality(self) -> Quality | None:
        return measures(_pooled(self.windows, self.slots)) if self.windows else None


def _pooled(windows: tuple[Window, ...], end: int) -> Window:
    """A short window counts for little, being noisy. So does one from the model's youth."""
    slots = np.array([window.records for window in windows], np.float64)
    stds = np.array([window.sums.std for window in windows])
    ages = float(end) - slots.sum() + np.cumsum(slots) - slots / 2
    weights = slots * (ages / [span(std) for std in stds]) ** 2
    weights /= weights.max()
    counts = np.tensordot(weights, [window.sums.values for window in windows], 1)
    return Window(round(weights @ slots), Noisy(counts, float(np.linalg.norm(weights * stds))))


def _rarer_share(window: Window) -> float:
    """Of all slots, roughly."""
    counts = window.sums.values
    bar = OCCUPIED * window.sums.std * math.sqrt(len(counts))
    by_label = counts[:, counts.sum(axis=0) > bar].sum(axis=1)
    return float(by_label.sum() - by_label.max()) / window.records
