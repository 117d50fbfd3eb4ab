"""A model with all that is needed to learn on from it. Every value in it is noisy or declared."""

import math
from collections.abc import Collection
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import DenseField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.presence import PresenceField

PERCENTILES = (1, 3, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 97, 99)
PERCENTILE_LEVELS = np.array(PERCENTILES) / 100
LEAST_MISSING = 0.02  # of the records. A field that fewer lack is one that they nearly always hold
SURE_GAP, NOISIEST_GAP = 3.0, 0.1  # in standard deviations, and the largest of those to go by

# What is yet to be settled about a field: its kind, or the setting that would tell how to read it.
Doubt = Literal["kind", "date_order", "decimal"]


def terms_at(field: DenseField, values: Array) -> Array:
    """The field's terms × these values."""
    terms = np.empty((len(field.gains), 1, len(values)))
    field.formula([field])(values[:, None], terms)
    return terms[:, 0]


def typical_terms(field: NumberField, percentiles: Array) -> Array:
    """The field's terms × a hundred values that are spread as its own are."""
    levels = (np.arange(100) + 0.5) / 100
    return terms_at(field, np.interp(levels, PERCENTILE_LEVELS, percentiles))


class Evidence(Struct, frozen=True, omit_defaults=True):
    """How well a field's percentiles are known."""

    error: float  # in a share of its values
    shares: Array | None = None  # by powers of four, until those show more than one value


class Notes(Struct, frozen=True, omit_defaults=True):
    """What discovery has found, apart from the encoding. The keys are the fields' names."""

    doubts: dict[str, Doubt] = {}
    amounts: tuple[str, ...] = ()  # numbers with a currency or a unit, which cannot be codes
    magnitudes: dict[str, tuple[float, float]] = {}  # see `Records.magnitudes`
    evidence: dict[str, Evidence] = {}
    gaps: dict[str, tuple[float, float]] = {}  # the share of records that lack it, and its noise
    first_times: dict[str, float] = {}  # the earliest that each time has shown
    rescalings: dict[str, int] = {}  # how often each number has changed its unit
    correlated: tuple[str, ...] = ()
    correlations: Array | None = None  # of those numbers' trends
    class_shares: Array | None = None  # of all slots
    unsurveyed: float = 1.0  # about the part of the model that is newer than the last survey
    left_out: int = 0  # names that the limits had no room for


class Fit(Struct, frozen=True):
    encoding: Encoding
    weights: Array  # one row for two classes, and otherwise one for each
    noise: Array  # the standard deviation of each term's weights; 0 if it is unknown
    means: Array  # of the terms; 0 for a bucket that is too rare to tell from noise
    percentiles: dict[str, Array] = {}
    notes: Notes = Notes()
    precision: float = 0.0  # of the records behind it, by which two fits are averaged
    response: Array | None = None  # of each term: see `Spread.response`
    # The part of `precision` that each term has, if some joined the model late.
    seniority: Array | None = None

    @property
    def responses(self) -> Array:
        """A model that does not know them is taken to have come all the way."""
        unknown = np.full(self.encoding.size, float(self.precision > 0))
        return unknown if self.response is None else self.response

    @property
    def level(self) -> Array:
        """The logits of a record whose terms are all at their means."""
        return self.weights @ self.means + self.weights[:, -1] * self.encoding.intercept

    @property
    def gaps(self) -> dict[str, float]:
        """The share of records that lack each field, or 0 if nearly all hold it.

        A field is left out if noise hides that, or if it is raw, and so is 0 where it is absent.
        """
        encoding, gaps = self.encoding, {}
        for name, fields in encoding.named.items():
            share, std = self.notes.gaps.get(name, (0.0, math.inf))
            if PresenceField(name) in fields:  # then the model learns what its absence means
                held = self.means[encoding.terms_of(PresenceField(name))[0]]
                gaps[name] = round(float(np.clip(1 - held, LEAST_MISSING, 1)), 3)
            elif share > max(LEAST_MISSING, SURE_GAP * std):
                gaps[name] = round(min(share, 1.0), 3)
            elif std <= NOISIEST_GAP and not (fields[0].unscaled or fields[0].placeholders):
                gaps[name] = 0.0
        return gaps

    @property
    def usable_share(self) -> float:
        """Of the slots. The others were rejected, repeated or over a cap."""
        shares = self.notes.class_shares
        return 1.0 if shares is None else min(1.0, float(shares.sum()))

    @property
    def rarer_share(self) -> float:
        """Of the slots, those that hold another class than the commonest."""
        shares = self.notes.class_shares
        return 0.5 if shares is None else float(shares.sum() - shares.max())

    @property
    def base_logits(self) -> Array:
        """Those that give each class its share."""
        shares = self.notes.class_shares
        assert shares is not None
        odds = shares[1:] / shares[0] if len(shares) == 2 else shares / shares.mean()
        return np.asarray(np.log(odds))

    def without_sizes(self, names: Collection[str]) -> "Fit":
        """Without what was measured of these numbers' sizes, so that a survey finds them afresh."""
        sizes: list[dict[str, Any]] = [self.percentiles, self.notes.magnitudes, self.notes.evidence]
        percentiles, magnitudes, evidence = (
            {name: each for name, each in known.items() if name not in names} for known in sizes
        )
        notes = replace(self.notes, magnitudes=magnitudes, evidence=evidence)
        return replace(self, percentiles=percentiles, notes=notes)

    @classmethod
    def blank(cls, encoding: Encoding, rows: int) -> "Fit":
        terms = encoding.size
        return cls(encoding, np.zeros((rows, terms)), np.zeros(terms), np.zeros(terms))
