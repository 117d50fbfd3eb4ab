"""Exact counts of what has been scored, by which a change upstream shows. They are not private."""

import logging
import threading
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from streamdp.errors import StreamdpError
from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.fields.categories import CategoryField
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
MOST_NAMED = 10


@dataclass
class Tally:
    records: int = 0
    incomplete: int = 0  # records whose answers list a field as missing
    faults: Counter[Fault] = field(default_factory=Counter)
    # Records by the positive class's probability or, with more classes, by the largest one.
    scores: Integers = field(default_factory=lambda: np.zeros(len(THRESHOLDS) + 1, np.int64))
    score_sum: float = 0.0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def copy(self) -> "Tally":
        with self.lock:
            return replace(self, faults=self.faults.copy(), scores=self.scores.copy())


class FieldWatch:
    """Counts the faults in the fields that one model relies on."""

    def __init__(self, typical: Typical, weights: Array) -> None:
        encoding, gaps = typical.encoding, typical.spread.gaps
        self._typical, (relied, self.leading) = typical, Reliance.of(typical, weights)
        self.relied = {typical.places[name]: name for name in relied}
        self._places = np.array(list(self.relied), np.int64)
        # The share of the model's own records that had each fault.
        self.usual = {(name, MISSING): gaps.get(name, UNKNOWN_GAP) for name in relied}
        categories, shares = [], [np.empty(0)]
        for category in encoding.of(CategoryField):
            own = typical.means[encoding.terms_of(category)]
            if own.sum() > MOSTLY_COMMON and (category.name, MISSING) in self.usual:
                self.usual[category.name, UNFAMILIAR] = round(max(0.0, 1 - float(own.sum())), 3)
                categories.append(category)
                shares.append(own)
        self._cells, self._is_rare = [*map(encoding.cell_of, categories)], np.hstack(shares) == 0
        self._buckets = CategoryField.formula(categories) if categories else None

    def count(self, tally: Tally, cells: Array, chances: Array) -> None:
        """Adds some records, none of which was rejected."""
        absent = self._typical.absent(cells)[:, self._places]
        counts = absent.sum(axis=0).tolist()
        listed = any(counts) and (absent & self._typical.expected[self._places]).any(axis=1).sum()
        if self._buckets:
            is_held = ~np.isnan(values := cells[:, self._cells])
            terms = self._buckets(np.arange(len(self._cells)), np.where(is_held, values, 0))
            counts += (self._is_rare[terms] & is_held).sum(axis=0).tolist()
        scores = chances[:, 1] if chances.shape[1] == 2 else chances.max(axis=1)
        with tally.lock:
            for fault, count in compress(zip(self.usual, counts, strict=True), counts):
                tally.faults[fault] += count
            tally.scores += np.bincount(THRESHOLDS.searchsorted(scores), None, len(tally.scores))
            tally.score_sum += float(scores.sum())
            tally.records += len(cells)
            tally.incomplete += int(listed)

    def conclude(self, tally: Tally) -> None:
        """Tells of the faults in a whole input. Raises if a leading field was in no record."""
        total, bar = tally.records, MARGIN * tally.records + BY_CHANCE * tally.records**0.5
        lost, unusual = Counter[str](), {MISSING: Counter[str](), UNFAMILIAR: Counter[str]()}
        for (name, fault), count in tally.faults.items():
            if fault == MISSING and not self.usual[name, fault]:
                lost[name] = count
            elif count > self.usual[name, fault] * total + bar:
                unusual[fault][name] = count
        if lost:
            log.warning(
                "%s records lack a field that the model relies on, and were scored with a typical "
                "value for it: %s",
                f"{tally.incomplete:,} of {total:,}",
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
            if tally.faults[name, MISSING] == total
            and self.usual[name, MISSING] ** total < UNLIKELY
        ]
        if gone:
            raise StreamdpError(
                f"no record has a readable value for {', '.join(gone[:MOST_NAMED])}, on which the "
                "model relies most, so do not trust these scores. Has a field been renamed, or is "
                "it written in another way?"
            )


def _listed(counts: Counter[str]) -> str:
    named = [f"{name!r} in {count:,}" for name, count in counts.most_common(MOST_NAMED)]
    more = len(counts) - len(named)
    return ", ".join(named) + f" and {more:,} more" * bool(more)
