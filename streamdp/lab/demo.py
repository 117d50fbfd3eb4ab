"""`streamdp demo`: compares a private model with two baselines, on data that River ships."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from river import datasets, linear_model, preprocessing

from streamdp.evaluation.exact import exact_figures
from streamdp.evaluation.outcomes import Outcomes
from streamdp.river.classifier import DPClassifier

Example = tuple[dict[str, Any], Any]

DATASETS: dict[str, Any] = {"shuttle": datasets.Shuttle, "phishing": datasets.Phishing}
HELD_OUT = 5  # one record in this many


class Split(NamedTuple):
    train: list[Example]
    test: list[Example]


class Result(NamedTuple):
    name: str
    accuracy: float
    auc: float


def load(name: str) -> Split:
    examples = [(x, bool(y)) for x, y in DATASETS[name]()]
    random.Random(0).shuffle(examples)
    cut = len(examples) // HELD_OUT
    return Split(examples[cut:], examples[:cut])


def compare(data: Split, private: DPClassifier, advance: Callable[[float], None]) -> list[Result]:
    plain = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    for x, y in data.train:
        private.learn_one(x, y)
        plain.learn_one(x, y)
        advance(1)
    private.flush()

    labels = [y for _, y in data.test]
    majority = Counter(y for _, y in data.train).most_common(1)[0][0]
    chances = {
        "streamdp, private": [private.predict_proba_one(x)[True] for x, _ in data.test],
        "River, not private": [plain.predict_proba_one(x)[True] for x, _ in data.test],
        "majority class": [float(majority)] * len(labels),
    }
    return [score(name, given, labels) for name, given in chances.items()]


def score(name: str, chances: Sequence[float], labels: Sequence[bool]) -> Result:
    """As `streamdp evaluate` does. River's ROCAUC tries only ten thresholds."""
    outcomes, given = Outcomes(2), np.array(chances)
    outcomes.add(np.column_stack([1 - given, given]), np.array(labels, np.int64))
    figures = exact_figures(outcomes)
    assert figures.auc
    return Result(name, figures.accuracy.value, figures.auc.value)
