"""Minibatch SGD on noisy mean gradients: post-processing, which cannot affect privacy."""

import math

import numpy as np
from msgspec import Struct

from streamdp.learning.encoder import Array
from streamdp.settings import LearningSettings

# The recent average gives step t the weight 4/(t + 3), with a floor so that it follows drift.
RECENT_STEPS = 4
RECENT_FLOOR = 1 / 50
LARGEST_WEIGHT = 1e100


class Iterates(Struct, frozen=True):
    current: Array
    velocity: Array
    average: Array
    steps: int = 0

    @classmethod
    def zeros(cls, rows: int, terms: int) -> "Iterates":
        return cls(*np.zeros((3, rows, terms)))


def descend(
    before: Iterates, gradient: Array, step_size: float, settings: LearningSettings
) -> Iterates:
    t = before.steps + 1
    rate = step_size / {"constant": 1, "1/sqrt(t)": math.sqrt(t), "1/t": t}[settings.schedule]
    velocity = (
        (settings.momentum or 0.0) * before.velocity + gradient + settings.l2 * before.current
    )
    # A step size that diverges must still leave weights that JSON can hold.
    current = (before.current - rate * velocity).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
    if settings.radius is not None and (norm := np.linalg.norm(current)) > settings.radius:
        current *= settings.radius / norm
    recent = max(RECENT_STEPS / (t + RECENT_STEPS - 1), RECENT_FLOOR)
    newest = {"none": 1.0, "polyak": 1 / t, "recent": recent}[settings.averaging]
    return Iterates(current, velocity, (1 - newest) * before.average + newest * current, t)
