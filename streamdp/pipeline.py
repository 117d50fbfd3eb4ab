"""The one place that joins the two sides of the privacy line.

The training side gives each batch a lesson, which asks the sensitive side noisy questions, and
ends in an update. The daemon, the worker, River and the lab all get their pipeline here.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Generic, Protocol, TypeVar

from streamdp.clock import SYSTEM_CLOCK, Clock
from streamdp.formats.base import Decoder
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.events import EventLog
from streamdp.privacy.gate import Gate
from streamdp.privacy.people import Counts, CountsInMemory
from streamdp.remote.reports import ReportBatcher
from streamdp.remote.updates import UpdateBatcher
from streamdp.schema.document import Document
from streamdp.schema.messages import Batch
from streamdp.schema.spec import ModelSpec
from streamdp.sensitive.batching import RecordBatcher
from streamdp.sources.base import Chunk
from streamdp.sources.flow import Flow
from streamdp.sources.rejections import RejectionLog
from streamdp.training.learner import Learner, new_lesson
from streamdp.training.state import LearnerState, state_of

LIFETIME_SPENT = (
    "another period would pass the lifetime epsilon, so learning has stopped for good at this "
    "epsilon. The model still predicts"
)
IDS_LOST = (
    "events have been used whose ids this state does not know, so it only notes ids until it has "
    "read a whole event window. The model still predicts"
)


class Batcher(Protocol):
    """Batches are yielded one by one, so that each is measured against the newest model."""

    pulse: Callable[[], None]  # called often while a batch is worked on

    @property
    def read(self) -> int:
        """The records that it has been fed, as far as that may be published."""

    @property
    def unused(self) -> int:
        """Secret: exactly those that no update has used yet."""

    def feed(
        self, chunk: Chunk, decoder: Decoder, flow: Flow = Flow.BACKLOG
    ) -> Iterator[Batch]: ...

    def pause(self, flow: Flow) -> Iterator[Batch]: ...

    def flush(self, *, final: bool) -> Iterator[Batch]: ...


B = TypeVar("B", bound=Batcher, covariant=True)


class Pipeline(Generic[B]):
    """Yields each batch after the learner has applied it."""

    def __init__(self, batcher: B, learner: Learner, gate: Gate | None = None) -> None:
        self.batcher, self._learner, self._gate = batcher, learner, gate
        self.periods = gate.periods if gate else None

    @property
    def period_is_over(self) -> bool:
        """It ends at the batch's next stop, or at a flush."""
        return self.periods is not None and self.periods.is_over

    @property
    def halted(self) -> str | None:
        """Why nothing is learned from the records that come. No record's content affects it."""
        if self.periods and self.periods.spent:
            return LIFETIME_SPENT
        return IDS_LOST if self._gate and self._gate.in_doubt else None

    def feed(self, chunk: Chunk, decoder: Decoder, flow: Flow = Flow.BACKLOG) -> Iterator[Batch]:
        return self._apply(self.batcher.feed(chunk, decoder, flow))

    def pause(self, flow: Flow) -> Iterator[Batch]:
        return self._apply(self.batcher.pause(flow))

    def flush(self, *, final: bool) -> Iterator[Batch]:
        return self._apply(self.batcher.flush(final=final))

    def _apply(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for update, spans in batches:
            self._learner.apply(update)
            yield update, spans


def memory_pipeline(
    learner: Learner, clock: Clock = SYSTEM_CLOCK, rejections: RejectionLog | None = None
) -> Pipeline[RecordBatcher]:
    """It knows no person and no event, so a learner that counts those must have met no record."""
    return _record_pipeline(learner, rejections or RejectionLog(), CountsInMemory(), None, clock)


def daemon_pipeline(
    learner: Learner,
    rejections: RejectionLog,
    counts: Counts,
    offsets: Mapping[str, int],
    events: EventLog | None = None,
    clock: Clock = SYSTEM_CLOCK,
) -> Pipeline[Batcher]:
    """It takes workers' sums, owners' reports or raw records, as the settings say."""
    if learner.spec.settings.kafka.updates_topic:
        return Pipeline(UpdateBatcher(learner, offsets, rejections), learner)
    if learner.spec.local:
        return Pipeline(ReportBatcher(learner.spec, learner.training, rejections), learner)
    return _record_pipeline(learner, rejections, counts, events, clock)


def _record_pipeline(
    learner: Learner,
    rejections: RejectionLog,
    counts: Counts,
    events: EventLog | None,
    clock: Clock,
) -> Pipeline[RecordBatcher]:
    spec = learner.spec
    entropy = Entropy(spec.settings.privacy.seed, learner.state.step)
    gate = Gate(learner.plan, counts, events, clock) if spec.plan.counts_keys else None
    batcher = RecordBatcher(spec, learner.lesson, entropy, rejections, clock, gate)
    return Pipeline(batcher, learner, gate)


def worker_batcher(
    spec: ModelSpec,
    model: Callable[[], Document],
    entropy: Entropy,
    rejections: RejectionLog,
    clock: Clock,
    workers: float = 1,
) -> RecordBatcher:
    """It learns for a learner in another process, whose newest document `model` gives."""
    known: list[tuple[Document, LearnerState]] = []

    def state() -> LearnerState:
        if not known or known[0][0] is not model():
            known[:] = [(model(), state_of(model()))]
        return known[0][1]

    lesson = partial(new_lesson, spec, state, votes=True, workers=workers)
    return RecordBatcher(spec, lesson, entropy, rejections, clock)
