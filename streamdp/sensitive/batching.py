"""Cuts chunks of raw records into batches, and tracks the offsets behind each."""

from collections.abc import Callable, Iterator

from streamdp.formats.base import Decoder
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.people import Cap
from streamdp.schema.messages import Batch, Snapshot, Spans
from streamdp.schema.spec import ModelSpec
from streamdp.sensitive.privatizer import Privatizer
from streamdp.sources.base import Chunk
from streamdp.sources.rejections import RejectionLog


class RecordBatcher:
    """A topic with a budget of its own has a privatizer of its own; all others share one.

    Each pass over a file is a stream of its own, and no sum or noise segment spans two passes.
    """

    def __init__(
        self,
        spec: ModelSpec,
        snapshot: Callable[[], Snapshot],
        entropy: Entropy,
        rejections: RejectionLog,
        cap: Cap | None = None,
    ) -> None:
        self._spec, self._snapshot, self._entropy = spec, snapshot, entropy
        self._rejections, self._cap = rejections, cap
        self._stream: str | None = None
        self._given = self._given_at_end = 0
        self._begin_pass()

    def room(self) -> int:
        """How many records the shared privatizer takes before it has work to do."""
        return self._by_topic[None][0].room(self._snapshot())

    def feed(self, chunk: Chunk, decoder: Decoder) -> Iterator[Batch]:
        if self._spec.plan.passes > 1 and self._stream not in (None, chunk.stream):
            yield from self.flush(final=True)
            self._begin_pass()
        self._stream = chunk.stream
        self._given += len(chunk.payloads)
        privatizer, spans = self._by_topic.get(chunk.topic) or self._by_topic[None]
        start = 0
        while start < len(chunk.payloads):
            snapshot = self._snapshot()
            stop = min(start + privatizer.room(snapshot), len(chunk.payloads))
            rejected = privatizer.add(chunk.payloads[start:stop], decoder, snapshot)
            self._rejections.note(chunk, start, stop - start, rejected)
            chunk.extend(spans, start, stop)
            start = stop
            if privatizer.full:
                yield self._close(privatizer, spans, final=False)

    def flush(self, *, final: bool, empty_too: bool = True) -> Iterator[Batch]:
        for privatizer, spans in self._by_topic.values():
            if privatizer.pending or (final and empty_too and privatizer.unfinished):
                yield self._close(privatizer, spans, final=final)

    def may_end(self) -> bool:
        """Whether to take a pause in the input for its end, which it may be.

        Ending often would be costly, so the answer is yes only when the records have doubled.
        """
        if ending := self._given >= 2 * self._given_at_end:
            self._given_at_end = self._given
        return ending

    def _begin_pass(self) -> None:
        self._by_topic: dict[str | None, tuple[Privatizer, Spans]] = {
            topic: (Privatizer(self._spec, self._entropy, self._cap, topic), {})
            for topic in [None, *self._spec.plan.topic_epsilon]
        }

    def _close(self, privatizer: Privatizer, spans: Spans, *, final: bool) -> Batch:
        batch = privatizer.close(self._snapshot(), final=final), dict(spans)
        spans.clear()
        return batch
