"""Batches the local model's reports. They are noisy already, but nobody vouches for them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streamdp import codec
from streamdp.formats.base import Decoder, Rejection
from streamdp.privacy.matrix import Array
from streamdp.privacy.mechanisms import Noisy
from streamdp.schema.messages import MESSAGE_FORMAT, Batch, Message, Spans, Training, Update
from streamdp.schema.spec import ModelSpec
from streamdp.sources.base import Chunk
from streamdp.sources.flow import Flow
from streamdp.sources.rejections import RejectionLog

# A report longer than the clip plus this many usual noise lengths is scaled back to that.
NOISE_LENGTHS = 3


class ReportBatcher:
    def __init__(
        self, spec: ModelSpec, training: Callable[[], Training], rejections: RejectionLog
    ) -> None:
        self._spec, self._training, self._rejections = spec, training, rejections
        self._least_noise = spec.report_noise
        self._sum = np.zeros(training().weights.shape)
        self._spans: Spans = {}
        self.unused = self._used = self.read = 0
        self._weight = 0.0
        self.pulse: Callable[[], None] = lambda: None

    def feed(self, chunk: Chunk, decoder: Decoder, flow: Flow = Flow.BACKLOG) -> Iterator[Batch]:
        batch_size = self._training().batch_size
        for index, payload in enumerate(chunk.payloads):
            report = self._read(payload)
            if isinstance(report, Rejection):
                self._rejections.note(chunk, index, 1, {0: report})
                self._weight += 1
            else:
                self._rejections.note(chunk, index, 1, {})
                self._add(report)
            self.unused += 1
            chunk.extend(self._spans, index, index + 1)
            if self._weight >= batch_size:
                yield from self.flush(final=False)

    def pause(self, flow: Flow) -> Iterator[Batch]:
        self.read = self._used + self.unused
        return iter(())

    def flush(self, *, final: bool) -> Iterator[Batch]:
        if not self.unused:
            return
        gradient = Noisy(self._sum, self._least_noise * math.sqrt(self._weight))
        update = Update(self.unused, self._training().stage.number, 0, gradient=gradient)
        spans, self._spans = self._spans, {}
        self._used += self.unused
        self._sum, self.unused, self._weight = np.zeros_like(self._sum), 0, 0.0
        yield update, spans

    def _read(self, payload: Any) -> Noisy | Rejection:
        if isinstance(payload, Rejection):
            return payload
        try:
            message = codec.decode(payload or b"", Message)
        except ValueError:
            return Rejection("not a report")
        gradient, plan = message.update.gradient, self._spec.plan
        if message.format != MESSAGE_FORMAT or message.settings_digest != self._spec.digest:
            return Rejection("a report for a model with other settings")
        if gradient is None or gradient.values.shape != self._sum.shape:
            return Rejection("a report of the wrong size")
        if message.epsilon > plan.epsilon or message.delta > plan.delta:
            return Rejection("a report with a larger budget than the one stated")
        return gradient

    def _add(self, report: Noisy) -> None:
        noise = min(max(report.std, self._least_noise), 1e12)
        limit = self._spec.clip + NOISE_LENGTHS * noise * math.sqrt(self._sum.size)
        values: Array = report.values.clip(-limit, limit)
        weight = (self._least_noise / noise) ** 2
        self._sum += values * (weight * limit / max(limit, float(np.linalg.norm(values))))
        self._weight += weight
