"""A worker's loop: read, noise, claim, and only then send."""

import logging
import uuid
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import TypeVar

from msgspec.structs import replace

from streamdp.clock import Clock
from streamdp.errors import PrivacyError
from streamdp.kafka.background import RETRY_SECONDS, Background, Outage
from streamdp.kafka.client.base import Membership, Partition, UsedOffset, open_client
from streamdp.kafka.client.config import client_config
from streamdp.kafka.client.exceptions import GroupConflict, Rebalance, UnknownTopic, with_retries
from streamdp.kafka.feed import Feed
from streamdp.kafka.log_changes import Truncated, require_same_topics
from streamdp.kafka.offsets.scorer_group import refuse_scorers_commits, refuse_scorers_group
from streamdp.kafka.reader import Reader
from streamdp.kafka.topics.claims import Claim, ClaimsTopic, require_same_logs
from streamdp.kafka.values.decoder import Preparer, ValueDecoder
from streamdp.pipeline import worker_batcher
from streamdp.privacy.entropy import Entropy
from streamdp.schema.messages import Batch, Spans, Update
from streamdp.schema.spec import ModelSpec
from streamdp.sources.flow import FlowMeter
from streamdp.sources.rejections import RejectionLog
from streamdp.workers.link import Link, seal
from streamdp.workers.starts import opening_claims
from streamdp.workers.status import WorkerStatus

log = logging.getLogger(__name__)

T = TypeVar("T")

_POLL_SECONDS = 0.1
_HEARTBEAT_SECONDS = 0.25


class _Stopped(Exception):
    """Ends an assignment at once. The open batch is unclaimed, so it will be read again."""


class Worker:
    """Serves one assignment after another: each is a hold on some of the partitions.

    Whatever interrupts an assignment ends it, and its batcher goes with it. The held batch and the
    memory of correlated noise have records that may not have been claimed.
    """

    # These belong to the present assignment.
    _assignment: str
    _model_id: str
    _partitions: dict[str, Partition]
    _claimed: dict[str, Claim]

    def __init__(
        self, spec: ModelSpec, status: WorkerStatus, rejections: RejectionLog, clock: Clock
    ) -> None:
        settings = spec.settings
        assert settings.kafka.group
        self._spec, self._kafka = spec, settings.kafka
        self._status, self._rejections, self._clock = status, rejections, clock
        self._config, self._group = client_config(settings.kafka), settings.kafka.group
        self._client = open_client(self._config)
        self._preparer = Preparer(settings, self._config.registry)
        self._member = self._client.member(
            Membership(self._group, settings.kafka.topics, "workers")
        )
        self._claims = ClaimsTopic(self._client, self._group, create=True)
        self._link = Link(self._client, spec, clock)
        # Even with a seed, no two workers share their noise.
        self._entropy = Entropy(settings.privacy.seed, uuid.uuid4().int)
        self._connected = self._group_checked = False
        self._heartbeat_at = 0.0
        self.background = Background("worker", self._step, self._finish)

    def _step(self) -> None:
        if not self._connected:
            with_retries(lambda: self._client.partitions(self._kafka.topics))
            self._connected = True
        try:
            self._serve(self._join())
        except (Rebalance, _Stopped):
            pass
        except Truncated as error:
            raise PrivacyError(
                f"the log of {error.stream} was truncated or replaced below the offset already "
                "used. docs/kafka.md tells how to go on"
            ) from None
        except Outage as outage:
            self._status.note_trouble(str(outage))
            raise
        finally:
            self._status.end_assignment()

    def _finish(self) -> None:
        with closing(self._client), closing(self._link), closing(self._claims):
            self._member.leave()

    def _join(self) -> dict[str, Partition]:
        with suppress(Rebalance):
            self._member.keep_alive()  # so that this worker's own trouble holds up no rebalance
        self._partitions = self._client.partitions(self._kafka.topics)
        if not self._group_checked:
            # Before the claims topic is made, for which scorers would give up their own group.
            refuse_scorers_group(self._client, self._group)
            self._group_checked = True
        self._find_model()
        self._claims.catch_up()  # most of the reading, while nobody waits for this worker
        ids = {partition.topic: partition.topic_id for partition in self._partitions.values()}
        require_same_logs(self._claims.current, ids, self._kafka.accept_new_log)
        if share := self._take_share():
            self._open_assignment(share)
        return share

    def _take_share(self) -> dict[str, Partition]:
        """Commits are accepted from now until someone else may hold any of it."""
        partitions = self._partitions
        try:
            streams = self._member.join()
        except GroupConflict as shared:
            self._member.leave()
            raise Outage(f"{shared}, such as a `streamdp run` without --updates-topic") from None
        if not streams <= partitions.keys():  # some were added just now
            raise Rebalance(self._group)
        return {stream: partitions[stream] for stream in partitions if stream in streams}

    def _find_model(self) -> None:
        try:
            if self._link.find_model():
                return
        except UnknownTopic:
            pass
        raise Outage(
            f"the topic {self._kafka.model_topic!r} has no model for the group "
            f"{self._kafka.group!r} yet; start `streamdp run --updates-topic`"
        )

    def _open_assignment(self, share: dict[str, Partition]) -> None:
        link = self._link
        self._hear_from_learner()
        self._spec = link.learners_spec()
        commits = self._client.commits(self._group)
        refuse_scorers_commits(commits, self._group)
        self._claims.catch_up()
        opening = opening_claims(
            self._client,
            self._partitions,
            share,
            commits=commits,
            claims=self._claims.current,
            learned=link.model.offsets,
            from_beginning=bool(self._kafka.from_beginning),
        )
        self._assignment, self._model_id, self._claimed = uuid.uuid4().hex, link.model.id, {}
        self._require_same_topics(opening)
        self._claim(opening)
        self._claims.delete(share)
        # This lets the learner count what a former holder lost, even if no more records come.
        starts = {stream: claim.offset for stream, claim in opening.items()}
        if not starts.items() <= link.model.offsets.items():
            link.announce(starts)
            self._wait_for_learner()

    def _hear_from_learner(self) -> None:
        """An old model's positions would miss what one process has used since."""
        while True:
            greeting = self._link.announce({})
            self._wait_for_learner()
            if self._link.has_read(greeting):
                return

    def _serve(self, share: dict[str, Partition]) -> None:
        self._status.begin_assignment(list(share))
        while not share:
            self.background.stopping.wait(_POLL_SECONDS)
            self._keep_up()
        reading = open_client(self._config)
        starts = {stream: claim.offset for stream, claim in self._claimed.items()}
        feed = Feed(Reader(reading, share, starts, {}, grow=False), self._preparer)
        feed.background.start()
        try:
            self._read(feed)
        finally:
            feed.background.stop(timeout=0)

    def _read(self, feed: Feed) -> None:
        link, decoder, clock = self._link, ValueDecoder(), self._clock
        workers = len(self._partitions) / len(self._claimed)  # if the others have like shares
        batcher = worker_batcher(
            self._spec, lambda: link.model, self._entropy, self._rejections, clock, workers
        )
        earlier = self._status.records

        def pulse() -> None:
            self._status.waiting_records = max(0, earlier + batcher.read - self._status.records)
            self._status.note_feed(feed)
            self._keep_up()
            self._require_same_model()

        batcher.pulse = pulse
        flush_after, meter = self._spec.settings.service.flush_after, FlowMeter(clock)
        busy_at = clock.monotonic()
        while True:
            chunks = feed.take(_POLL_SECONDS)
            pulse()
            if not batcher.unused:
                meter.restart(feed.waited)
            flow, sums = meter.flow(feed.waited), self._status.sums
            for chunk in chunks:
                self._deliver(batcher.feed(chunk, decoder, flow))
            if chunks or feed.held_up:
                busy_at = clock.monotonic()
            elif flush_after is not None and clock.monotonic() - busy_at >= flush_after:
                self._deliver(batcher.flush(final=False))
            else:
                self._deliver(batcher.pause(flow))
            if self._status.sums != sums:
                meter.restart(feed.waited)

    def _deliver(self, batches: Iterable[Batch]) -> None:
        for update, spans in batches:
            self._keep_up()  # after a long freeze, this finds out before the batch is claimed
            self._require_same_model()
            self._claim_and_send(update, spans)
            self._wait_for_learner()
            self._require_same_model()

    def _claim_and_send(self, update: Update, spans: Spans) -> None:
        claimed = self._claimed
        spans = {stream: (claimed[stream].offset, end) for stream, (_, end) in spans.items()}
        message = seal(self._spec, self._link.model.id, update, spans)
        claims = {s: replace(claimed[s], offset=end) for s, (_, end) in spans.items()}
        self._require_same_topics(claims)
        # A batch's end follows from noisy answers, so only the present holder may show it.
        self._commit(claims)
        self._claim(claims)
        self._persist(lambda: self._link.send(message, spans))
        self._status.note_sum(update.records)

    def _require_same_topics(self, streams: Iterable[str]) -> None:
        """Clients fetch by name, so records could have come from a topic that was made again."""
        ids = {self._partitions[s].topic: self._partitions[s].topic_id for s in streams}
        self._persist(lambda: require_same_topics(self._client, ids))

    def _claim(self, claims: dict[str, Claim]) -> None:
        """A claim that is given up loses its records, so it outlasts a change of leader."""
        self._persist(lambda: self._claims.write(self._assignment, claims.values()))
        self._commit(claims)
        self._claimed |= claims

    def _commit(self, claims: dict[str, Claim]) -> None:
        """The group refuses it once someone else may hold a partition."""
        token = self._assignment
        offsets = {self._partitions[stream]: claim.offset for stream, claim in claims.items()}
        try:
            self._persist(lambda: self._member.commit(offsets, token))
        except Rebalance:
            # An earlier attempt may have landed while this worker held the share.
            uses = {UsedOffset(stream, claim.offset, token) for stream, claim in claims.items()}
            if not uses <= set(self._persist(lambda: self._client.commits(self._group))):
                raise

    def _persist(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except Rebalance:
                raise
            except Outage as outage:
                self._status.note_trouble(str(outage))
                self._clock.sleep(RETRY_SECONDS)

    def _require_same_model(self) -> None:
        model, learning = self._link.model, self._spec.settings.learning
        if (model.id, model.training.learning) != (self._model_id, learning):
            raise _Stopped

    def _wait_for_learner(self) -> None:
        """This bounds staleness: a worker is never more than one message ahead of the model."""
        with self._status.waiting():
            while not self._link.answered:
                self._link.follow(_POLL_SECONDS)
                self._keep_up()

    def _keep_up(self) -> None:
        """Raises Rebalance if the partitions must be divided anew."""
        if self.background.stopping.is_set():
            raise _Stopped
        now = self._clock.monotonic()
        self._status.note_alive()
        if now >= self._heartbeat_at:
            self._heartbeat_at = now + _HEARTBEAT_SECONDS
            self._member.keep_alive()
            self._link.follow()
