"""The kind of a field, from how many of its values have each shape and how often they repeat."""

import math
from typing import Literal, NamedTuple

import numpy as np

from streamdp.privacy.matrix import Array
from streamdp.schema import shapes
from streamdp.schema.shapes import WITH_CLOCK, Shape
from streamdp.settings import DateOrder

Kind = Literal["number", "category", "mixed", "code", "datetime", "text", "tags", "json"]

MANY_ITEMS = 0.3  # of the values, for text or tags: the others may hold a single word
MINORITY = 0.15  # so many numbers or dates are kept, if words stand for the absent ones
MIXED_ORDERS = 0.1  # the rarer order's part of the commoner, above which neither is chosen
NEARLY_ALL = 0.9
SURE_NUMBERS = 5.0  # standard deviations, since noise has many bins of numbers to choose from
# The chance that two records hold the same value: below these, phrases are text and words an id.
TEXT_REPEATS, ID_REPEATS = 1 / 100, 1 / 1000
MARKERS, AMOUNTS = (Shape.NA, Shape.NONE), (Shape.AMOUNT, Shape.PREFIXED)
TRUTHS = Shape.YES, Shape.NO, Shape.T, Shape.F
PLAIN_NUMBERS = shapes.NUMBER_BIN, shapes.ZERO_BIN, shapes.ONE_BIN, Shape.POINT


class Profile(NamedTuple):
    """One field's histogram of schema/shapes.py. A count that noise may explain is 0 here."""

    counts: Array
    std: float = 0.0  # of the noise

    def total(self, *bins: int) -> float:
        return float(self.counts[list(bins)].sum())

    @property
    def absent(self) -> float:
        return self.total(shapes.MISSING_BIN, *MARKERS)

    @property
    def present(self) -> float:
        return float(self.counts.sum()) - self.absent

    @property
    def numbers(self) -> float:
        return self.total(*PLAIN_NUMBERS, shapes.TIME_BIN, *AMOUNTS, Shape.POINT_GROUPED)

    @property
    def all_numbers(self) -> float:
        """With those that may be read in another way."""
        return self.numbers + self.total(Shape.PADDED, Shape.GROUPED, Shape.DECIMAL_COMMA)

    @property
    def items(self) -> float:
        """The values that hold several words or tags."""
        return self.total(Shape.TEXT, Shape.UNSPACED, Shape.TAGS)

    @property
    def dates(self) -> Array:
        """Without and with a time of day × DATE, DAY_FIRST, MONTH_FIRST and EITHER_FIRST."""
        return self.counts[Shape.DATE : len(Shape)].reshape(-1, WITH_CLOCK)

    @property
    def has_phrases(self) -> bool:
        """Then only its repeats tell whether it is text or a category."""
        phrases = self.items + self.total(Shape.PHRASE)
        return self.kind in ("text", "category") and phrases > MANY_ITEMS * self.present

    @property
    def kind(self) -> Kind:
        half, words = self.present / 2, self.total(Shape.WORD, Shape.PHRASE, *TRUTHS)
        if self.total(Shape.JSON) > MANY_ITEMS * self.present:
            return "json"
        if self.dates.sum() > max(half - words / 2, MINORITY * self.present):
            return "datetime"
        if self.items > MANY_ITEMS * self.present:
            return "text" if self.items > 2 * self.total(Shape.TAGS) else "tags"
        if self.total(Shape.PADDED) > half:
            return "code"
        if self.all_numbers > half:
            times, others = self.total(shapes.TIME_BIN), self.total(shapes.ZERO_BIN)
            return "datetime" if times > NEARLY_ALL * (self.all_numbers - others) > 0 else "number"
        # A category can hold anything, so it is also the choice in doubt.
        is_mixed = self.numbers > max(MINORITY * self.present, SURE_NUMBERS * self.std)
        return "mixed" if is_mixed else "category"

    @property
    def evidence(self) -> float:
        """The values that speak for its kind. One bin of noise must not make a category a time."""
        times = float(self.dates.sum()) + self.total(shapes.TIME_BIN)
        telling = {"datetime": times, "text": self.items, "tags": self.items}
        telling["json"] = self.total(Shape.JSON)
        return telling.get(self.kind, self.present)

    @property
    def absent_share(self) -> float:
        return self.absent / float(self.counts.sum())

    @property
    def order(self) -> DateOrder | None:
        _, day_first, month_first, _ = self.dates.sum(axis=0)
        if min(day_first, month_first) >= MIXED_ORDERS * max(day_first, month_first):
            return None
        return "dmy" if day_first > month_first else "mdy"

    @property
    def is_order_open(self) -> bool:
        """Among epoch times, a few dates are more likely noise."""
        has_dates = self.dates.sum() > MINORITY * self.total(shapes.TIME_BIN)
        return self.order is None and bool(has_dates and self.dates[:, -1].any())


def repeats_of(bins: Array, std: float) -> tuple[float, float]:
    """The chance that two records hold the same value, from their remainders; and 3σ of it."""
    count, total = len(bins), max(float(bins.sum()), 1.0)
    by_chance = (std**2 + total / count) / total**2
    repeats = count * float(np.var(bins / total)) - (count - 1) * by_chance
    return repeats, 3 * math.sqrt(2 * count) * by_chance
