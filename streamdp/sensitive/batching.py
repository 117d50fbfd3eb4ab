"""Fills held batches from chunks of raw records, and tracks the offsets behind each update."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from streamdp.clock import Clock
from streamdp.formats.base import Decoder
from streamdp.privacy.entropy import Entropy, Secret
from streamdp.privacy.gate import Gate
from streamdp.schema.messages import NO_STAGE, Batch, Spans, Update
from streamdp.schema.queries import Held, Lesson
from streamdp.schema.spec import ModelSpec
from streamdp.sensitive.gradients import StepNoise
from streamdp.sensitive.held import HeldBatch
from streamdp.sensitive.slots import Context
from streamdp.sources.base import Chunk
from streamdp.sources.flow import Flow
from streamdp.sources.rejections import RejectionLog

LONGEST_WAIT_SECONDS = 3600
LONGEST_PIECE = 4096  # records that are decoded at once
NOTED_SLOTS = 1024  # in a batch that only notes its event ids


class _Noting:
    """The lesson of a batch from which nothing may be learned."""

    def __init__(self, held: Held, topic: str | None, size: int | None) -> None:
        self._held, self._topic = held, topic
        self.stop, self.is_over = min(size or NOTED_SLOTS, NOTED_SLOTS), False

    def is_due(self, *, overdue: bool) -> bool:
        return self._held.size > 0

    def advance(self, *, closing: bool, final: bool = False) -> Update:
        self.is_over = True
        return Update(self._held.size, NO_STAGE, 0, self._topic)


class _OpenBatch(Secret):
    def __init__(self, held: HeldBatch, lesson: Lesson, opened_at: float) -> None:
        self.held, self.lesson, self.opened_at = held, lesson, opened_at
        self.spans: Spans = {}  # of the records that no update has used yet
        self.used = 0  # slots, up to the last update


class RecordBatcher:
    """A topic with a budget of its own has batches of its own; all others share theirs.

    No batch or noise segment spans two passes over a file, or two periods.
    """

    def __init__(
        self,
        spec: ModelSpec,
        new_lesson: Callable[[Held, str | None], Lesson],
        entropy: Entropy,
        rejections: RejectionLog,
        clock: Clock,
        gate: Gate | None = None,
    ) -> None:
        self._spec, self._new_lesson, self._entropy = spec, new_lesson, entropy
        self._rejections, self._clock, self._gate = rejections, clock, gate
        self._periods = gate.periods if gate else None
        self._stream: str | None = None
        self._slots = self._paused_at = 0  # of all batches
        self.pulse: Callable[[], None] = lambda: None  # called often while a batch is worked on
        self._start_afresh()

    @property
    def read(self) -> int:
        """All slots so far, as of the last pause or whole multiple of LONGEST_PIECE.

        Where a read ends depends on bytes, and where a batch ends, on answers that are not yet
        committed. So neither place is shown.
        """
        return max(self._paused_at, self._slots - self._slots % LONGEST_PIECE)

    @property
    def unused(self) -> int:
        """Secret: the slots that no update has used yet, up to where the last read ended."""
        return sum(batch.held.size - batch.used for batch in self._open.values())

    def room(self) -> int:
        """How many records of the shared budget may come before there is work to do."""
        batch = self._batch_for(None)
        return min(LONGEST_PIECE, batch.lesson.stop - batch.held.size)

    def feed(self, chunk: Chunk, decoder: Decoder, flow: Flow = Flow.BACKLOG) -> Iterator[Batch]:
        if self._spec.plan.passes > 1 and self._stream not in (None, chunk.stream):
            yield from self.flush(final=True)
            self._start_afresh()
        self._stream, start = chunk.stream, 0
        topic = chunk.topic if chunk.topic in self._spec.plan.topic_epsilon else None
        while start < len(chunk.payloads) and (self._periods is None or self._periods.enter()):
            batch = self._batch_for(topic)
            held, lesson = batch.held, batch.lesson
            if held.size == batch.used:
                batch.opened_at = self._clock.monotonic()
            room = min(lesson.stop - held.size, LONGEST_PIECE)
            stop = min(start + room, len(chunk.payloads))
            held.add(chunk.part(start, stop), decoder)
            chunk.extend(batch.spans, start, stop)
            self._slots += stop - start
            start = stop
            # Where a chunk ends is a byte position, so nothing is decided there.
            if held.size < lesson.stop:
                continue
            if self._periods and self._periods.is_over:
                yield from self._use_all(final=True)
            else:
                closing = flow is Flow.STOPPING or self._is_due(batch, flow)
                yield from self._advance(topic, closing=closing)

    def pause(self, flow: Flow) -> Iterator[Batch]:
        """Call when the input is dry after a whole record."""
        self._paused_at = self._slots
        for topic, batch in list(self._open.items()):
            if self._is_due(batch, flow):
                yield from self._advance(topic, closing=True)

    def flush(self, *, final: bool) -> Iterator[Batch]:
        """Call when the input is dry after a whole record, or has ended."""
        self._paused_at = self._slots
        yield from self._use_all(final=final)

    def _use_all(self, *, final: bool) -> Iterator[Batch]:
        """It ends the period too, if that is over."""
        ending = self._periods if self._periods and self._periods.is_over else None
        final = final or ending is not None
        for topic, batch in list(self._open.items()):
            if batch.held.size > (0 if final else batch.used):
                yield from self._advance(topic, closing=True, final=final)
        if ending:
            self._start_afresh()
            ending.end()
            # A step of its own, so that the deletion of the counts is committed.
            yield Update(0, NO_STAGE, 0), {}

    def _start_afresh(self) -> None:
        self._open: dict[str | None, _OpenBatch] = {}
        self._step_noise = {
            topic: StepNoise(self._spec, self._entropy)
            for topic in [None, *self._spec.plan.topic_epsilon]
        }

    def _batch_for(self, topic: str | None) -> _OpenBatch:
        if topic not in self._open:
            shared = self._entropy, self._rejections, self._gate, self._step_noise[topic]
            held = HeldBatch(Context(self._spec, topic, *shared, lambda: self.pulse()))
            in_doubt = self._gate is not None and self._gate.in_doubt
            size = self._spec.settings.learning.batch_size
            lesson = _Noting(held, topic, size) if in_doubt else self._new_lesson(held, topic)
            self._open[topic] = _OpenBatch(held, lesson, self._clock.monotonic())
        return self._open[topic]

    def _is_due(self, batch: _OpenBatch, flow: Flow) -> bool:
        overdue = self._clock.monotonic() - batch.opened_at >= LONGEST_WAIT_SECONDS
        return (overdue or flow is not Flow.BACKLOG) and batch.lesson.is_due(overdue=overdue)

    def _advance(self, topic: str | None, *, closing: bool, final: bool = False) -> Iterator[Batch]:
        batch = self._open[topic]
        if (update := batch.lesson.advance(closing=closing, final=final)) is None:
            return
        batch.held.settle()
        if self._periods:
            update = replace(update, periods=self._periods.used)
        spans, batch.spans, batch.used = batch.spans, {}, batch.held.size
        if batch.lesson.is_over:
            del self._open[topic]
        del batch  # its memory is free before the model is written
        yield update, spans
