"""Reads the weight that a River caller may give with a record. It is as secret as the record."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdp.formats import reasons
from streamdp.formats.base import REJECTED, Decoder, Rows
from streamdp.schema.layout import Layout

LARGEST_WEIGHT = 1e6  # far more than fills any clip, and far less than overflows a gradient


class Weighted(NamedTuple):
    record: Any
    weight: float  # NaN if what was given is no weight


def weighted(record: Any, weight: Any) -> Any:
    """A payload for a WeightedDecoder. No value of `weight` makes it raise."""
    try:
        number = float(weight)
    except Exception:  # a caller's own type may raise anything
        number = math.nan
    if number == 1:
        return record
    return Weighted(record, min(number, LARGEST_WEIGHT) if 0 <= number < math.inf else math.nan)


class WeightedDecoder:
    """A record with a bad weight is still read, so that it counts toward its person's cap."""

    header = None

    def __init__(self, inner: Decoder) -> None:
        self._inner = inner

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        if Weighted not in map(type, payloads):
            return self._inner.decode(payloads, layout)
        records, weights = zip(
            *(each if type(each) is Weighted else (each, 1.0) for each in payloads), strict=True
        )
        rows = self._inner.decode(records, layout)
        bad = np.flatnonzero(np.isnan(weights))
        rows.weights, rows.labels[bad] = np.nan_to_num(weights), REJECTED
        rows.rejections = dict.fromkeys(bad.tolist(), reasons.BAD_WEIGHT) | rows.rejections
        return rows
