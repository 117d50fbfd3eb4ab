"""The daemon's path from records to weights, without its state, clock or outputs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdp.intake.base import Batch
from streamdp.intake.records import PassesIntake, RecordIntake
from streamdp.intake.rejections import RejectionLog
from streamdp.learning.learner import Learner
from streamdp.learning.recipe import Recipe
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.people import Cap, CountsInMemory
from streamdp.records.layout import Decoder
from streamdp.settings import Settings
from streamdp.sources.base import Chunk

Array = NDArray[np.float64]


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


class Trainer:
    """For two classes. `feed` and `finish` give the published weights after each step."""

    def __init__(self, settings: Settings, decoder: Decoder) -> None:
        recipe = Recipe(settings)
        self.learner = Learner(recipe)
        self._decoder = decoder
        entropy = Entropy(settings.privacy.seed)
        limit = recipe.plan.max_per_person
        # The key need not be secret: these people are made up, and their counts are not stored.
        cap = None if limit is None else Cap(limit, CountsInMemory(b"lab"))
        self._intake = PassesIntake(
            lambda: RecordIntake(recipe, self.learner.brief, entropy, RejectionLog(), cap)
        )

    @property
    def weights(self) -> Array:
        return np.array(self.learner.weights[0])

    def feed(self, payloads: Sequence[Any], pass_number: int = 0) -> list[Array]:
        chunk = Chunk(str(pass_number), payloads, range(len(payloads)))
        return self._apply(self._intake.feed(chunk, self._decoder))

    def finish(self) -> list[Array]:
        return self._apply(self._intake.flush(final=True))

    def _apply(self, batches: Iterator[Batch]) -> list[Array]:
        published = []
        for update, _ in batches:
            self.learner.apply(update)
            published.append(self.weights)
        return published
