"""The kind of a field, from the shares of its values that are numbers or have each shape."""

from typing import Literal, NamedTuple

import numpy as np

from streamdp.privacy.matrix import Array
from streamdp.schema.shapes import WITH_CLOCK, Shape
from streamdp.settings import DateOrder
from streamdp.values.dates import YEAR

Kind = Literal["number", "category", "mixed", "code", "datetime", "text", "tags"]

MANY_ITEMS = 0.3  # of the values, for text or tags: the others may hold a single word
MINORITY = 0.15  # so many numbers or dates are kept, if words stand for the absent ones
MIXED_ORDERS = 0.1  # the rarer order's part of the commoner, above which neither is chosen
EPOCH_SECONDS = 20.0 * YEAR, 70.0 * YEAR  # 1990 to 2040
COMPACT_DATES = 19.2e6, 20.5e6  # such as 20240131


class Profile(NamedTuple):
    """A share that noise may explain is 0 here."""

    numbers: float
    shapes: Array

    @property
    def present(self) -> float:
        return self.numbers + float(self.shapes.sum())

    @property
    def dates(self) -> Array:
        """Without and with a time of day × DATE, DAY_FIRST, MONTH_FIRST and EITHER_FIRST."""
        return self.shapes[Shape.DATE :].reshape(-1, WITH_CLOCK)

    @property
    def all_numbers(self) -> float:
        """With those that have a shape."""
        return self.numbers + self.share(Shape.PADDED, Shape.GROUPED, Shape.DECIMAL_COMMA)

    @property
    def items(self) -> float:
        return self.share(Shape.TEXT, Shape.TAGS)

    def share(self, *shapes: Shape) -> float:
        return float(self.shapes[list(shapes)].sum())

    @property
    def kind(self) -> Kind:
        half, words = self.present / 2, self.share(Shape.WORD, Shape.PHRASE)
        if self.dates.sum() > max(half - words / 2, MINORITY * self.present):
            return "datetime"
        if self.items > MANY_ITEMS * self.present:
            return "text" if self.shapes[Shape.TEXT] > self.shapes[Shape.TAGS] else "tags"
        if self.share(Shape.PADDED) > half:
            return "code"
        # A category can hold anything, so it is also the choice in doubt.
        if self.all_numbers > half:
            return "number"
        return "mixed" if self.numbers > MINORITY * self.present else "category"

    @property
    def telling(self) -> dict[Kind, float]:
        """For each kind that only some shapes show, the share of those shapes."""
        dates, padded = float(self.dates.sum()), self.share(Shape.PADDED)
        return {"datetime": dates, "text": self.items, "tags": self.items, "code": padded}

    @property
    def has_phrases(self) -> bool:
        return self.items + self.share(Shape.PHRASE) > MANY_ITEMS * self.present

    @property
    def order(self) -> DateOrder | None:
        _, day_first, month_first, _ = self.dates.sum(axis=0)
        if min(day_first, month_first) >= MIXED_ORDERS * max(day_first, month_first):
            return None
        return "dmy" if day_first > month_first else "mdy"

    @property
    def is_order_open(self) -> bool:
        return self.order is None and bool(self.dates[:, -1].any())


def time_scale(quantiles: Array) -> tuple[float, float] | None:
    """If such numbers are times: the factor and the offset that about make them seconds."""
    if not len(held := quantiles[(quantiles > 0) | (quantiles < -1)]):
        return None
    low, high = np.quantile(held, [0.05, 0.95])
    for unit in 1, 1e3, 1e6, 1e9:
        if EPOCH_SECONDS[0] * unit < low and high < EPOCH_SECONDS[1] * unit:
            return 1 / unit, 0.0
    for unit in 1, 1e4, 1e6:
        if COMPACT_DATES[0] * unit < low and high < COMPACT_DATES[1] * unit:
            return YEAR / 1e4 / unit, -1969.5 * YEAR
    return None
