"""Sees what is published, and which records are behind it, without looking at any offset.

Each record has a field of its own and the noise is tiny, so a sum shows which records it holds.
"""

from dataclasses import dataclass

import numpy as np


class UsedTwice(AssertionError):
    pass


@dataclass(frozen=True, eq=False)
class Sum:
    owners: frozenset  # records, or people
    group: str | None  # None for a file


@dataclass
class Exposure:
    total: Sum
    runs: tuple[int, ...]  # that made the state which is behind it, the last being its own
    group: str | None  # the group that should remember it

    def must_exclude(self, other):
        """What is left is not covered: a restored or empty state, away from that very group."""
        related = self.runs[-1] in other.runs or other.runs[-1] in self.runs
        return related or (self.group is not None and self.group == other.group)


class Witness:
    def __init__(self, owner_of):
        self._owner_of = owner_of
        self._sums = {}  # by their noisy values
        self._behind = {}  # for a model's weights, the sums that went into them
        self._confirmed, self._forgotten = set(), set()  # sums, whether or not yet exposed
        self.exposures = []

    def note_sum(self, update, group):
        values = update.gradient.values
        owners = frozenset(map(self._owner_of, np.flatnonzero(abs(values[0]) > 0.1)))
        self._sums[values.tobytes()] = total = Sum(owners, group)
        return total

    def note_step(self, before, update, after):
        if before.tobytes() != after.tobytes():
            total = self._sums[update.gradient.values.tobytes()]
            self._behind[after.tobytes()] = [*self.sums_in(before), total]

    def sums_in(self, weights):
        return self._behind[weights.tobytes()] if weights.any() else []

    def note_confirmed(self, sums):
        self._confirmed.update(sums)

    def expose(self, sums, runs):
        for total in sums:
            earlier = [e for e in self.exposures if e.total is total]
            if any(e.runs[-1] in runs for e in earlier):
                continue
            new = Exposure(
                total, runs, None if earlier or total in self._forgotten else total.group
            )
            for old in self.exposures:
                shared = old.total.owners & total.owners
                if shared and old.total is not total and old.must_exclude(new):
                    raise UsedTwice(f"{sorted(shared)}: in {old.total.group} and {total.group}")
            self.exposures.append(new)

    def forget(self, group):
        """The group has lost its offsets. From now on only the states protect those records."""
        self._forgotten.update(total for total in self._confirmed if total.group == group)
        for exposure in self.exposures:
            if exposure.group == group:
                exposure.group = None
