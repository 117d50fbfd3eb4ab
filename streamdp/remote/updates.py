"""Takes in the workers' noisy sums, each once, and counts the offsets that never arrived."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamdp import codec
from streamdp.formats.base import Decoder, Rejection
from streamdp.limits import MAX_BATCH_SIZE, MAX_WEIGHTS
from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.fit import PERCENTILES, Fit
from streamdp.schema.messages import MESSAGE_FORMAT, NO_STAGE, Batch, Message, Update
from streamdp.schema.quality import COLUMNS
from streamdp.schema.scores import scores_shape
from streamdp.schema.spec import ModelSpec
from streamdp.sources.base import Chunk
from streamdp.sources.flow import Flow
from streamdp.sources.rejections import RejectionLog
from streamdp.training.learner import Learner

_LARGEST = 1e30  # no honest sum comes near it, and its square is still finite
_MOST_SIGMAS = 100  # of noise, in a sum to which each record adds at most 1


class UpdateBatcher:
    """`offsets` are the learner's positions, which advance as each batch is applied."""

    def __init__(
        self, learner: Learner, offsets: Mapping[str, int], rejections: RejectionLog
    ) -> None:
        self._learner, self._offsets, self._rejections = learner, offsets, rejections
        self.waiting = self.unused = 0
        self.pulse: Callable[[], None] = lambda: None

    def feed(self, chunk: Chunk, decoder: Decoder, flow: Flow = Flow.BACKLOG) -> Iterator[Batch]:
        for index, payload in enumerate(chunk.payloads):
            message = self._read(payload, chunk.stream)
            own = {chunk.stream: (chunk.offsets[index], chunk.offsets[index] + 1)}
            if isinstance(message, Rejection):
                self._rejections.note(chunk, index, 1, {0: message})
                yield Update(0, NO_STAGE, 0), own  # its sender may be waiting for an answer
                continue
            self._rejections.note(chunk, index, 1, {})
            used, spans = self._offsets, message.spans
            gaps = {stream: start - used.get(stream, start) for stream, (start, _) in spans.items()}
            if message.update.records and min(gaps.values()) < 0:
                continue  # a retry's copy, or so late that it was already counted as lost
            spans = {stream: span for stream, span in spans.items() if gaps[stream] >= 0}
            lost = sum(gaps[stream] for stream in spans)
            yield replace(message.update, lost=lost), spans | own

    def pause(self, flow: Flow) -> Iterator[Batch]:
        return iter(())

    def flush(self, *, final: bool) -> Iterator[Batch]:
        return iter(())

    def _read(self, payload: Any, own_stream: str) -> Message | Rejection:
        if isinstance(payload, Rejection):
            return payload
        try:
            message = codec.decode(payload, Message)
        except ValueError:
            return Rejection("not a worker's update")
        spec, update = self._learner.spec, message.update
        if message.format != MESSAGE_FORMAT or message.settings_digest != spec.digest:
            return Rejection("an update for a model with other settings")
        if message.epsilon > spec.plan.epsilon or message.delta > spec.plan.delta:
            return Rejection("an update with a larger budget than the one stated")
        spans = message.spans.values()
        if (
            own_stream in message.spans
            or not all(0 <= start <= end < 2**63 for start, end in spans)
            or not 0 <= update.records <= sum(end - start for start, end in spans)
        ):
            return Rejection("an update whose offsets do not fit its records")
        if message.model != self._learner.state.id or not update.records:
            return replace(message, update=Update(update.records, NO_STAGE, update.step))
        return message if self._fits(update) else Rejection("an update of the wrong size")

    def _fits(self, update: Update) -> bool:
        learner = self._learner
        return (
            all(
                each.records > 0 and _is_sum(each.sums, (len(COLUMNS) + len(each.fields),))
                for each in update.quality
            )
            and all(
                0 < each.records < 2**63
                and _is_sum(each.sums, scores_shape(len(learner.spec.classes), each.cut))
                and (each.cut is None or 0 < each.cut < 1)
                and _counts_slots(each.sums, each.records)
                for each in filter(None, [update.scores])
            )
            and all(
                _is_fit(result.fit, learner.spec) and result.memory >= 0
                for result in update.results
            )
            and 0 < (update.batch_size or 1) <= MAX_BATCH_SIZE
            and 0 <= update.drift < _LARGEST
            and self._has_sums_that_fit(update)
            and (not update.results or self._can_apply(update))
        )

    def _has_sums_that_fit(self, update: Update) -> bool:
        state = self._learner.state
        fit = update.results[-1].fit if update.results else state.fit
        sums = filter(None, (*update.earlier_gradients, update.gradient))
        return update.stage != state.stage or all(_is_sum(each, fit.weights.shape) for each in sums)

    def _can_apply(self, update: Update) -> bool:
        """A result can change the whole model, so a copy tries it first."""
        trial = Learner(self._learner.spec, copy.copy(self._learner.state))
        try:
            with np.errstate(all="ignore"):
                trial.apply(update)
                codec.decode(codec.encode(trial.state), type(trial.state))
                trial.document()
        except (ArithmeticError, LookupError, ValueError):
            return False
        return True


def _is_fit(fit: Fit, spec: ModelSpec) -> bool:
    terms, notes = fit.encoding.size, fit.notes
    shapes = [
        (fit.weights, (spec.rows, terms)),
        (fit.noise, (terms,)),
        (fit.means, (terms,)),
        (notes.class_shares, (len(spec.classes),)),
        (notes.correlations, (len(notes.correlated),) * 2),
        *((each, (len(PERCENTILES),)) for each in fit.percentiles.values()),
    ]
    return (
        fit.weights.size <= MAX_WEIGHTS
        and 0 <= fit.precision < _LARGEST
        and notes.doubts.keys() <= fit.encoding.named.keys()
        and all(values is None or _is_bounded(values, shape) for values, shape in shapes)
    )


def _is_sum(noisy: Noisy, shape: tuple[int, ...]) -> bool:
    return 1 / _LARGEST < noisy.std < _LARGEST and _is_bounded(noisy.values, shape)


def _counts_slots(noisy: Noisy, slots: int) -> bool:
    return bool(abs(noisy.values).max() < slots + _MOST_SIGMAS * noisy.std)


def _is_bounded(values: Array, shape: tuple[int, ...]) -> bool:
    return values.shape == shape and bool(np.all(abs(values) < _LARGEST))
