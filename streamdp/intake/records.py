"""Cuts chunks of raw records into batches, and tracks the offsets behind each."""

from collections.abc import Callable, Iterator

from streamdp.intake.base import Batch, Intake, extend
from streamdp.intake.rejections import RejectionLog
from streamdp.learning.lane import Lane
from streamdp.learning.messages import Brief, Spans
from streamdp.learning.recipe import Recipe
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.people import Cap
from streamdp.records.layout import Decoder
from streamdp.sources.base import Chunk


class RecordIntake:
    """Topics with a budget of their own are batched apart; all others share one lane."""

    def __init__(
        self,
        recipe: Recipe,
        brief: Callable[[], Brief],
        entropy: Entropy,
        rejections: RejectionLog,
        cap: Cap | None = None,
    ) -> None:
        self._brief = brief
        self._rejections = rejections
        self._lanes: dict[str | None, tuple[Lane, Spans]] = {
            topic: (Lane(recipe, entropy, cap, topic), {})
            for topic in [None, *recipe.plan.topic_epsilon]
        }

    def room(self) -> int:
        """How many records the shared lane takes before it has work to do."""
        return self._lanes[None][0].room(self._brief())

    def feed(self, chunk: Chunk, decoder: Decoder) -> Iterator[Batch]:
        lane, spans = self._lanes.get(chunk.topic) or self._lanes[None]
        start = 0
        while start < len(chunk.payloads):
            brief = self._brief()
            stop = min(start + lane.room(brief), len(chunk.payloads))
            rejected = lane.add(chunk.payloads[start:stop], decoder, brief)
            self._rejections.note(chunk, start, stop - start, rejected)
            extend(spans, chunk, start, stop)
            start = stop
            if lane.full:
                yield self._close(lane, spans, final=False)

    def flush(self, *, final: bool) -> Iterator[Batch]:
        for lane, spans in self._lanes.values():
            if lane.pending:
                yield self._close(lane, spans, final=final)

    def _close(self, lane: Lane, spans: Spans, *, final: bool) -> Batch:
        batch = lane.close(self._brief(), final=final), dict(spans)
        spans.clear()
        return batch


class PassesIntake:
    """Each pass is a stream of its own, and no sum or noise segment spans two of them."""

    def __init__(self, new_intake: Callable[[], Intake]) -> None:
        self._new_intake = new_intake
        self._intake = new_intake()
        self._stream: str | None = None

    def feed(self, chunk: Chunk, decoder: Decoder) -> Iterator[Batch]:
        if self._stream not in (None, chunk.stream):
            yield from self._intake.flush(final=True)
            self._intake = self._new_intake()
        self._stream = chunk.stream
        yield from self._intake.feed(chunk, decoder)

    def flush(self, *, final: bool) -> Iterator[Batch]:
        return self._intake.flush(final=final)
