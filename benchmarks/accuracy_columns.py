"""Turns a stream's raw records into the flat columns that the peers need.

Nothing here is private: each field's kind is read from all the records, though not from labels.
"""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.streams import read_records

DATE_FORMATS = "ISO8601", "%m/%d/%Y %H:%M:%S"
# A field of strings with more distinct values than this share of the records is no category.
MOST_DISTINCT = 0.1
WORD = re.compile(r"\w+|[^\w\s]")


class Kind(Enum):
    NUMBER = auto()  # floats, with NaN for a missing one
    DATE_PART = auto()  # likewise, but a linear model should take them as categories
    CATEGORY = auto()  # strings
    WORDS = auto()  # frozensets of strings


class Column(NamedTuple):
    name: str
    kind: Kind
    values: Any  # a pandas Series


def read_columns(paths: Sequence[Path]) -> list[Column]:
    """Of these files, one after another. The label and constant columns are left out."""
    frame = pd.concat(map(_flat_frame, paths), ignore_index=True).drop(columns="label")
    columns = (column for name in frame for column in _columns_of(name, frame[name]))
    return [column for column in columns if column.values.nunique(dropna=False) > 1]


def _flat_frame(path: Path) -> pd.DataFrame:
    if path.suffix == ".jsonl":
        return pd.json_normalize(list(read_records(path)))
    return pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)


def _columns_of(name: str, values: Any) -> Iterator[Column]:
    """An identifier, which has many values and no spaces, gives none."""
    if pd.api.types.is_numeric_dtype(values):
        yield Column(name, Kind.NUMBER, values.astype(float))
        return
    if any(isinstance(value, list) for value in values):
        tags = [frozenset(map(str, value if isinstance(value, list) else ())) for value in values]
        yield Column(name, Kind.WORDS, pd.Series(tags))
        return
    texts = values.fillna("").astype(str)
    if (dates := _as_dates(texts)) is not None:
        # Not the time itself: a number that only grows misleads an online scaler.
        for part in "year", "month", "weekday", "hour":
            yield Column(f"{name}.{part}", Kind.DATE_PART, getattr(dates.dt, part).astype(float))
    elif texts.nunique() <= MOST_DISTINCT * len(texts):
        yield Column(name, Kind.CATEGORY, texts)
    elif texts.str.contains(" ").any():
        yield Column(name, Kind.WORDS, texts.map(lambda t: frozenset(WORD.findall(t.lower()))))


def _as_dates(texts: Any) -> Any | None:
    for date_format in DATE_FORMATS:
        try:
            return pd.to_datetime(texts, format=date_format, utc=True)
        except ValueError:
            pass
    return None
