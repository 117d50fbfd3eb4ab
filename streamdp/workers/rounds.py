"""Joins a worker's batches into rounds, with one message for each. It sees only noisy sums.

Within a round the worker takes its own steps, so no gradient is stale. The learner then moves the
model by the average of its workers' moves, and its cost does not depend on the size of a batch.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from streamdp.intake.base import Batch
from streamdp.learning.document import Document
from streamdp.learning.encoder import Array
from streamdp.learning.messages import Brief, QualityWindow, Spans, Stride, Update
from streamdp.learning.recipe import Recipe
from streamdp.privacy.mechanisms import Noisy
from streamdp.workers.turns import SILENCE_SECONDS, takes_turns

# One round of every worker adds about this part to the records that the model has seen.
GROWTH = 0.5
LONGEST_ROUND = 65_536
# A round that is not full ends at this age. In turns, the others must hear of it before they start.
ROUND_SECONDS = 1.0
TURN_ROUND_SECONDS = 0.3 * SILENCE_SECONDS


class Rounds:
    """`share` is a first guess at this worker's part of all the records."""

    def __init__(self, recipe: Recipe, model: Callable[[], Document], share: float) -> None:
        self._recipe, self._model, self._share = recipe, model, share
        self._last_end: tuple[int, int] | None = None  # the round's records, and the model's
        self._stage = -1
        self._velocity: Array | float = 0.0
        self._round: _Round | None = None

    @property
    def due(self) -> bool:
        """The open round is old, or the learner has left its stage and will ignore its sum."""
        if self._round is None:
            return False
        base, age = self._round.base, time.monotonic() - self._round.opened_at
        outdated = base.training.stage.number != self._model().training.stage.number
        return outdated or age > (TURN_ROUND_SECONDS if takes_turns(base) else ROUND_SECONDS)

    def brief(self) -> Brief:
        return self._round.brief if self._round else self._model().brief()

    def add(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for update, spans in batches:
            base = self._round.base if self._round else self._model()
            if (stride := base.training.stride) is None:
                yield update, spans
                continue
            if update.stage != self._stage:
                self._stage, self._velocity = update.stage, 0.0
            self._round = self._round or _Round(base)
            self._round.count(update, spans)
            if update.gradient and update.stage == base.training.stage.number:
                self._round.step(self._push(update, update.gradient, stride), stride)
            share = 1.0 if takes_turns(base) else self._share
            length = min(LONGEST_ROUND, GROWTH * share * base.records)
            if update.survey or self._round.records >= length:
                yield from self.end()

    def end(self) -> Iterator[Batch]:
        if self._round is None:
            return
        ended, self._round = self._round, None
        yield ended.update(self._measure_share(ended)), ended.spans

    def _measure_share(self, ended: "_Round") -> float:
        """The round's part of all the work that was done meanwhile."""
        records, learned = ended.records, self._model().records
        if takes_turns(ended.base):
            return records / (records + learned - ended.base.records)
        if self._last_end is not None:
            last_records, learned_then = self._last_end
            # The others' open rounds cannot be seen. They have grown much as this worker's has.
            others = max(0, learned - learned_then - last_records)
            grown = min(max(records / last_records, 1), 1 + GROWTH)
            self._share = records / (records + others * grown)
        self._last_end = records, learned
        return self._share

    def _push(self, update: Update, gradient: Noisy, stride: Stride) -> Noisy:
        weight = 1 / self._recipe.noisiness(update.topic)
        self._velocity = velocity = (
            stride.momentum * self._velocity + (1 - stride.momentum) * weight * gradient.values
        )
        return Noisy(velocity, weight * gradient.std)


class _Round:
    def __init__(self, base: Document) -> None:
        self.base, self.brief = base, base.brief()
        self.opened_at = time.monotonic()
        self.records = 0
        self.spans: Spans = {}
        self._sum: Noisy | None = None
        self._running_sums: Array | float = 0.0
        self._steps = 0
        self._quality: QualityWindow | None = None
        self._surveyed: Update | None = None

    def count(self, update: Update, spans: Spans) -> None:
        self.records += update.records
        for stream, (start, end) in spans.items():
            self.spans[stream] = self.spans.get(stream, (start, end))[0], end
        if update.quality:
            self._quality = _joined(self._quality, update.quality)
        if update.survey and update.stage == self.base.training.stage.number:
            self._surveyed = update

    def step(self, push: Noisy, stride: Stride) -> None:
        self._sum = _added(self._sum, push) if self._sum else push
        self._running_sums += self._sum.values
        self._steps += 1
        training, move = self.base.training, self._sum.values * stride.rate
        if training.shaping is not None:
            move = training.shaping.unshape(move)
        self.brief = self.brief._replace(
            training=replace(training, weights=training.weights - move)
        )

    def update(self, share: float) -> Update:
        total, surveyed = self._sum, self._surveyed
        return Update(
            self.records,
            self.base.training.stage.number,
            self.base.step,
            surveyed.topic if surveyed else None,
            gradient=total and Noisy(total.values * share, total.std * share),
            survey=surveyed.survey if surveyed else None,
            quality=self._quality,
            midway=np.multiply(self._running_sums, share / self._steps)
            if self._steps > 1
            else None,
        )


def _added(one: Noisy, other: Noisy) -> Noisy:
    return Noisy(one.values + other.values, math.hypot(one.std, other.std))


def _joined(earlier: QualityWindow | None, window: QualityWindow) -> QualityWindow:
    if earlier is None or earlier.fields != window.fields:
        return window
    sums = _added(earlier.sums, window.sums)
    return QualityWindow(earlier.records + window.records, sums, window.fields)
