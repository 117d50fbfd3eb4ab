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


class OperatingPoint(Struct, frozen=True):
    """A point on the ROC curve: the rates when probabilities from `threshold` up are positive."""

    threshold: float
    recall: Estimate
    false_positive_ratio: Estimate  # of the negative records
    precision: Estimate | None  # None if too few records reach the threshold to tell


class CalibrationBin(Struct, frozen=True):
    """The records whose probability was at least `low`, and below `high`."""

    low: float
    high: float
    share: float  # of the usable records
    predicted: float  # about their mean probability
    observed: Estimate  # the share of them that were positive


class Quality(Struct, frozen=True, omit_defaults=True):
    records: int
    estimates: dict[str, Estimate]
    field_deviation: dict[str, Estimate]
    # The rest comes from the histogram of scores by label, over so many recent slots.
    scored_records: int = 0
    # With more than two classes: accuracy, less that of always guessing the commonest.
    gain: Estimate | None = None
    # These need two classes.
    auc: Estimate | None = None
    positive_ratio: Estimate | None = None
    predicted_ratio: Estimate | None = None  # the mean probability of the positive class
    thresholds: tuple[OperatingPoint, ...] = ()  # rising
    calibration: tuple[CalibrationBin, ...] = ()  # rising


def column_weights(fields: int) -> list[float]:
    return [*COLUMNS.values(), *(FIELDS_WEIGHT / math.sqrt(fields) for _ in range(fields))]
