"""The peers of benchmarks.accuracy. Each has its default settings, and uses one thread."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from river import compose, linear_model, preprocessing

from benchmarks.accuracy_columns import Column, Kind
from benchmarks.streams import Record

Array = NDArray[Any]
# In time order, an offline peer is fitted to all earlier records after each block of this many.
BLOCK = 500


class Task(NamedTuple):
    """Each peer gives the probability of each class, for each record after the training set."""

    columns: list[Column]
    truth: Array  # each record's class, counted from 0
    training: int  # 0 means time order: each record is scored first and learned afterwards

    @property
    def class_count(self) -> int:
        return int(self.truth.max()) + 1


def by_river(task: Task) -> Array:
    numbers = compose.SelectType(float) | preprocessing.StandardScaler()
    categories = compose.SelectType(str, list) | preprocessing.OneHotEncoder(drop_zeros=True)
    binary = task.class_count == 2
    linear = linear_model.LogisticRegression() if binary else linear_model.SoftmaxRegression()
    model, chances = (numbers + categories) | linear, []
    labelled = zip(_river_records(task.columns), task.truth.tolist(), strict=True)
    for position, (record, label) in enumerate(labelled):
        if position >= task.training:
            said = model.predict_proba_one(record)
            chances.append([said.get(each, 0.0) for each in range(task.class_count)])
        if position < task.training or not task.training:
            model.learn_one(record, label)
    return np.array(chances)


def by_lightgbm(task: Task) -> Array:
    from lightgbm import LGBMClassifier

    def fit(matrix: Array, truth: Array) -> Any:
        return LGBMClassifier(n_jobs=1, verbose=-1).fit(matrix, truth, categorical_feature=nominal)

    # A rarer word could not fill a leaf.
    matrix, nominal = _matrix(task, least_uses=LGBMClassifier().min_child_samples)
    return _offline(task, matrix, fit)


def by_dp_ebm(task: Task, epsilon: float, delta: float) -> Array:
    """For two classes only. In time order, each fit is given the whole budget again."""
    from interpret.privacy import DPExplainableBoostingClassifier

    def fit(matrix: Array, truth: Array) -> Any:
        return DPExplainableBoostingClassifier(
            feature_types=["nominal" if at in nominal else "continuous" for at in range(width)],
            privacy_bounds=np.column_stack([matrix.min(axis=0), matrix.max(axis=0)]),
            epsilon=epsilon,
            delta=delta,
            n_jobs=1,
        ).fit(matrix, truth)

    bins = DPExplainableBoostingClassifier().max_bins
    # A rarer word could not fill a bin, and yet its column would take a share of the budget.
    matrix, nominal = _matrix(task, least_uses=(task.training or len(task.truth)) / bins)
    width = matrix.shape[1]
    # It refuses missing numbers, so they are put a bin below the others.
    low, high = np.nanmin(matrix, axis=0), np.nanmax(matrix, axis=0)
    return _offline(task, np.where(np.isnan(matrix), low - (high - low) / bins, matrix), fit)


def _river_records(columns: list[Column]) -> Iterator[Record]:
    as_input = {Kind.NUMBER: float, Kind.DATE_PART: str, Kind.CATEGORY: str, Kind.WORDS: list}
    readers = [(column.name, as_input[column.kind]) for column in columns]
    for row in zip(*(column.values for column in columns), strict=True):
        cells = zip(readers, row, strict=True)
        yield {name: read(value) for (name, read), value in cells if value == value}  # not NaN


def _matrix(task: Task, least_uses: float) -> tuple[Array, list[int]]:
    """With a 0/1 column for each word that is common enough, and the categories' places."""
    vectors, nominal = [], []
    for _, kind, values in task.columns:
        if kind is Kind.WORDS:
            bags = values.tolist()
            uses = Counter(chain.from_iterable(bags[: task.training or None]))
            vocabulary = sorted(word for word, count in uses.items() if count >= least_uses)
            vectors += [np.array([word in bag for bag in bags]) for word in vocabulary]
        elif kind is Kind.CATEGORY:
            nominal.append(len(vectors))
            vectors.append(values.factorize()[0])
        else:
            vectors.append(values.to_numpy())
    return np.column_stack(vectors).astype(float), nominal


def _offline(task: Task, matrix: Array, fit: Callable[[Array, Array], Any]) -> Array:
    def scored(start: int, end: int | None) -> Array:
        return fit(matrix[:start], task.truth[:start]).predict_proba(matrix[start:end])

    if task.training:
        return scored(task.training, None)
    unlearned = np.full((min(BLOCK, len(matrix)), task.class_count), 1 / task.class_count)
    return np.vstack(
        [unlearned, *(scored(at, at + BLOCK) for at in range(BLOCK, len(matrix), BLOCK))]
    )
