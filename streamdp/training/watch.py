"""After discovery, cheap and coarse histograms tell when a field needs another look.

A number has lost its resolution if its values, which were spread over the bins around its centre,
now crowd into one of them or lie beyond them all. A change of its unit does one or the other.
"""

import numpy as np
from msgspec import Struct

from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import FIRST_NUMBER_BIN, MISSING_BIN
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.messages import Survey
from streamdp.training.counts import Counts
from streamdp.training.field_statistics import FieldStatistics, undecided_names
from streamdp.training.names import MOST_PATIENCE
from streamdp.training.sketch import NEW_BIN

SCALES = np.array([-9, -4, -1.4, -0.4, 0.4, 1.4, 4, 9])  # the edges, from a number's centre
ONE_BIN = np.zeros(2)
CHANGE = 3.0  # the factor by which a share must grow or shrink
LEAST_CHANGE = 0.02  # and the difference
MOST_BEYOND = 0.6  # of a number's values
FREE_ALARMS, LONGEST_REST = 2, 1024  # the latter in windows
ONE_SIDE = 0.75
NEW_HOLDERS = 0.1  # so many more records with unknown names call for a vote at once


class Watch(Struct):
    usual: dict[str, Array] = {}  # for each field, the share of usable records in each bin
    window: Survey | None = None  # its parts so far
    pooled: Survey | None = None  # several windows, which show what few records hold
    # After votes that found no name: how many windows to let pass, and how many have.
    patience: int = 0
    waited: int = 0
    holders: float = 0.0  # the share of records with unknown names, at the last such vote
    alarmed: dict[str, int] = {}  # how often each field has changed
    resting: dict[str, int] = {}  # for how many more windows it is not heeded

    def expect(self, encoding: Encoding, statistics: FieldStatistics) -> None:
        """Takes over what the surveys last saw."""
        edges, undecided = watch_edges(encoding), undecided_names(encoding)
        for name in statistics.categories:
            self.usual.pop(name, None)
        for name, sketch in statistics.sketches.items():
            if name in statistics.reopened and name not in statistics.rescaled:
                continue  # the alarm was for nothing, so what raised it is now usual
            bins = np.zeros(FIRST_NUMBER_BIN + len(edges[name]) - 1)
            if sketch.mass.any():
                places = edges[name][1:-1].searchsorted(sketch.quantiles(), "right")
                np.add.at(bins, FIRST_NUMBER_BIN + places, min(1, sketch.mass.sum()) / len(places))
            bins[MISSING_BIN] = 1 - bins.sum()
            self.usual[name] = bins
            if not sketch.mass.any() and name not in undecided:
                del self.usual[name]

    def gather(self, part: Survey, length: int, most: int) -> tuple[Survey, Survey] | None:
        """Once a window is full: it, and up to `most` windows together."""
        window = self.window = part.after(self.window)
        if window.records < length:
            return None
        pooled = window.after(self.pooled)
        self.window, self.pooled = None, pooled if pooled.records < most * length else None
        return window, pooled

    def wants_vote(self, *looks: tuple[int, float]) -> tuple[int, float]:
        """Each look has how many unknown names a record may hold, and how many records hold any.

        Names that never repeat cannot be found, so votes in vain are repeated ever more rarely.
        """
        most, holders = max(looks)
        self.waited += 1
        if not most or (self.waited <= self.patience and holders < self.holders + NEW_HOLDERS):
            return 0, 0.0
        self.holders = holders
        return most, holders

    def note_vote(self, *, found: bool) -> None:
        self.waited, self.patience = 0, 0 if found else min(2 * self.patience + 1, MOST_PATIENCE)

    def alarms(self, window: Counts, pooled: Counts, names: list[str]) -> list[str]:
        """A field that changes again and again, such as a counter, is heeded ever more rarely."""
        self.resting = {name: windows - 1 for name, windows in self.resting.items() if windows}
        heeded = [name for name in names if name not in self.resting]
        found = self._changed(window, heeded) or self._changed(pooled, heeded)
        for name in found:
            count = self.alarmed[name] = self.alarmed.get(name, 0) + 1
            if count > FREE_ALARMS:
                self.resting[name] = min(LONGEST_REST, 4 ** (count - 1))
        return found

    def _changed(self, counts: Counts, names: list[str]) -> list[str]:
        """Those of the names whose histograms are far from the usual."""
        if counts.usable < NEW_BIN * counts.threshold_std:
            return []
        found, bar = [], NEW_BIN * counts.threshold_std / counts.usable + LEAST_CHANGE
        for name in names:
            seen = counts.bins[name] / counts.usable
            if name not in self.usual:
                self.usual[name] = _unknown_past(seen)
            usual = self.usual[name]
            if len(usual) != len(seen):
                self.usual[name] = seen
            elif _has_changed(usual, seen, bar):
                self.usual[name] = seen
                found.append(name)
        return found


def watch_edges(encoding: Encoding) -> dict[str, Array]:
    edges = {field.name: ONE_BIN for field in encoding.fields if not field.unscaled}
    for field in encoding.of(NumberField):
        if field.needs_scale:
            edges[field.name] = field.centre + field.scale * SCALES
        else:
            del edges[field.name]
    return edges


def has_moved_aside(counts: Counts, name: str) -> bool:
    """Whether nearly all of a number's values lie on one side of its centre."""
    numbers = counts.bins[name][FIRST_NUMBER_BIN:]
    side, present = len(numbers) // 2, counts.usable - counts.missing(name)
    most = max(numbers[:side].sum(), numbers[side + 1 :].sum())
    return bool(most > max(ONE_SIDE * present, NEW_BIN * counts.threshold_std))


def _unknown_past(seen: Array) -> Array:
    """All that is known of it is that the scale was fitted, so few values lay beyond the bins."""
    usual = seen.copy()
    if len(usual) > FIRST_NUMBER_BIN + 1 and _beyond(seen) > MOST_BEYOND * (1 - seen[MISSING_BIN]):
        usual[[FIRST_NUMBER_BIN, -1]] = 0
    return usual


def _has_changed(usual: Array, seen: Array, bar: float) -> bool:
    if _differ(1 - usual[MISSING_BIN], 1 - seen[MISSING_BIN], 2 * bar):
        return True
    if len(seen) == FIRST_NUMBER_BIN + 1:
        return False
    present = 1 - seen[MISSING_BIN]
    escaped = _beyond(seen) - _beyond(usual) > max(1.5 * bar, MOST_BEYOND * present)
    # Values that crowd together may still lie on both sides of an edge.
    return escaped or any(_differ(_spread(usual, n), _spread(seen, n), 2 * bar) for n in (1, 2))


def _differ(one: float, other: float, bar: float) -> bool:
    return abs(one - other) > bar and max(one, other) > CHANGE * min(one, other)


def _beyond(bins: Array) -> float:
    return float(bins[FIRST_NUMBER_BIN] + bins[-1])


def _spread(bins: Array, width: int) -> float:
    """The share near the centre that lies outside the fullest run of so many bins."""
    near: list[float] = bins[FIRST_NUMBER_BIN + 1 : -1].tolist()
    return sum(near) - max(map(sum, zip(*(near[at:] for at in range(width)), strict=False)))
