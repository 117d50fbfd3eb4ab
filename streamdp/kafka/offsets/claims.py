"""Commits stored offsets to the consumer group, so that nobody uses their records again."""

import contextlib
import threading
import time
from collections.abc import Collection

from streamdp.errors import PrivacyError
from streamdp.kafka.background import Background, Outage
from streamdp.kafka.client.base import Client, Member, Partition
from streamdp.kafka.client.exceptions import Fenced, GroupConflict, Rebalance
from streamdp.kafka.log_changes import require_same_topics
from streamdp.kafka.offsets.resume import ResumePlan
from streamdp.sources.ledger import Ledger, topic_of

_POLL_SECONDS = 0.25
# Commits are repeated, as a client may not report that it was fenced or lost its coordinator.
_REPEAT_SECONDS = 2.0
_CONFIRM_SECONDS = 0.5
_EXPIRY_SECONDS = 2.0  # beyond its session, for the broker to drop a member


def join_exclusively(member: Member, streams: Collection[str]) -> None:
    # A static member first gets its old assignment back. Once it has left, it gets a new one.
    with contextlib.suppress(GroupConflict):
        for _ in range(2):
            if member.join() >= set(streams):
                return
            member.leave()
    raise PrivacyError(
        f"another member of the group {member.group!r} holds some of the partitions. "
        "One `streamdp run` must hold them all: stop the other, and start this one again"
    )


class Claims:
    """Commits ledgers to a group that was just joined, and stays a member, on its own thread.

    If anyone else commits past the plan's floor, they may have used this instance's records, or
    counted its people, so it stops with a PrivacyError.
    """

    def __init__(
        self,
        client: Client,
        group: Member,
        held: dict[str, Partition],
        plan: ResumePlan,
        session_seconds: float,
    ) -> None:
        self._session_seconds = session_seconds
        self._client, self._group, self._held = client, group, held
        self._seen, self._read_usage = plan.seen, plan.read_usage
        self._floor = dict(plan.floor)
        self._topics = {partition.topic: partition.topic_id for partition in held.values()}
        self._checked = True  # the group's offsets were read under the present membership
        self._in_group: Ledger | None = None  # committed under the present membership
        self._sent: set[str] = set()  # tokens of commits that may have landed
        self._in_doubt = False  # one of them may still be on its way
        self._repeat_at = 0.0
        self._changed = threading.Condition()
        self._wanted: Ledger | None = None
        self._claimed: Ledger | None = None
        self.background = Background("kafka-group", self._step, self._finish)

    def confirm(self, ledger: Ledger) -> bool:
        with self._changed:
            self._wanted = ledger
            self._changed.notify_all()
            claimed = self._changed.wait_for(lambda: self._claimed == ledger, _CONFIRM_SECONDS)
        if not claimed:
            self.background.raise_failure()
        return claimed

    def close(self) -> None:
        with self._changed:
            self.background.stopping.set()
            self._changed.notify_all()
        self.background.stop(timeout=0.5)

    def _step(self) -> None:
        with self._changed:
            self._changed.wait_for(self._has_work, _POLL_SECONDS)
            ledger = self._wanted
        if self.background.stopping.is_set():
            return
        streams = self._streams_to_claim(ledger) if ledger else []
        try:
            if not self._checked or not self._held.keys() >= set(streams):
                self._rejoin(streams)
            self._group.keep_alive()
            if ledger and (ledger != self._in_group or time.monotonic() >= self._repeat_at):
                self._commit(ledger, streams)
        except Outage as outage:
            self._checked = False
            if not isinstance(outage, Rebalance):
                raise
        except Fenced:
            if self._is_replaced():
                raise

    def _is_replaced(self) -> bool:
        """A client that rejoins after a stall can fence itself, with a join that it has given up.

        Nobody keeps that member alive, so unlike another instance it is gone after a session.
        """
        self._checked = False
        self._group.leave()
        self.background.outage = f"waiting to see who holds the group {self._group.group!r}"
        self.background.stopping.wait(self._session_seconds + _EXPIRY_SECONDS)
        return bool(self._client.members(self._group.group))

    def _streams_to_claim(self, ledger: Ledger) -> list[str]:
        """Return the held streams, and those that were added and read since the last join."""
        return [
            stream
            for stream, offset in ledger.offsets.items()
            if stream in self._held or (offset and topic_of(stream) in self._topics)
        ]

    def _has_work(self) -> bool:
        stopping = self.background.stopping.is_set()
        return stopping or not self._checked or self._wanted != self._in_group

    def _rejoin(self, streams: Collection[str]) -> None:
        # The offsets may have been reset meanwhile, so even an old ledger is committed again.
        self._checked, self._in_group = False, None
        held = require_same_topics(self._client, self._topics)
        if not held.keys() >= set(streams):
            raise Outage("the brokers do not agree on a topic's partitions yet")
        join_exclusively(self._group, held)
        for stream, offset, token in self._read_usage().uses - self._seen:
            if token not in self._sent and offset > self._floor.get(stream, 0):
                raise PrivacyError(
                    f"someone else moved the group's offset for {stream} past this instance, and "
                    "may have used the same records. Start it again, and it will skip them"
                )
        self._held, self._checked = held, True

    def _commit(self, ledger: Ledger, streams: Collection[str]) -> None:
        offsets = {stream: ledger.offsets[stream] for stream in streams}
        # Clients fetch by name, so the records could have come from a recreated topic.
        require_same_topics(self._client, self._topics)
        self._sent.add(ledger.token)
        try:
            self._group.commit({self._held[s]: offsets[s] for s in streams}, ledger.token)
        except Outage as outage:
            self._in_doubt |= not isinstance(outage, Rebalance)
            raise
        if self._in_doubt:
            # An earlier attempt that landed late would lower the offsets. Rejoining fences it.
            self._group.leave()
            self._in_doubt = self._checked = False
            return
        self._floor |= offsets
        self._repeat_at = time.monotonic() + _REPEAT_SECONDS
        self._sent = {ledger.token}
        with self._changed:
            self._in_group = self._claimed = ledger
            self._changed.notify_all()

    def _finish(self) -> None:
        with contextlib.closing(self._client):
            self._group.leave()
