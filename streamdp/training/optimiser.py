"""Minibatch SGD on noisy mean gradients: post-processing, which cannot affect privacy."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from streamdp.privacy.matrix import Array
from streamdp.schema.messages import WorkerStep
from streamdp.settings import LearningSettings

# The recent average gives step t the weight 4/(t + 3). So that it follows drift, the weight has
# a floor, which keeps its memory to 50 batches or 10,000 records, whichever is more.
RECENT_STEPS = 4
REMEMBERED_BATCHES, REMEMBERED_RECORDS = 50, 10_000
LOOSENING = 0.15
LARGEST_WEIGHT = 1e30


class Hyperparameters(NamedTuple):
    batch_size: int
    step_size: float
    momentum: float
    growth: int  # the batch size, as a multiple of the first one

    def worker_step(self) -> WorkerStep:
        return WorkerStep(self.step_size * self.growth / self.batch_size, self.momentum)

    def for_round(self, records: int) -> "Hyperparameters":
        """A worker's round holds its momentum already, and stands for many batches."""
        growth = min(records * self.growth // self.batch_size, REMEMBERED_BATCHES // 2)
        return Hyperparameters(records, self.step_size, 0.0, max(1, growth))


class Iterates(Struct, frozen=True):
    current: Array
    velocity: Array
    average: Array
    steps: int = 0

    @classmethod
    def zeros(cls, rows: int, terms: int) -> "Iterates":
        return cls(*np.zeros((3, rows, terms)))


def descend(
    before: Iterates,
    gradient: Array,
    hyper: Hyperparameters,
    settings: LearningSettings,
    newest: float | None = None,
) -> Iterates:
    """`newest` is the new iterate's weight in the average, if the learner sets its own pace."""
    t = before.steps + 1
    rate = hyper.step_size / {"constant": 1, "1/sqrt(t)": math.sqrt(t), "1/t": t}[settings.schedule]
    velocity = hyper.momentum * before.velocity + gradient + settings.l2 * before.current
    # A step size that diverges must still leave weights that JSON can hold.
    current = (before.current - rate * velocity).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
    if settings.radius is not None and (norm := np.linalg.norm(current)) > settings.radius:
        current *= settings.radius / norm
    floor = min(hyper.growth / REMEMBERED_BATCHES, hyper.batch_size / REMEMBERED_RECORDS)
    recent = max(RECENT_STEPS / (t + RECENT_STEPS - 1), floor)
    if newest is None:
        newest = {"none": 1.0, "polyak": 1 / t, "recent": recent}[settings.averaging]
    return Iterates(current, velocity, (1 - newest) * before.average + newest * current, t)


def loosen(before: Iterates) -> Iterates:
    """After a change of concept: keep the predictions, but make them easy to overturn."""
    current, velocity = before.current * LOOSENING, before.velocity * LOOSENING
    return Iterates(current, velocity, before.average * LOOSENING, min(before.steps, RECENT_STEPS))
