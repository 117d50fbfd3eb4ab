"""The daemon's loop: read, learn, commit, and only then publish."""

import logging
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from streamdp import codec
from streamdp.clock import Clock
from streamdp.daemon.label_order import LabelOrder
from streamdp.daemon.stop import DRAIN_SECONDS, LAST_READ_SECONDS, Stop
from streamdp.errors import EarlyEnd, PrivacyError, StreamdpError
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
# When a pause is sought, the input need be idle for only this long.
DRY_SECONDS = 0.005
# A live stream may never be idle for a whole poll. After so long, a shorter pause is sought in it.
SEEK_PAUSE_SECONDS = 10
# Beyond this size the publish interval grows in proportion, so writing cannot crowd out learning.
LARGE_DOCUMENT_BYTES = 1 << 20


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
        self._is_kafka = bool(status.spec.settings.kafka.servers)
        self._due_at = -float("inf")  # the next publication
        self._arrived_at = self._paused_at = clock.monotonic()  # the newest of each
        self._meter, self._label_order = FlowMeter(clock), LabelOrder(status.spec)
        self._published_step: int | None = None
        self._published_records = 0
        recovered = recover(store, source, status.spec, clock.time())
        self.learner: Learner = recovered.learner
        self._fields, self._logged_lost = FieldLog(self.learner), self.learner.state.lost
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
        """Where a read ends is a byte position, which a count of records would give away.

        So a batch ends only at a count that the learner chose, or where the writer has paused
        after a whole record.
        """
        source, batcher = self._source, pipeline.batcher
        earlier = self._published_records
        self._status.waiting = lambda: max(0, earlier + batcher.read - self._published_records)
        batcher.pulse = self._status.note_alive
        if pipeline.period_is_over:
            self._advance(pipeline.flush(final=True))
        self._note_halt(pipeline.halted)
        stopping = False
        while True:
            was_stopping, stopping = stopping, self._stop.requested
            chunks = self._poll(pipeline)
            health = self._status.health = source.health
            if stopping != was_stopping or not batcher.unused:
                self._meter.restart(health.waited)
            self._feed(pipeline, chunks)

            is_quiet = not (chunks or health.held_up)
            is_dry = is_quiet and not health.mid_record
            if source.ended or (is_dry and stopping):
                self._finish(pipeline)
                return
            if stopping and self._must_leave(batcher, is_flowing=bool(chunks)):
                self._warn_of_unused(batcher, "the input stands inside a record")
                return
            if not is_quiet:
                self._arrived_at = self._clock.monotonic()
            elif is_dry:
                self._use_pause(pipeline)
            self._end_turn(pipeline)

    @property
    def _flow(self) -> Flow:
        """Since the open batch began, or since the signal."""
        return self._meter.flow(self._source.health.waited)

    def _poll(self, pipeline: Pipeline[Batcher]) -> list[Chunk]:
        try:
            return self._source.poll(self._poll_seconds(pipeline))
        except StreamdpError as fault:
            # A pipe cannot be read again, so what was learned before its damage is kept.
            if not (self._is_kafka or isinstance(fault, PrivacyError)):
                if isinstance(fault, EarlyEnd):
                    self._finish(pipeline)
                self._warn_of_unused(pipeline.batcher, "the input cannot be read on")
                self._publish()
            raise

    def _poll_seconds(self, pipeline: Pipeline[Batcher]) -> float:
        if self._flow is Flow.LIVE and not self._source.health.mid_record:
            if self._stop.older_than(DRAIN_SECONDS):
                return 0.0  # the reader keeps up, so an empty input is a pause, however short
            if self._arrived_at - self._paused_at > SEEK_PAUSE_SECONDS:
                return DRY_SECONDS
        if pipeline.period_is_over:
            return DRY_SECONDS
        due_in = self._due_at - self._clock.monotonic()
        return due_in if 0 < due_in < POLL_SECONDS else POLL_SECONDS

    def _feed(self, pipeline: Pipeline[Batcher], chunks: Sequence[Chunk]) -> None:
        if (decoder := self._source.decoder()) is not None:
            # A header counts only once a new record follows it: see sources/header_rule.py.
            if chunks or decoder.header is None:
                self._adopt_header(decoder.header)
            for chunk in chunks:
                flow = Flow.STOPPING if self._stop.older_than(DRAIN_SECONDS) else self._flow
                self._advance(pipeline.feed(chunk, decoder, flow), is_last=flow is Flow.STOPPING)
        self._status.note_alive()

    def _use_pause(self, pipeline: Pipeline[Batcher]) -> None:
        self._paused_at, flush_after = self._clock.monotonic(), self._settings.flush_after
        if pipeline.period_is_over:
            self._advance(pipeline.flush(final=True))
        elif flush_after is not None and self._paused_at - self._arrived_at >= flush_after:
            self._advance(pipeline.flush(final=False))
        else:
            self._advance(pipeline.pause(self._flow))

    def _end_turn(self, pipeline: Pipeline[Batcher]) -> None:
        self._note_halt(pipeline.halted)
        for output in self._outputs:
            output.check()
        if self._workers_wait:
            self._publish()
        else:
            self._publish_if_due()

    def _finish(self, pipeline: Pipeline[Batcher]) -> None:
        for batch in pipeline.flush(final=True):
            self._note_batch(batch)
        self._note_halt(pipeline.halted)

    def _must_leave(self, batcher: Batcher, *, is_flowing: bool) -> bool:
        """Kafka's held records are read again. Others are read on, to where their batch may end."""
        if self._is_kafka or not batcher.unused:
            return self._stop.older_than(DRAIN_SECONDS)
        is_backlog = is_flowing and self._flow is Flow.BACKLOG  # it gets there soon
        return self._stop.older_than(LAST_READ_SECONDS) and not is_backlog

    def _warn_of_unused(self, batcher: Batcher, cause: str) -> None:
        if batcher.unused and not self._is_kafka:
            log.warning(
                "the last %s records were read but not used, because %s. Their budget is unspent, "
                "so they may be sent again",
                f"{batcher.unused:,}",
                cause,
            )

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

    def _advance(self, batches: Iterable[Batch], *, is_last: bool = False) -> None:
        for batch in batches:
            self._note_batch(batch)
            self._stop.renew_once()
            if is_last or self._stop.older_than(DRAIN_SECONDS):
                self._publish()
                raise _Stopped

    def _note_batch(self, batch: Batch) -> None:
        update, spans = batch
        for stream, (_, end) in spans.items():
            self.offsets[stream] = end
            self._source.note_used(stream, end)
        if not self._is_kafka:
            self._label_order.note(update)
        self._updated_at = self._clock.time()
        self._meter.restart(self._source.health.waited)
        self._status.note_alive()
        self._publish_if_due()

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
        self._published_records = self.learner.state.records
        self.public_names.update(self.learner.encoding.names)
        self._fields.note()
        self._label_order.warn()
        self._warn_of_lost()
        now, stretch = self._clock.monotonic(), max(1, len(document) / LARGE_DOCUMENT_BYTES)
        self._due_at = now + self._settings.publish_interval * stretch
        self._status.publications += 1
        self._status.publishing_seconds += now - began

    def _warn_of_lost(self) -> None:
        if (lost := self.learner.state.lost) > self._logged_lost:
            log.warning(
                "%s records are lost, and %s in all: a worker claimed or skipped them, and no "
                "update came. They are not read again",
                *(f"{lost - self._logged_lost:,}", f"{lost:,}"),
            )
            self._logged_lost = lost

    def _commit(self, document: bytes) -> None:
        ledger = self._source.annotate(replace(self._ledger, offsets=dict(self.offsets)))
        if ledger == self._stored:  # so an input that is refused leaves the folder as it was
            self._claim(ledger)
            return
        self._ledger = ledger = replace(ledger, token=uuid.uuid4().hex)
        spec, state, raw = self._status.spec, self.learner.state, msgspec.Raw(document)
        learning = replace(spec.settings.learning, warm_start=None)
        checkpoint = Checkpoint(spec.fixed, state, ledger, raw, self._updated_at, learning=learning)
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
