"""Finds the numbers that stand for a missing value, such as −999, among public candidates.

A candidate counts if many records hold it, and it lies far from the field's other numbers. The
field then gets a weight for its absence, so a real value that is mistaken for one keeps its effect.
"""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from streamdp.privacy.matrix import Array
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fit import Fit
from streamdp.schema.queries import Records
from streamdp.training.carry import with_fields
from streamdp.training.discovery.percentiles import (
    FIRST_CUTS,
    PURE_SHARE,
    ZERO,
    Distribution,
    find_distributions,
)
from streamdp.training.shares import share_for_counts, tails

_EITHER_SIGN = [
    *(10.0**digits - 1 for digits in range(1, 13)),
    *(float(f"{'9' * whole}.{'9' * part}") for whole in range(1, 7) for part in (1, 2, 3)),
    *(float(digit * length) for digit in "78" for length in (2, 3, 4, 5)),
    *(10.0**digits - less for digits in (2, 3, 4, 5, 6) for less in (2, 3)),
    *(2.0**bits - less for bits in (7, 15, 31, 63) for less in (0, 1)),
    *(1e6, 1e9, 1e10, 1e20, 1e30, 1e37, 1e38, 1e99, 1e100, 1e308, 9.96921e36, 3.4028235e38),
    *(float(np.float32(number)) for number in (1e20, 1e30, 9.96921e36, 3.4028235e38)),
    float(np.finfo(np.float64).max),
]
_OTHERS = [0, -1, -2, -3, -7, -8, -100, -200, -1000, 255, 65535, 2**32 - 1, 2.0**64]
CANDIDATES = np.unique([*_EITHER_SIGN, *np.negative(_EITHER_SIGN), *_OTHERS])
_COARSE = np.array([-np.inf, *FIRST_CUTS[1:-1], np.inf])
_BINS = np.array([_COARSE[_COARSE.searchsorted(CANDIDATES) + end] for end in (-1, 0)])
with np.errstate(over="ignore"):
    _NEAR = CANDIDATES + np.outer([-1, 1], np.abs(CANDIDATES) / 5 + ZERO)
_NEAR = np.where(np.isinf(_BINS).any(axis=0), _BINS, _NEAR)  # no closer look is taken so far out

PASSES = 3  # one placeholder may hide another that is less far out
LIKELY, SURE = 3.8, 4.0  # standard deviations: among all candidates, and in a second count
LEAST_HELD, UNHINTED, BULK = 0.01, 0.1, 0.4  # shares of the records
USUAL_AIM = 0.002, 0.004  # the error and the largest share, if nothing hints at a placeholder
MOST_SHARE, PURE_HINT = 0.04, 0.05
# The distance from the nearer quartile, in interquartile ranges: of a candidate up to 0, of one
# above it, of one beside true gaps, and of a 0 or −1 that most records hold.
FAR_BELOW, FAR_ABOVE, FAR_BESIDE_GAPS, FAR_MAJORITY = 2.0, 3.0, 10.0, 20.0
WIDE = 3.0  # a range of positive numbers in which a negative one cannot be the next step
ONE_VALUE = 0.004  # an interquartile range, as a part of its middle
_LEVELS = np.array([[0.05], [0.25], [0.5], [0.75], [0.95]])


def with_placeholders(
    fit: Fit, found: Mapping[str, Distribution], records: Records, part: float
) -> tuple[Fit, dict[str, Distribution]]:
    """The distributions that it returns are of the numbers that are left."""
    found, names = dict(found), found.keys() - fit.notes.doubts.keys()
    for _ in range(PASSES):
        fields = [f for f in fit.encoding.of(NumberField) if f.numeric and f.name in names]
        suspects, names = _suspects(fields, found, records), set()
        while suspects:
            tried = {f: _with(f, own) for f, own in suspects.items()}
            blank = fit.without_sizes({field.name for field in tried})
            rests, evidence = find_distributions(blank, list(tried.values()), records, part)
            left = {}
            for field, new in tried.items():
                name, rest = field.name, rests.get(new)
                kept = _confirmed(suspects[field], found[name], rest) if rest else {}
                if rest and kept == suspects[field]:
                    fit, found[name] = fit.without_sizes({name}), rest
                    fit.notes.evidence[name] = evidence[name]
                    fit = with_fields(fit, [new if f == field else f for f in fit.encoding.fields])
                    names.add(name)
                elif kept:
                    left[field] = kept
            suspects = left
    return fit, found


def _with(field: NumberField, more: Mapping[float, float]) -> NumberField:
    return replace(field, placeholders=tuple(sorted({*field.placeholders, *more})))


def _suspects(
    fields: list[NumberField], found: Mapping[str, Distribution], records: Records
) -> dict[NumberField, dict[float, float]]:
    """The far candidates that records plainly hold, with the least share of records that do."""
    points: dict[NumberField, Array] = {}
    hints: set[float] = set()  # the shares of the numbers that lie near a candidate
    for field in fields:
        # Each candidate is held against the numbers outside its own power of four. Where most
        # numbers lie, the distribution is finer, and only those near the candidate are left out.
        known = found[field.name]
        coarse, near = np.interp([_BINS, _NEAR], known.edges, known.below)
        both = np.minimum(coarse[0], near[0]), np.maximum(coarse[1], near[1])
        below, up_to = np.where(both[1] - both[0] > BULK, near, both)
        masses = up_to - below
        levels = _LEVELS * (1 - masses)
        rest = known.quantiles(levels + masses * (levels > below))
        if (is_far := _is_far(CANDIDATES, masses, rest, known.missing)).any():
            points[field], shares = CANDIDATES[is_far], np.ptp(near[:, is_far], axis=0)
            hints.update(shares[shares > LEAST_HELD].round(2).tolist())
    aims = [USUAL_AIM, *((hint / 10, min(hint / 4, MOST_SHARE)) for hint in hints)]
    if records.pure:  # only a large share shows anything, and it needs a plain hint
        aims = [(hint, PURE_SHARE) for hint in hints if hint > PURE_HINT]
    share = max((share_for_counts(records, 1, *aim) for aim in aims), default=0.0)
    # A small batch cannot show a placeholder that its percentiles do not hint at.
    largest = max([UNHINTED, *(1.5 * hint for hint in hints)]) * records.size
    if not points or share * largest**2 < 2 * (LIKELY * records.noise) ** 2:
        return {}
    likely = _held(records, points, share, LIKELY)
    if not likely or records.pure:
        return likely
    least = min(share for own in likely.values() for share in own.values())
    points = {field: np.array(list(own)) for field, own in likely.items()}
    return _held(records, points, share_for_counts(records, 1, least / 10, MOST_SHARE / 2), SURE)


def _held(
    records: Records, points: Mapping[NumberField, Array], share: float, deviations: float
) -> dict[NumberField, dict[float, float]]:
    noisy = records.matches(dict(points.items()), share)
    bar = deviations * noisy.std * tails(records)
    bar, counts = max(bar, LEAST_HELD * records.size), iter(noisy.values[0].tolist())
    held = {
        field: {x: count / records.size for x in own.tolist() if (count := next(counts)) > bar}
        for field, own in points.items()
    }
    return {field: own for field, own in held.items() if own}


def _confirmed(
    suspects: Mapping[float, float], whole: Distribution, rest: Distribution
) -> dict[float, float]:
    """Those that are far from the rest, and are not just a part of its long tail."""
    points, shares = np.array(list(suspects.items())).T
    shares = np.maximum(shares, (rest.missing - whole.missing) / len(points))
    quantiles = rest.quantiles(_LEVELS)
    gap = np.interp(0.4 * points + 0.6 * points.clip(*quantiles[[1, 3]]), rest.edges, rest.below)
    is_apart = (np.minimum(gap, 1 - gap) < shares / 2) | _is_only_negative(points, quantiles)
    is_kept = is_apart & _is_far(points, shares, quantiles, whole.missing)
    return {point: suspects[point] for point in points[is_kept].tolist()}


@np.errstate(over="ignore")
def _is_far(points: Array, shares: Array, rest: Array, missing: float) -> NDArray[np.bool_]:
    """`rest` holds the other numbers' quantiles, at _LEVELS."""
    least, low, middle, high, most = rest
    # Flags and small counts have quartiles that are one value.
    width = np.max([high - low, (most - least) / 6, np.minimum(np.abs(middle), 1) + ZERO], axis=0)
    widths = np.maximum(low - points, points - high) / width
    is_majority = (np.abs(points) <= 1) & (shares > 0.5)
    needed = np.where(points > 0, FAR_ABOVE, FAR_BELOW)
    needed = np.where((points >= 0) & (missing > 0), FAR_BESIDE_GAPS, needed)
    is_far = widths > np.where(is_majority, FAR_MAJORITY, needed)
    is_far |= _is_only_negative(points, rest) & ~is_majority
    return np.asarray(is_far & ((points != 0) | (high - low > ONE_VALUE * np.abs(middle))))


def _is_only_negative(points: Array, rest: Array) -> NDArray[np.bool_]:
    return np.asarray((points < 0) & (rest[0] >= 0) & (rest[-1] - rest[0] > WIDE))
