"""The columns of the quality tally, and the metrics that are published from it."""

import math

from msgspec import Struct

# The tally's first columns, with their weights. One column for each number field follows.
COLUMNS = {"right": 2, "wrong": 2, "log_loss": 1, "clipped": 1, "unknown_fields": 1, "rejected": 1}
OUTCOMES = ("right", "wrong", "rejected")  # a record has at most one
FIELDS_WEIGHT = 1.4  # of all the fields' columns together
LARGEST_LOSS = 4.0


class Estimate(Struct, frozen=True):
    value: float
    std: float


class Quality(Struct, frozen=True):
    records: int
    estimates: dict[str, Estimate]
    field_deviation: dict[str, Estimate]


def column_weights(fields: int) -> list[float]:
    return [*COLUMNS.values(), *(FIELDS_WEIGHT / math.sqrt(fields) for _ in range(fields))]
