"""The daemon's loop: read, learn, commit, and only then publish."""

import logging
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from streamdp import codec
from streamdp.clock import Clock
from streamdp.errors import PrivacyError, StreamdpError
from streamdp.field_log import FieldLog, warn_of_absent
from streamdp.http.status import DaemonStatus, Publication
from streamdp.pipeline import Batcher, Pipeline
from streamdp.schema.messages import Batch
from streamdp.sources.base import Chunk, Source
from streamdp.sources.flow import Flow, FlowMeter
from streamdp.sources.ledger import Ledger
from streamdp.state.checkpoint import Checkpoint
from streamdp.state.outputs import Output
from streamdp.state.recovery import recover
from streamdp.state.store import Store
from streamdp.training.learner import Learner

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
# When a period is over, the input need be idle for only this long to end it.
DRY_SECONDS = 0.005
# After a signal, how long to wait for the input to become idle.
DRAIN_SECONDS = 0.7
LAST_READ_SECONDS = 5.0  # and how long to read on in a file or pipe, for a place to stop at
# Beyond this size the publish interval grows in proportion, so writing cannot crowd out learning.
LARGE_DOCUMENT_BYTES = 1 << 20


class Stop:
    """A request to stop, set from a signal handler."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._at: float | None = None

    def request(self) -> None:
        self._at = self._at or self._clock.monotonic()

    def older_than(self, seconds: float) -> bool:
        return self._at is not None and self._clock.monotonic() - self._at >= seconds

    @property
    def requested(self) -> bool:
        return self._at is not None


class _Stopped(Exception):
    """Exits the loop at once. Records that no stored batch holds stay unused."""


class Daemon:
    def __init__(
        self,
        store: Store,
        status: DaemonStatus,
        outputs: Sequence[Output],
        source: Source,
        stop: Stop,
        clock: Clock,
    ) -> None:
        self._store, self._status, self._outputs = store, status, outputs
        self._source, self._stop, self._clock = source, stop, clock
        self._settings = status.spec.settings.service
        self._workers_wait = status.spec.settings.kafka.updates_topic is not None
        self._due_at = -float("inf")  # the next publication
        self._meter = FlowMeter(clock)
        self._published_step: int | None = None
        recovered = recover(store, source, status.spec, clock.time())
        self.learner: Learner = recovered.learner
        self._fields = FieldLog(self.learner)
        self._header: Sequence[str] | None = None
        # The field names that may be logged: declared, in a header, or published.
        self.public_names = set(status.spec.layout_for(status.spec.overrides).names)
        self._ledger, self._stored = recovered.ledger, recovered.stored
        self.offsets = dict(recovered.ledger.offsets)
        self._updated_at = recovered.updated_at
        self._unchanged_document = recovered.document
        status.health = source.health

    def run(self, pipeline: Pipeline[Batcher]) -> None:
        """Learn and publish until the source ends or a stop is requested."""
        with suppress(_Stopped):
            self._publish()
            self._read(pipeline)
            self._publish()
            self._fields.note(final=self._source.ended)

    def _read(self, pipeline: Pipeline[Batcher]) -> None:
        source, flush_after, batcher = self._source, self._settings.flush_after, pipeline.batcher
        self._status.waiting, batcher.pulse = lambda: batcher.waiting, self._status.note_alive
        arrived_at = self._clock.monotonic()
        if pipeline.period_is_over:
            self._advance(pipeline.flush(final=True))
        self._note_halt(pipeline.halted)
        while not self._must_leave(batcher):
            stopping = self._stop.requested
            chunks = self._poll(pipeline)
            health = self._status.health = source.health
            if not batcher.unused:
                self._meter.restart(health.waited)
            flow = self._meter.flow(health.waited)
            hurrying = self._stop.older_than(DRAIN_SECONDS)
            if (decoder := source.decoder()) is not None:
                # A header counts only once a new record follows it: see sources/header_rule.py.
                if chunks or decoder.header is None:
                    self._adopt_header(decoder.header)
                for chunk in chunks:
                    self._advance(
                        pipeline.feed(chunk, decoder, Flow.STOPPING if hurrying else flow)
                    )
            self._status.note_alive()
            now = self._clock.monotonic()
            quiet = not (chunks or health.held_up)
            # A live stream may never be quiet, but its reader stands where its writer does.
            ending = (
                source.ended
                or (stopping and quiet)
                or (hurrying and flow is Flow.LIVE and not health.mid_record)
            )
            # Never flush inside a record: where a writer's buffer ends is a byte position too.
            dry = (quiet or ending) and not health.mid_record
            if source.ended or (dry and (ending or pipeline.period_is_over)):
                self._advance(pipeline.flush(final=True))
            self._note_halt(pipeline.halted)
            if ending:
                return
            if not quiet:
                arrived_at = now
            elif dry and flush_after is not None and now - arrived_at >= flush_after:
                self._advance(pipeline.flush(final=False))
            elif dry:
                self._advance(pipeline.pause(flow))
            for output in self._outputs:
                output.check()
            if self._workers_wait:
                self._publish()
            else:
                self._publish_if_due()

    def _must_leave(self, batcher: Batcher) -> bool:
        """A stop leaves a backlog at a place that is counted in records, and not in bytes.

        Kafka's held records are read again. A pipe's cannot be, so it is read on to such a place.
        """
        reads_on = batcher.unused and not self._status.spec.settings.kafka.servers
        return self._stop.older_than(LAST_READ_SECONDS if reads_on else DRAIN_SECONDS)

    def _poll(self, pipeline: Pipeline[Batcher]) -> list[Chunk]:
        try:
            return self._source.poll(
                DRY_SECONDS if pipeline.period_is_over else self._poll_seconds()
            )
        except StreamdpError as fault:
            # A pipe cannot be read again, so the records before its damage are used.
            if not (self._status.spec.settings.kafka.servers or isinstance(fault, PrivacyError)):
                self._advance(pipeline.flush(final=True))
                self._publish()
            raise

    def _note_halt(self, reason: str | None) -> None:
        if reason != self._status.halted:
            self._publish()  # the status must not run ahead of what is committed
            self._status.halted = reason
            log.log(logging.WARNING if reason else logging.INFO, "%s", reason or "learning again")

    def _adopt_header(self, header: Sequence[str] | None) -> None:
        if header and header != self._header:
            self._header = header
            self.public_names.update(header)
            warn_of_absent(self.learner.spec.settings.input.ignore, header)
        self.learner.adopt_header(header)

    def _poll_seconds(self) -> float:
        due_in = self._due_at - self._clock.monotonic()
        return due_in if 0 < due_in < POLL_SECONDS else POLL_SECONDS

    def _advance(self, batches: Iterable[Batch]) -> None:
        for _, spans in batches:
            for stream, (_, end) in spans.items():
                self.offsets[stream] = end
                self._source.note_used(stream, end)
            self._updated_at = self._clock.time()
            self._meter.restart(self._source.health.waited)
            self._status.note_alive()
            self._publish_if_due()
            if self._stop.older_than(DRAIN_SECONDS):
                self._publish()
                raise _Stopped

    def _publish_if_due(self) -> None:
        if self._clock.monotonic() >= self._due_at:
            self._publish()

    def _publish(self) -> None:
        if self.learner.state.step == self._published_step:
            return
        began = self._clock.monotonic()
        document = self._unchanged_document or codec.encode(
            replace(self.learner.document(), offsets=self.offsets)
        )
        self._commit(document)
        self._unchanged_document = self._stored = None

        self._published_step = self.learner.state.step
        for output in self._outputs:
            output.publish(document)
        self._status.publication = Publication(document, self._updated_at)
        self.public_names.update(self.learner.encoding.names)
        self._fields.note()
        now, stretch = self._clock.monotonic(), max(1, len(document) / LARGE_DOCUMENT_BYTES)
        self._due_at = now + self._settings.publish_interval * stretch
        self._status.publications += 1
        self._status.publishing_seconds += now - began

    def _commit(self, document: bytes) -> None:
        ledger = self._source.annotate(replace(self._ledger, offsets=dict(self.offsets)))
        if ledger == self._stored:  # so an input that is refused leaves the folder as it was
            self._claim(ledger)
            return
        self._ledger = ledger = replace(ledger, token=uuid.uuid4().hex)
        fixed, state = self._status.spec.fixed, self.learner.state
        checkpoint = Checkpoint(fixed, state, ledger, msgspec.Raw(document), self._updated_at)
        self._store.save(checkpoint, confirmed=False)
        self._claim(ledger)
        self._store.confirm()

    def _claim(self, ledger: Ledger) -> None:
        # Nothing is read meanwhile: new counts of people must not slip into this commit.
        while not self._source.confirm(ledger):
            self._status.paused = "waiting for Kafka to acknowledge the offsets"
            self._status.health = self._source.health
            self._status.note_alive()
            if self._stop.requested:
                log.warning("stopping before Kafka acknowledged the last steps; they are stored")
                raise _Stopped
            self._clock.sleep(POLL_SECONDS)
        self._status.paused = None
