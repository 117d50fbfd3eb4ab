"""The daemon's path from records to weights, without its state, clock or outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamdp.clock import SYSTEM_CLOCK, Clock
from streamdp.formats.base import Decoder, Rejection
from streamdp.pipeline import memory_pipeline
from streamdp.privacy.matrix import Array
from streamdp.schema.spec import ModelSpec
from streamdp.settings import Settings
from streamdp.sources.base import Chunk
from streamdp.sources.rejections import RejectionLog
from streamdp.training.learner import Learner


def plain_update(names: Sequence[str]) -> dict[str, Any]:
    """Settings for textbook SGD on the fields as they are, with the whole budget spent on it."""
    return {
        "features": dict.fromkeys(names, "raw"),
        "label": "y",
        "clip": 1.0,
        "quality_share": 0.0,
        "momentum": 0.0,
        "intercept": False,
    }


class _Unlogged(RejectionLog):
    """A rejection log that stays silent, since an experiment repeats events on purpose."""

    def note(self, chunk: Chunk, start: int, count: int, found: Mapping[int, Rejection]) -> None:
        pass


class Trainer:
    """Trains a binary model. `feed` and `finish` return the published weights after each step."""

    def __init__(self, settings: Settings, decoder: Decoder, clock: Clock = SYSTEM_CLOCK) -> None:
        self.learner = Learner(ModelSpec(settings))
        self._decoder, self._pipeline = decoder, memory_pipeline(self.learner, clock, _Unlogged())

    @property
    def weights(self) -> Array:
        return np.array(self.learner.weights[0])

    def feed(self, payloads: Sequence[Any], pass_number: int = 0) -> list[Array]:
        chunk = Chunk(str(pass_number), payloads, range(len(payloads)))
        return [self.weights for _ in self._pipeline.feed(chunk, self._decoder)]

    def finish(self) -> list[Array]:
        return [self.weights for _ in self._pipeline.flush(final=True)]
