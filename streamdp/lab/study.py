"""Trains the real learner under every combination of some settings, and scores it on the way."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from streamdp.config import make_settings
from streamdp.formats.base import Rows
from streamdp.lab.datasets import Dataset
from streamdp.lab.training import Trainer, plain_update
from streamdp.privacy.matrix import Array
from streamdp.schema.layout import Layout
from streamdp.schema.spec import ModelSpec
from streamdp.settings import Settings

CHECKPOINTS = 20  # in each pass
# Stands for ε = inf: the noise is then about as small as the rounding of one gradient.
NOISELESS_EPSILON = 1e15


class Variant(NamedTuple):
    """One combination of the settings that are swept."""

    schedule: str
    step_size: float | None  # None is the usual one for the schedule
    averaging: str
    passes: int
    batch_size: int
    epsilon: float


class Curve(NamedTuple):
    """The learning curves of one variant."""

    variant: Variant
    records: list[int]  # seen at each checkpoint
    objective: Array  # runs × checkpoints
    accuracy: Array


def combinations(**choices: Sequence[Any]) -> list[Variant]:
    lists = (dict.fromkeys(choices[name]) for name in Variant._fields)
    return [Variant(*values) for values in product(*lists)]


class _RowNumbers:
    """A Decoder whose payloads are row numbers, so that no run parses the data again."""

    header = None

    def __init__(self, data: Dataset) -> None:
        self._data = data

    def decode(self, payloads: Sequence[Any], layout: Layout) -> Rows:
        return Rows(self._data.rows.take(payloads, axis=0), self._data.labels.take(payloads), {})


class Study(NamedTuple):
    data: Dataset
    delta: float
    l2: float
    runs: int
    seed: int

    def step_size(self, variant: Variant) -> float:
        # 1/(λt) is the step that theory prescribes for a λ-strongly convex objective.
        usual = 1 / self.l2 if variant.schedule == "1/t" else 1.0
        return usual if variant.step_size is None else variant.step_size

    def check(self, variants: Sequence[Variant]) -> None:
        """Validate every variant's settings first, so that none fails after an hour of training."""
        for variant in variants:
            ModelSpec(self._settings(variant, self.seed))

    def cost(self, variant: Variant) -> float:
        """Estimate one run's work in steps. A few hundred records take as long as one step."""
        return variant.passes * len(self.data.rows) * (1 / variant.batch_size + 1 / 300)

    def curve(self, variant: Variant, advance: Callable[[float], None]) -> Curve:
        """Train and score all runs of a variant. `advance` is told the cost of the work done."""
        scores = []
        for run in range(self.runs):
            for weights in self._train(variant, run):
                scores.append(self.score(weights))
                advance(self.cost(variant) / variant.passes / self._checkpoints)
        objective, accuracy = np.transpose(scores).reshape(2, self.runs, -1)
        sizes = [len(part) for part in np.array_split(self.data.labels, self._checkpoints)]
        return Curve(variant, np.cumsum(sizes * variant.passes).tolist(), objective, accuracy)

    def score(self, weights: Array) -> tuple[float, float]:
        """The regularised logistic loss, and the accuracy, on all the rows."""
        margins = (2 * self.data.labels - 1) * (self.data.rows @ weights)
        objective = np.logaddexp(0, -margins).mean() + self.l2 / 2 * (weights @ weights)
        return float(objective), float((margins > 0).mean() + (margins == 0).mean() / 2)

    @property
    def _checkpoints(self) -> int:
        return min(CHECKPOINTS, len(self.data.rows))

    def _train(self, variant: Variant, run: int) -> Iterator[Array]:
        """Yield the weights at each checkpoint. Run n has the same shuffle in every variant."""
        random = np.random.default_rng([self.seed, run, 1])
        order = random.permutation(len(self.data.rows))
        parts = np.array_split(order, self._checkpoints)
        settings = self._settings(variant, int(random.integers(2**62)))
        trainer = Trainer(settings, _RowNumbers(self.data))
        for pass_number, part in product(range(variant.passes), parts):
            trainer.feed(part.tolist(), pass_number)
            if part is parts[-1]:
                trainer.finish()
            yield trainer.weights

    def _settings(self, variant: Variant, seed: int) -> Settings:
        swept = variant._replace(
            step_size=self.step_size(variant),
            epsilon=NOISELESS_EPSILON if variant.epsilon == math.inf else variant.epsilon,
        )
        names = [f"x{i}" for i in range(self.data.rows.shape[1])]
        fixed = {"delta": self.delta, "l2": self.l2, "radius": 1 / self.l2, "seed": seed}
        return make_settings(**plain_update(names), **swept._asdict(), **fixed)
