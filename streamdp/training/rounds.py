"""Joins a worker's batches into rounds, with one message for each. It sees only noisy sums.

Within a round the worker takes its own steps, so no gradient is stale. The learner then moves the
model by the average of its workers' moves, and its cost does not depend on the size of a batch.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from streamdp.clock import Clock
from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.document import Document
from streamdp.schema.messages import (
    Batch,
    QualityWindow,
    Snapshot,
    Spans,
    Update,
    Window,
    WorkerStep,
)
from streamdp.schema.spec import ModelSpec
from streamdp.training.lead import SILENCE_SECONDS, needs_leader
from streamdp.training.preconditioning import plain_weights

# One round of every worker adds about this part to the records that the model has seen.
GROWTH = 0.5
LONGEST_ROUND = 65_536
# A round that is not full ends at this age. A leader's ends before the others give up on it.
ROUND_SECONDS = 1.0
LEADERS_ROUND_SECONDS = 0.3 * SILENCE_SECONDS


class Rounds:
    """`share` is a first guess at this worker's part of all the records."""

    def __init__(
        self, spec: ModelSpec, model: Callable[[], Document], share: float, clock: Clock
    ) -> None:
        self._spec, self._model, self._share = spec, model, share
        self._clock = clock
        self._last_end: tuple[int, int] | None = None  # the round's records, and the model's
        self._stage = -1
        self._velocity: Array | float = 0.0
        self._round: _Round | None = None

    @property
    def due(self) -> bool:
        """The open round is old, or the learner has left its stage and may ignore its sum."""
        if self._round is None:
            return False
        base, age = self._round.base, self._clock.monotonic() - self._round.opened_at
        outdated = base.training.stage.number != self._model().training.stage.number
        return outdated or age > (LEADERS_ROUND_SECONDS if needs_leader(base) else ROUND_SECONDS)

    def snapshot(self) -> Snapshot:
        return self._round.snapshot if self._round else self._model().snapshot()

    def add(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for update, spans in batches:
            base = self._round.base if self._round else self._model()
            if (worker_step := base.training.worker_step) is None:
                yield update, spans
                continue
            if update.stage != self._stage:
                self._stage, self._velocity = update.stage, 0.0
            self._round = self._round or _Round(base, self._clock.monotonic())
            self._round.count(update, spans)
            if update.gradient and update.suits(base.training.stage, base.weights):
                usual = self._spec.topic_batch_size(base.training.batch_size, update.topic)
                push = self._push(update, update.gradient, worker_step, usual)
                self._round.step(push, worker_step)
            share = 1.0 if needs_leader(base) else self._share
            length = min(LONGEST_ROUND, GROWTH * share * base.records)
            if update.survey or update.watch or self._round.records >= length:
                yield from self.end()

    def end(self) -> Iterator[Batch]:
        if self._round is None:
            return
        ended, self._round = self._round, None
        yield ended.update(self._measure_share(ended)), ended.spans

    def _measure_share(self, ended: "_Round") -> float:
        """The round's part of all the work that was done meanwhile."""
        records, learned = ended.records, self._model().records
        if needs_leader(ended.base):
            return records / (records + learned - ended.base.records)
        if self._last_end is not None:
            last_records, learned_then = self._last_end
            # The others' open rounds cannot be seen. They have grown much as this worker's has.
            others = max(0, learned - learned_then - last_records)
            grown = min(max(records / last_records, 1), 1 + GROWTH)
            self._share = records / (records + others * grown)
        self._last_end = records, learned
        return self._share

    def _push(self, update: Update, gradient: Noisy, worker_step: WorkerStep, usual: int) -> Noisy:
        """A batch that was opened when batches were larger takes no longer a step than the rest."""
        weight = usual / max(usual, update.records) / self._spec.noisiness(update.topic)
        self._velocity = velocity = (
            worker_step.momentum * self._velocity
            + (1 - worker_step.momentum) * weight * gradient.values
        )
        return Noisy(velocity, weight * gradient.std)


class _Round:
    def __init__(self, base: Document, opened_at: float) -> None:
        self.base, self.snapshot = base, base.snapshot()
        self.opened_at = opened_at
        self.records = 0
        self.spans: Spans = {}
        self._sum: Noisy | None = None
        self._running_sums: Array | float = 0.0
        self._steps = 0
        self._quality: QualityWindow | None = None
        self._feedback: Window | None = None
        self._scores: Window | None = None
        self._surveyed: Update | None = None

    def count(self, update: Update, spans: Spans) -> None:
        self.records += update.records
        for stream, (start, end) in spans.items():
            self.spans[stream] = self.spans.get(stream, (start, end))[0], end
        if update.quality:
            self._quality = _joined(self._quality, update.quality)
        if update.feedback:
            self._feedback = update.feedback.after(self._feedback)
        if update.scores:
            self._scores = update.scores.after(self._scores)
        if (update.survey or update.watch) and update.stage == self.base.training.stage.number:
            self._surveyed = update

    def step(self, push: Noisy, worker_step: WorkerStep) -> None:
        self._sum = self._sum.plus(push) if self._sum else push
        self._running_sums += self._sum.values
        self._steps += 1
        training = self.base.training
        rates = worker_step.rate * (1 if worker_step.term_steps is None else worker_step.term_steps)
        move = plain_weights(self._sum.values * rates, training.preconditioner)
        self.snapshot = self.snapshot._replace(
            training=replace(training, weights=training.weights - move)
        )

    def update(self, share: float) -> Update:
        total, surveyed, step = self._sum, self._surveyed, self.base.training.worker_step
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
            feedback=self._feedback,
            share=share,
            watch=surveyed.watch if surveyed else None,
            rate=step.rate if step else None,
            scores=self._scores,
        )


def _joined(earlier: QualityWindow | None, window: QualityWindow) -> QualityWindow:
    if earlier is None or earlier.fields != window.fields:
        return window
    sums = earlier.sums.plus(window.sums)
    return QualityWindow(earlier.records + window.records, sums, window.fields)
