"""Chooses a time's terms by the stretch of time that its values cover.

A cycle that the records have not gone through would hold little but noise. So would the trend of
a clock that only rises, since every new record lies beyond all those that set its weights.
"""

import numpy as np

from streamdp.privacy.matrix import Array
from streamdp.schema.fields.base import FIRST_NUMBER_BIN
from streamdp.schema.fields.times import CycleField, Period, TrendField
from streamdp.training.draft import Draft
from streamdp.values.dates import WEEK, YEAR

LEAST_SPANS: dict[Period, float] = {"week": 0.6 * WEEK, "year": 0.4 * YEAR}


def has_moved_on(before: Array, now: Array) -> bool:
    """Of two surveys' quantiles. A file may also have its newest records first."""
    return not before[2] <= now[len(now) // 2] <= before[-3]


def clock_edges(since: float) -> Array:
    return since + np.array([-2 * YEAR, -YEAR, -WEEK, WEEK, YEAR, 2 * YEAR], np.float64)


def clock_span(bins: Array, bar: float) -> float:
    """How far a clock has at least come, from its histogram over `clock_edges`."""
    spans = np.array([YEAR, WEEK, 0, WEEK, YEAR])
    return float((spans * (bins[FIRST_NUMBER_BIN:] > bar)).max())


def choose_cycles(draft: Draft, name: str, span: float, *, drop: bool) -> None:
    for period, least in LEAST_SPANS.items():
        cycle = CycleField(name, period)
        if span >= least and cycle not in draft.of(name):
            draft.add_if_room(cycle)
        elif span < least and drop:
            draft.remove(cycle)


def drop_trend(draft: Draft, name: str) -> None:
    for field in draft.of(name):
        if isinstance(field, TrendField):
            draft.remove(field)
