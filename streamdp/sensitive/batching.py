"""Cuts chunks of raw records into batches, and tracks the offsets behind each."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from streamdp.formats.base import Decoder
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.gate import Gate
from streamdp.schema.messages import NO_STAGE, Batch, Snapshot, Spans, Update
from streamdp.schema.spec import ModelSpec
from streamdp.sensitive.privatizer import Privatizer
from streamdp.sources.base import Chunk
from streamdp.sources.rejections import RejectionLog


class RecordBatcher:
    """A topic with a budget of its own has a privatizer of its own; all others share one.

    No sum, window or noise segment spans two passes over a file, or two periods.
    """

    def __init__(
        self,
        spec: ModelSpec,
        snapshot: Callable[[], Snapshot],
        entropy: Entropy,
        rejections: RejectionLog,
        gate: Gate | None = None,
    ) -> None:
        self._spec, self._snapshot, self._entropy = spec, snapshot, entropy
        self._rejections, self._gate = rejections, gate
        self._periods = gate.periods if gate else None
        self._stream: str | None = None
        self._given = self._given_at_end = 0
        self._start_afresh()

    def room(self) -> int:
        """How many records the shared privatizer takes before it has work to do."""
        return self._by_topic[None][0].room(self._snapshot())

    def feed(self, chunk: Chunk, decoder: Decoder) -> Iterator[Batch]:
        if self._spec.plan.passes > 1 and self._stream not in (None, chunk.stream):
            yield from self.flush(final=True)
            self._start_afresh()
        self._stream = chunk.stream
        self._given += len(chunk.payloads)
        start = 0
        while start < len(chunk.payloads) and (self._periods is None or self._periods.enter()):
            privatizer, spans = self._by_topic.get(chunk.topic) or self._by_topic[None]
            snapshot = self._snapshot()
            stop = min(start + privatizer.room(snapshot), len(chunk.payloads))
            rejected = privatizer.add(chunk.payloads[start:stop], decoder, snapshot)
            self._rejections.note(chunk, start, stop - start, rejected)
            chunk.extend(spans, start, stop)
            start = stop
            if privatizer.full:
                yield self._close(privatizer, spans, final=False)
                # Where a chunk ends is a byte position, so a period ends only here or at a flush.
                if self._periods and self._periods.is_over:
                    yield from self.flush(final=True)

    def flush(self, *, final: bool, empty_too: bool = True) -> Iterator[Batch]:
        """It ends the period too, if that is over."""
        ending = self._periods if self._periods and self._periods.is_over else None
        final = final or ending is not None
        for privatizer, spans in self._by_topic.values():
            if privatizer.pending or (final and empty_too and privatizer.unfinished):
                yield self._close(privatizer, spans, final=final)
        if ending:
            self._start_afresh()
            ending.end()
            # A step of its own, so that the deletion of the counts is committed.
            yield Update(0, NO_STAGE, self._snapshot().step, ends_period=True), {}

    def may_end(self) -> bool:
        """Whether to take a pause in the input for its end, which it may be.

        Ending often would be costly, so the answer is yes only when the records have doubled.
        """
        if ending := self._given >= 2 * self._given_at_end:
            self._given_at_end = self._given
        return ending

    def _start_afresh(self) -> None:
        self._by_topic: dict[str | None, tuple[Privatizer, Spans]] = {
            topic: (Privatizer(self._spec, self._entropy, self._gate, topic), {})
            for topic in [None, *self._spec.plan.topic_epsilon]
        }

    def _close(self, privatizer: Privatizer, spans: Spans, *, final: bool) -> Batch:
        update = privatizer.close(self._snapshot(), final=final)
        if self._periods:
            update = replace(update, periods=self._periods.used)
        batch = update, dict(spans)
        spans.clear()
        return batch
