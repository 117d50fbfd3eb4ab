"""Finds how each field's numbers are spread.

A histogram over powers of four shows where they lie. Later ones are cut at the percentiles that the
earlier ones suggest, and so close in on the values. Small batches pool their evidence for both.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamdp.privacy.matrix import Array
from streamdp.schema.fields.base import Field
from streamdp.schema.fit import PERCENTILE_LEVELS, Evidence, Fit
from streamdp.schema.queries import Records
from streamdp.training.shares import share_for_counts, tails, unexplained

ROUNDS = 5
# The most for one round. With δ = 0 the noise falls with the share itself, and not with its root.
SHARE, PURE_SHARE = 0.015, 0.1
FINE_ERROR, USUAL_ERROR, WORST_ERROR = 0.0015, 0.007, 0.03  # in a share of the records
# From 2e-8 to 7e18. The factor keeps round numbers off the cuts. The middle bin means zero.
_POWERS = 1.5 * 4.0 ** np.arange(-13, 32)
FIRST_CUTS, ZERO = np.concatenate([-_POWERS[::-1], _POWERS]), _POWERS[0]
# A tail that goes on is lengthened by each survey, and would soon pass what a model may hold.
FARTHEST = 1e40
SURE_BIN, LIKELY_BIN = 4.0, 1.5  # standard deviations: anywhere, and beside a bin that is sure
MOST_CUTS = 32
GUESSED = 0.2  # the error of shares that were interpolated, and not yet counted
MOVED = 0.35  # of the range between these levels
NARROW = 2.5  # that range, in units of its end that is nearer to 0
_RANGE = np.array([0.05, 0.3, 0.7, 0.95])


class Distribution(NamedTuple):
    """`below` is the share of a field's numbers under each edge, and is linear between them."""

    edges: Array
    below: Array
    error: float = GUESSED  # in those shares
    missing: float = 0.0  # the share of records, if it plainly is above 0
    missing_noise: float = 1.0

    @classmethod
    def of(cls, percentiles: Array, error: float) -> "Distribution":
        apart = np.linspace(-1, 1, len(percentiles)) * (np.abs(percentiles) * 1e-10 + ZERO / 2)
        inner, reach = percentiles + apart, np.ptp(percentiles)
        # A field that begins with many of one value, such as 0, has nothing below it.
        low, high = (reach if a != b else ZERO / 2 for a, b in percentiles[[[0, 1], [-2, -1]]])
        low = min(low, inner[0]) if inner[0] > ZERO else low  # nor has one that is all above 0
        edges = np.array([inner[0] - low, *inner, inner[-1] + high])
        return cls(edges, np.array([0, *PERCENTILE_LEVELS, 1]), error)

    def quantiles(self, levels: Array) -> Array:
        values = np.interp(levels, self.below, self.edges).clip(-FARTHEST, FARTHEST)
        return np.where(np.abs(values) <= ZERO, 0.0, values)

    @property
    def percentiles(self) -> Array:
        """Rounded, to keep the model document short."""
        values = self.quantiles(PERCENTILE_LEVELS)
        steps = np.diff(values)
        steps[steps <= np.abs(values[1:]) * 1e-9] = np.inf  # they lie within one value
        nearest = np.minimum(np.append(steps, np.inf), np.append(np.inf, steps))
        nearest = np.minimum(nearest, np.ptp(values[3:-3]) or np.inf)
        nearest = np.where(nearest < np.inf, nearest, np.abs(values) / 1e9 + ZERO / 1e6)
        digits = 2 - np.log10(nearest)
        rounded = list(map(round, values.tolist(), digits.astype(int).tolist()))
        return np.maximum.accumulate(rounded) + 0.0


def find_distributions(
    fit: Fit, fields: Sequence[Field], records: Records, part: float
) -> tuple[dict[Field, Distribution], dict[str, Evidence]]:
    """A field is left out if noise hides its numbers. The evidence is for the next batch.

    `part` is how much these records count beside the earlier ones, if they plainly differ.
    """
    evidence, found = dict(fit.notes.evidence), dict[Field, Distribution]()
    for field in fields:
        if np.ptp(known := fit.percentiles.get(field.name, 0)):
            error = evidence.get(field.name, Evidence(GUESSED / 4)).error
            found[field] = Distribution.of(np.asarray(known), error)
    unsettled, usable = list(fields), fit.usable_share
    slots = usable * records.size
    all_zero: dict[Field, Distribution] = {}  # these get one closer look, for their other values
    for _ in range(ROUNDS):
        if not unsettled:
            break
        count, blank = len(unsettled), [field for field in unsettled if field not in found]
        wanted = usable * (FINE_ERROR if all_zero.keys() & blank else USUAL_ERROR)
        share = share_for_counts(records, count, wanted, PURE_SHARE if records.pure else SHARE)
        # Without scales nothing can be learned, so a small batch pays more for them.
        narrow = sum(
            f.name in fit.percentiles and _is_narrow(found[f]) for f in unsettled if f in found
        )
        most = 0.02 + (0.06 * len({*blank} - {*all_zero}) + 0.15 * narrow) / count
        share = max(share, share_for_counts(records, count, usable * WORST_ERROR, most))
        error = records.noise * (2 * count / share) ** 0.5 / slots
        cuts = {f: _cuts(found[f], error) if f in found else FIRST_CUTS for f in unsettled}
        noisy = records.histograms(cuts, share)
        shares = dict(zip(cuts, noisy.values / slots, strict=True))
        error, unsettled = noisy.std / slots * tails(records), []
        for field in (field for field in cuts if field not in blank):
            refined = _refined(found.pop(field), cuts[field], shares[field], error, part)
            evidence[field.name] = Evidence(round(refined.error, 4) if refined else GUESSED)
            found |= {field: refined} if refined else {}
            unsettled += [field] * bool(not refined or refined.error == GUESSED)
        for field, first in _first_looks({f: shares[f] for f in blank}, error, evidence).items():
            is_zero = np.ptp(first.edges) <= 2 * ZERO
            unsettled += [field] * (not (is_zero and field in all_zero))
            (all_zero if is_zero else found)[field] = first
    return all_zero | found, evidence


def _is_narrow(known: Distribution) -> bool:
    """Powers of four tell nothing of its shape, and earlier batches were too small to close in."""
    middle = known.quantiles(_RANGE)
    return bool(known.error >= GUESSED / 2 and np.ptp(middle) < NARROW * np.abs(middle).min())


def _first_looks(
    shares: Mapping[Field, Array], error: float, evidence: dict[str, Evidence]
) -> dict[Field, Distribution]:
    """It adds to `evidence`."""
    found = {}
    table = np.array([each[2:-1] for each in shares.values()]).reshape(-1, len(FIRST_CUTS) - 1)
    # Numbers beyond all cuts, such as 1e30 for a missing value, count in the outermost bins.
    beyond = np.array([each[[1, -1]] for each in shares.values()]).reshape(-1, 2)
    table[:, [0, -1]] += beyond * (beyond > SURE_BIN * error)
    # The fields of a wide table are often alike, so what each one hides shows in their sum.
    common = (table * (table < SURE_BIN * error)).sum(axis=0)
    common *= (common > SURE_BIN * error * len(table) ** 0.5) * (len(table) > MOST_CUTS)
    for (field, counts), seen in zip(shares.items(), table, strict=True):
        own, earlier = error, evidence.get(field.name)
        if (
            earlier
            and earlier.shares is not None
            and not unexplained(seen - earlier.shares, np.hypot(error, earlier.error))
        ):
            part = earlier.error**2 / (earlier.error**2 + error**2)
            seen, own = earlier.shares + part * (seen - earlier.shares), error * part**0.5
        evidence[field.name] = Evidence(own, seen.round(3))
        masses = _masses(seen, own)
        masses += common / len(table) * (masses == 0)
        if len(held := np.flatnonzero(masses)):
            missing = float(counts[0]) * (counts[0] > SURE_BIN * error)
            below = _cumulated(masses[held[0] : held[-1] + 1])
            found[field] = Distribution(
                FIRST_CUTS[held[0] : held[-1] + 2], below, GUESSED, missing, error
            )
    return found


def _masses(seen: Array, error: float) -> Array:
    """Of the bins that plainly hold numbers: alone, or with their neighbours."""
    others = seen * (np.arange(len(seen)) != len(seen) // 2)
    together = np.convolve(others, [0.5, 1, 0.5], "same") / 1.5**0.5
    sure = (np.maximum(others, together) > SURE_BIN * error) & (others > 0)
    near = np.convolve(sure, [1, 1, 1], "same") > 0
    near[len(seen) // 2] = seen[len(seen) // 2] > 3 * error
    return np.asarray(seen * (near & (seen > LIKELY_BIN * error)))


def _cuts(known: Distribution, error: float) -> Array:
    """As many among the numbers other than 0 as the noise allows, and a guard on either side."""
    low, high = np.interp([-ZERO, ZERO], known.edges, known.below)
    others = 1 - (high - low)
    count = int(np.clip(others / error / 3, 1, MOST_CUTS))
    even = np.arange(1, count + 1) / (count + 1)
    levels = others * (even + (1 - np.cos(np.pi * even)) / 2) / 2  # closer together in the tails
    cuts = np.interp(levels + (levels > low) * (high - low), known.below, known.edges)
    reach = np.ptp(known.edges)
    around_zero = [-ZERO, ZERO] * bool(high - low > 1e-3)
    return np.unique([known.edges[0] - reach, *cuts, *around_zero, known.edges[-1] + reach])


def _refined(
    known: Distribution, cuts: Array, shares: Array, error: float, part: float
) -> Distribution | None:
    """None if the numbers have left the range that was known."""
    missing, seen = float(shares[0]), shares[1 : len(cuts) + 2]
    known = known._replace(missing=missing * (missing > SURE_BIN * error), missing_noise=error)
    if seen[0] + seen[-1] > max(0.3 * seen.sum(), SURE_BIN * error):
        return None
    # A tail that goes on past its guard is lengthened.
    beyond = seen[[0, -1]] * (seen[[0, -1]] > SURE_BIN * error)
    edges = known.edges.copy()
    edges[[0, -1]] = np.where(beyond, 3 * cuts[[0, -1]] - 2 * edges[[0, -1]], edges[[0, -1]])
    known, seen, cuts = known._replace(edges=edges), seen[1:-1].copy(), cuts[1:-1]
    seen[[0, -1]] += beyond
    if (present := seen.sum()) < 2 * error * len(seen) ** 0.5:
        return known._replace(error=min(known.error, GUESSED / 2))
    before = np.array([0, *np.interp(cuts, known.edges, known.below), 1])
    expected, error = np.diff(before), error / present
    gaps = seen / present - expected
    trust = max(known.error**2 / (known.error**2 + error**2), part * unexplained(gaps, error))
    masses = (expected + trust * gaps).clip(0)
    masses *= (masses > LIKELY_BIN * error) | (gaps > -error) | (masses == masses.max())
    edges = np.union1d(known.edges, cuts)
    below = np.interp(np.interp(edges, known.edges, known.below), before, _cumulated(masses))
    # While the range still shrinks or shifts, the cuts were too coarse to show its shape.
    was, now = known.quantiles(_RANGE), np.interp(_RANGE, below, edges)
    moved = beyond.any() or np.abs(now - was).max() > MOVED * np.ptp(now) + 2 * ZERO
    error = GUESSED if moved else min(error * max(trust**0.5, 0.5), GUESSED / 2)
    return known._replace(edges=edges, below=below, error=max(error, 0.005))


def _cumulated(masses: Array) -> Array:
    totals = np.append(0, np.cumsum(masses + 1e-9))  # so that any bin can grow again
    return np.asarray(totals / totals[-1])
