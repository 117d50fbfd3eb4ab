"""Finds how each field's numbers are spread, by histograms whose cuts close in on the values."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamdp.privacy.matrix import Array
from streamdp.schema.fields.base import Field
from streamdp.schema.fit import PERCENTILES
from streamdp.schema.queries import Records
from streamdp.training.shares import share_for_counts

ROUNDS = 5
# From 2e-8 to 7e18. The factor keeps round numbers off the cuts. The middle bin means zero.
_POWERS = 1.5 * 4.0 ** np.arange(-13, 32)
FIRST_CUTS = np.concatenate([-_POWERS[::-1], _POWERS])
# Standard deviations that a count must pass: among all the first bins, and where mass is expected.
SURE_BIN, LIKELY_BIN = 3.5, 1.8
FEWEST_CUTS, MOST_CUTS = 4, 32
_LEVELS = np.array(PERCENTILES) / 100
_TAILS = np.array([1, 4, 16])  # beyond known percentiles, in their span
_FLOOR = 1e-9  # of a bin's mass, so that any bin can grow again


class Distribution(NamedTuple):
    """`below` is the share of a field's numbers under each edge, and is linear between them."""

    edges: Array
    below: Array
    missing: float = 0.0  # the share of slots, if it plainly is above 0
    error: float = 0.0  # the noise in a share

    @classmethod
    def of(cls, percentiles: Array) -> "Distribution":
        span = percentiles[-1] - percentiles[0]
        inner = percentiles + span * 1e-3 * np.linspace(-1, 1, len(percentiles))
        edges = np.concatenate([inner[0] - span * _TAILS[::-1], inner, inner[-1] + span * _TAILS])
        return cls(edges, np.array([0, 1e-4, 1e-3, *_LEVELS, 1 - 1e-3, 1 - 1e-4, 1]))

    def quantiles(self, levels: Array) -> Array:
        values = np.interp(levels, self.below, self.edges)
        return np.where(np.abs(values) <= _POWERS[0], 0.0, values)

    @property
    def percentiles(self) -> Array:
        """Rounded, to keep the model document short."""
        values = self.quantiles(_LEVELS)
        steps = np.diff(values)
        digits = 2 - np.log10(max(np.median(steps), steps.max() / 1000, 1e-12))
        return np.array([round(value, int(digits) + 1) + 0.0 for value in values.tolist()])


def find_distributions(
    records: Records, known: Mapping[Field, Array | None]
) -> dict[Field, Distribution]:
    """Known percentiles need only a check. A field is left out if noise hides its numbers."""
    found = {f: Distribution.of(p) for f, p in known.items() if p is not None and p[-1] > p[0]}
    unsettled = list(known)
    for _ in range(ROUNDS):
        if not unsettled:
            break
        is_blank = any(field not in found for field in unsettled)
        share = max(
            share_for_counts(records, len(unsettled), 0.005, 0.015),
            # Without scales nothing can be learned, so a small batch pays more for them.
            share_for_counts(records, len(unsettled), 0.05, 0.07 if is_blank else 0.03),
        )
        error = records.noise * (2 * len(unsettled) / share) ** 0.5 / records.size
        cuts = {f: _cuts(found[f], error) if f in found else FIRST_CUTS for f in unsettled}
        noisy = records.histograms(cuts, share)
        counts, std = (
            dict(zip(cuts, noisy.values / records.size, strict=True)),
            noisy.std / records.size,
        )
        first = _first_looks({f: counts[f] for f in cuts if f not in found}, std)
        unsettled = list(first)
        for field in (field for field in cuts if field in found):
            own = counts[field][: len(cuts[field]) + 2]
            refined, moved = _refined(found.pop(field), cuts[field], own, std)
            found |= {field: refined} if refined else {}
            unsettled += [field] * moved
        found |= first
    return found


def _cuts(known: Distribution, error: float) -> Array:
    """As many as the noise allows, and closer together in the tails."""
    count = int(np.clip(0.3 / error, FEWEST_CUTS, MOST_CUTS))
    levels = (1 - np.cos(np.pi * np.arange(1, count + 1) / (count + 1))) / 2
    cuts = np.interp(levels, known.below, known.edges)
    around_zero = [-_POWERS[0], _POWERS[0]] * bool(
        cuts[0] <= _POWERS[0] and cuts[-1] >= -_POWERS[0]
    )
    return np.unique([*cuts[np.abs(cuts) > _POWERS[0]], *around_zero])


def _first_looks(counts: Mapping[Field, Array], std: float) -> dict[Field, Distribution]:
    if not counts:
        return {}
    missing, seen = (table := np.array(list(counts.values())))[:, 0], table[:, 2:-1]
    sure = seen > SURE_BIN * std
    beside = np.roll(sure, 1, axis=1) | np.roll(sure, -1, axis=1)
    masses = seen * (sure | (beside & (seen > LIKELY_BIN * std)))
    # The fields of a wide table are often alike, so what each one hides shows in their sum.
    hidden = (seen - masses).sum(axis=0)
    hidden *= hidden > SURE_BIN * std * len(seen) ** 0.5
    if hidden.any() and len(seen) > FEWEST_CUTS:
        masses += np.outer((seen - masses) @ (hidden > 0), hidden / hidden.sum()).clip(0)
    return {
        field: Distribution(FIRST_CUTS, _cumulated(mass), absent * (absent > SURE_BIN * std), std)
        for field, mass, absent in zip(counts, masses, missing.tolist(), strict=True)
        if mass.any()
    }


def _refined(
    known: Distribution, cuts: Array, counts: Array, std: float
) -> tuple[Distribution | None, bool]:
    """None if the numbers have left the range that was known. It also tells if they moved."""
    missing, seen = float(counts[0]), counts[1:]
    known = known._replace(missing=missing * (missing > SURE_BIN * std), error=std)
    if (present := seen.sum()) < SURE_BIN * std * len(seen) ** 0.5 / 2:
        return known, False
    if max(seen[0], seen[-1]) > 0.7 * present + SURE_BIN * std and len(cuts) >= FEWEST_CUTS:
        return None, True
    before = np.array([0, *np.interp(cuts, known.edges, known.below), 1])
    expected = np.diff(before) * present
    # James and Stein: move toward the counts by as much as their noise does not explain.
    trust = max(0.0, 1 - len(seen) * std**2 / (((seen - expected) ** 2).sum() + 1e-30))
    masses = (expected + trust * (seen - expected)).clip(0)
    moved = trust > 0.6 and np.abs(seen - expected).sum() > 0.2 * present
    masses *= (seen > LIKELY_BIN * std) | (not moved) | (seen == seen.max())
    edges = np.union1d(known.edges, cuts)
    below = np.interp(np.interp(edges, known.edges, known.below), before, _cumulated(masses))
    return known._replace(edges=edges, below=below, error=std / present), bool(moved)


def _cumulated(masses: Array) -> Array:
    totals = np.append(0, np.cumsum(masses + _FLOOR))
    return np.asarray(totals / totals[-1])
