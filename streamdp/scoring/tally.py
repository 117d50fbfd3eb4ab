"""Exact counts of what has been scored, by which a change upstream shows. They are not private."""

import copy
import logging
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress, groupby
from operator import itemgetter
from typing import Any

import numpy as np

from streamdp.errors import StreamdpError
from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.presence import PresenceField
from streamdp.schema.fit import LEAST_MISSING
from streamdp.schema.scores import THRESHOLDS
from streamdp.scoring.reliance import Reliance
from streamdp.scoring.typical import Typical

log = logging.getLogger(__name__)

# What can be wrong with a field: it has no readable value, or one that was rare or unknown.
MISSING, UNFAMILIAR = "missing", "unfamiliar"
Fault = tuple[str, str]  # a field's name, and one of those
UNKNOWN_GAP = 0.5  # the share of records that are taken to have lacked a field, if none is known
MOSTLY_COMMON = 0.7  # of a category's values. With fewer, an unfamiliar one is nothing unusual
# A count is unusual if it is above its usual share by this much, and by four times what chance
# could add. The alert in deploy/prometheus/alerts.yml has the same figures.
MARGIN, BY_CHANCE = 0.1, 2
UNLIKELY = 1e-6  # the chance that no record holds an optional field
ENOUGH_RECORDS = 10  # to fail on. Fewer may have been typed by hand, with just some fields
MOST_NAMED = 10
_COUNTED_TOGETHER = 64


@dataclass
class Counts:
    records: int = 0
    incomplete: int = 0  # records whose answers list a field as missing
    faults: Counter[Fault] = field(default_factory=Counter)
    # Records by the positive class's probability or, with more classes, by the largest one.
    scores: Integers = field(default_factory=lambda: np.zeros(len(THRESHOLDS) + 1, np.int64))
    score_sum: float = 0.0


class Tally:
    """Threads may share one, and so may models. It is given no record that was rejected."""

    def __init__(self) -> None:
        self._counts, self._lock = Counts(), threading.RLock()
        self._waiting: list[tuple[FieldWatch, Sequence[float], Sequence[float]]] = []

    def add(self, watch: "FieldWatch", cells: Array, chances: Array) -> None:
        with self._lock:
            watch.count(self._counts, cells, chances)

    def add_one(self, watch: "FieldWatch", cells: Sequence[Any], chances: Sequence[float]) -> None:
        """It waits for others, since NumPy would take longer to count it than it took to score."""
        with self._lock:
            self._waiting.append((watch, cells, chances))
            if len(self._waiting) >= _COUNTED_TOGETHER:
                self._catch_up()

    def counts(self) -> Counts:
        with self._lock:
            self._catch_up()
            return copy.deepcopy(self._counts)

    def _catch_up(self) -> None:
        waiting, self._waiting = self._waiting, []
        for watch, group in groupby(waiting, itemgetter(0)):
            _, cells, chances = zip(*group, strict=True)
            self.add(watch, np.array(cells, np.float64), np.array(chances))


class FieldWatch:
    """Counts the faults in the fields that one model relies on."""

    def __init__(self, typical: Typical, weights: Array) -> None:
        encoding = typical.encoding
        self._typical, (relied, self.leading) = typical, Reliance.of(typical, weights)
        self.relied = {typical.places[name]: name for name in relied}
        self._places = np.array(list(self.relied), np.int64)
        # The share of the model's own records that had each fault.
        self.usual = {(name, MISSING): _usual_gap(typical, name) for name in relied}
        categories, shares = [], [np.empty(0)]
        for category in encoding.of(CategoryField):
            own = typical.means[encoding.terms_of(category)]
            if own.sum() > MOSTLY_COMMON and (category.name, MISSING) in self.usual:
                self.usual[category.name, UNFAMILIAR] = round(max(0.0, 1 - float(own.sum())), 3)
                categories.append(category)
                shares.append(own)
        self._cells, self._is_rare = [*map(encoding.cell_of, categories)], np.hstack(shares) == 0
        self._buckets = CategoryField.formula(categories) if categories else None

    def count(self, counts: Counts, cells: Array, chances: Array) -> None:
        absent = self._typical.absent(cells)[:, self._places]
        found = absent.sum(axis=0).tolist()
        if self._buckets:
            is_held = ~np.isnan(values := cells[:, self._cells])
            terms = self._buckets(np.arange(len(self._cells)), np.where(is_held, values, 0))
            found += (self._is_rare[terms] & is_held).sum(axis=0).tolist()
        counts.faults.update(dict(compress(zip(self.usual, found, strict=True), found)))
        counts.incomplete += int((absent & self._typical.expected[self._places]).any(axis=1).sum())
        scores = chances[:, 1] if chances.shape[1] == 2 else chances.max(axis=1)
        counts.scores += np.bincount(THRESHOLDS.searchsorted(scores), None, len(counts.scores))
        counts.score_sum += float(scores.sum())
        counts.records += len(cells)

    def conclude(self, counts: Counts) -> None:
        """Tells of the faults in a whole input. Raises if a leading field was in no record."""
        total, bar = counts.records, MARGIN * counts.records + BY_CHANCE * counts.records**0.5
        lost, unusual = Counter[str](), {MISSING: Counter[str](), UNFAMILIAR: Counter[str]()}
        for (name, fault), count in counts.faults.items():
            if fault == MISSING and not self.usual[name, fault]:
                lost[name] = count
            elif count > self.usual[name, fault] * total + bar:
                unusual[fault][name] = count
        if lost:
            log.log(
                logging.WARNING if max(lost.values()) > LEAST_MISSING * total else logging.INFO,
                "%s records lack a field that the model relies on, and were scored with a typical "
                "value for it: %s",
                f"{counts.incomplete:,} of {total:,}",
                _listed(lost),
            )
        for fault, text in (MISSING, "no readable value"), (UNFAMILIAR, "a rare or unknown value"):
            if unusual[fault]:
                log.warning(
                    "far more of these %s records than of the model's own have %s: %s",
                    *(f"{total:,}", text, _listed(unusual[fault])),
                )
        gone = [
            repr(name)
            for name in self.leading
            if counts.faults[name, MISSING] == total >= ENOUGH_RECORDS
            and self.usual[name, MISSING] ** total < UNLIKELY
        ]
        if gone:
            raise StreamdpError(
                f"no record has a readable value for {', '.join(gone[:MOST_NAMED])}, on which the "
                "model relies most, so do not trust these scores. Has a field been renamed, or is "
                "it written in another way?"
            )


def _usual_gap(typical: Typical, name: str) -> float:
    own, spread = typical.encoding.named[name], typical.spread
    if name in spread.gaps:
        return spread.gaps[name]
    if PresenceField(name) in own:  # in a model of release 1.1.0
        (held,) = typical.means[typical.encoding.terms_of(PresenceField(name))]
        return round(float(np.clip(1 - held, LEAST_MISSING, 1)), 3)
    # A sparse record leaves out the raw fields that are 0.
    may_be_sparse = own[0].unscaled and not np.all(spread.percentiles.get(name, 0))
    return 1.0 if may_be_sparse else UNKNOWN_GAP


def _listed(counts: Counter[str]) -> str:
    named = [f"{name!r} in {count:,}" for name, count in counts.most_common(MOST_NAMED)]
    more = len(counts) - len(named)
    return ", ".join(named) + f" and {more:,} more" * bool(more)
