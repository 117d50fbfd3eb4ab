"""Takes in the workers' noisy updates, each once, and counts the offsets that never arrived."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from streamdp import codec
from streamdp.formats.base import Decoder, Rejection
from streamdp.remote.validation import fault_in
from streamdp.schema.messages import MESSAGE_FORMAT, NO_STAGE, Batch, Message, Update
from streamdp.sources.base import Chunk
from streamdp.sources.flow import Flow
from streamdp.sources.rejections import RejectionLog
from streamdp.training.learner import Learner


class UpdateBatcher:
    """`offsets` are the learner's positions, which advance as each batch is applied."""

    def __init__(
        self, learner: Learner, offsets: Mapping[str, int], rejections: RejectionLog
    ) -> None:
        self._learner, self._offsets, self._rejections = learner, offsets, rejections
        self.read = self.unused = 0  # it holds nothing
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
        return fault_in(update, self._learner) or message
