"""Takes in the workers' noisy sums, each once, and counts the offsets that never arrived."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamdp import codec
from streamdp.formats.base import Decoder, Rejection
from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.budget import sum_shapes
from streamdp.schema.messages import (
    FEEDBACK_COLUMNS,
    MESSAGE_FORMAT,
    NO_STAGE,
    UNKNOWN_BINS,
    Batch,
    Message,
    Stage,
    Survey,
    Update,
)
from streamdp.schema.quality import COLUMNS
from streamdp.schema.scores import scores_shape
from streamdp.sources.base import Chunk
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

    def feed(self, chunk: Chunk, decoder: Decoder) -> Iterator[Batch]:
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
        gradient, survey, quality = update.gradient, update.survey, update.quality
        if quality and not (
            quality.records > 0 and _is_sum(quality.sums, (len(COLUMNS) + len(quality.fields),))
        ):
            return False
        if (feedback := update.feedback) and not (
            0 < feedback.records < 2**63 and _is_sum(feedback.sums, (len(FEEDBACK_COLUMNS),))
        ):
            return False
        if (scores := update.scores) and not (
            0 < scores.records < 2**63
            and _is_sum(scores.sums, scores_shape(len(self._learner.spec.classes)))
            and _counts_slots(scores.sums, scores.records)
        ):
            return False
        stage = self._learner.state.discovery.stage
        current = update.stage == stage.number
        if not (current or self._learner.takes(update)):
            return True
        if not (1 / _LARGEST < update.share <= 1 and (update.rate or 1) > 1 / _LARGEST):
            return False
        shape = self._learner.weights.shape
        if gradient and not _is_sum(gradient, shape):
            return False
        if update.midway is not None and not _is_bounded(update.midway, shape):
            return False
        if not current:
            return True
        if update.watch and not (stage.watch and self._suits(update.watch, stage.watch)):
            return False
        if survey is None:
            return True
        routine = stage.settled and not (stage.edges or stage.ballot)
        return self._suits(survey, stage) and (routine or self._can_apply(update))

    def _suits(self, survey: Survey, stage: Stage) -> bool:
        """A survey may be stored and pooled before it is used, so no trial would show these."""
        learner = self._learner
        shapes = sum_shapes(stage, learner.encoding, learner.spec.rows)
        if stage.edges:
            shapes["histograms"] = stage.histograms_shape
        if stage.count_unknown:
            shapes["unknown"] = 1, UNKNOWN_BINS
        return (
            0 < survey.records < 2**63
            and survey.sums.keys() == shapes.keys()
            and all(_is_sum(survey.sums[name], shape) for name, shape in shapes.items())
            and all(_counts_slots(noisy, survey.records) for noisy in survey.sums.values())
        )

    def _can_apply(self, update: Update) -> bool:
        """A survey of fields or names can change the whole model, so a copy tries it first."""
        trial = Learner(self._learner.spec, copy.deepcopy(self._learner.state))
        try:
            trial.apply(update)
            codec.decode(codec.encode(trial.state), type(trial.state))
        except (ArithmeticError, LookupError, ValueError):
            return False
        return True


def _is_sum(noisy: Noisy, shape: tuple[int, ...]) -> bool:
    return 1 / _LARGEST < noisy.std < _LARGEST and _is_bounded(noisy.values, shape)


def _counts_slots(noisy: Noisy, slots: int) -> bool:
    return bool(abs(noisy.values).max() < slots + _MOST_SIGMAS * noisy.std)


def _is_bounded(values: Array, shape: tuple[int, ...]) -> bool:
    return values.shape == shape and bool(np.all(abs(values) < _LARGEST))
