"""Membership of a consumer group, for a member that must hold every partition.

The coordinator accepts a commit only from a member of the current generation. So if a member
joins, holds all partitions and then reads the group's offsets, nobody else can move them before
one of its own commits fails.
"""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from kafka import errors
from kafka.protocol.consumer import (
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
    HeartbeatRequest,
    JoinGroupRequest,
    LeaveGroupRequest,
    OffsetCommitRequest,
    OffsetFetchRequest,
    SyncGroupRequest,
)
from kafka.protocol.metadata import FindCoordinatorRequest

from streamdp.errors import PrivacyError, SettingsError, StreamdpError
from streamdp.kafka.background import Outage
from streamdp.kafka.cluster import Cluster, check
from streamdp.kafka.config import Address
from streamdp.kafka.topics import Partition, by_topic
from streamdp.sources.ledger import stream_name

_MUST_REJOIN = (
    errors.RebalanceInProgressError,
    errors.IllegalGenerationError,
    errors.UnknownMemberIdError,
    errors.GroupIdNotFoundError,
)


class Rebalance(Outage):
    """This member must join again."""


class Use(NamedTuple):
    """A commit or a claim: someone may have used a stream's records below this offset."""

    stream: str
    offset: int
    token: str  # a commit's metadata


class Group:
    """`instance` is a static member's id, with which a restart takes its own place at once."""

    # The one name that every client offers. As the group's leader, this member takes everything.
    assignor = "range"

    def __init__(self, cluster: Cluster, name: str, instance: str) -> None:
        self._cluster = cluster
        self._name = name
        self._instance = instance
        self._coordinator: Address | None = None
        self._member = ""
        self._generation = -1

    def join(self, partitions: Collection[Partition]) -> None:
        """Hold all of these partitions, or raise PrivacyError."""
        if self._member:
            with contextlib.suppress(Rebalance):
                self.heartbeat()  # raises if a copy has taken this place: don't take it back
        # With a new member id, a commit of ours that is still on its way can no longer land.
        self._member = ""
        wanted = {partition.stream for partition in partitions}
        # A static member first gets its old share back. Only a second join divides them anew.
        if not any(wanted <= self._take_share(partitions) for _ in range(2)):
            raise self._shared()

    def offsets(self) -> list[Use]:
        """On every topic that this user may see."""
        request = OffsetFetchRequest(
            group_id=self._name, topics=None, require_stable=True, min_version=7, max_version=7
        )
        commits = []
        for topic in self._ask(request).topics:
            for answer in topic.partitions:
                self._check(answer.error_code)
                if answer.committed_offset >= 0:
                    stream = stream_name(topic.name, answer.partition_index)
                    commits.append(Use(stream, answer.committed_offset, answer.metadata or ""))
        return commits

    def commit(self, offsets: dict[Partition, int], token: str) -> None:
        Topic = OffsetCommitRequest.OffsetCommitRequestTopic

        def entry(partition: Partition) -> Any:
            return Topic.OffsetCommitRequestPartition(
                partition_index=partition.number,
                committed_offset=offsets[partition],
                committed_metadata=token,
            )

        uuids = {partition.topic: partition.uuid for partition in offsets}
        request = OffsetCommitRequest(
            **self._identity(),
            generation_id_or_member_epoch=self._generation,
            topics=[
                Topic(name=name, topic_id=uuids[name], partitions=entries)
                for name, entries in by_topic(offsets, entry)
            ],
            min_version=7,
            # From version 10, topics go by id, so old offsets cannot land on a new log.
            max_version=10 if all(uuids.values()) else 9,
        )
        for topic in self._ask(request).topics:
            for answer in topic.partitions:
                self._check(answer.error_code)

    def heartbeat(self) -> None:
        self._ask(HeartbeatRequest(**self._identity(), generation_id=self._generation))

    def leave(self) -> None:
        """A courtesy: otherwise the next instance waits for this one's session to expire."""
        if self._member:
            Member = LeaveGroupRequest.MemberIdentity
            member = Member(member_id=self._member, group_instance_id=self._instance)
            with contextlib.suppress(Outage, StreamdpError):
                self._ask(LeaveGroupRequest(group_id=self._name, members=[member], min_version=3))

    def _take_share(self, partitions: Collection[Partition]) -> set[str]:
        topics = sorted({partition.topic for partition in partitions})
        subscription = ConsumerProtocolSubscription(topics=topics, user_data=b"", version=0)
        Protocol = JoinGroupRequest.JoinGroupRequestProtocol
        session = self._cluster.config.session_seconds
        rebalance = session + 5  # a dead member's session must end before the rebalance does
        joined = self._ask(
            JoinGroupRequest(
                **self._identity(),
                session_timeout_ms=int(session * 1000),
                rebalance_timeout_ms=int(rebalance * 1000),
                protocol_type="consumer",
                protocols=[Protocol(name=self.assignor, metadata=subscription.encode())],
                min_version=5,
            ),
            rebalance,
        )
        self._member, self._generation = joined.member_id, joined.generation_id
        shares = [
            SyncGroupRequest.SyncGroupRequestAssignment(member_id=member, assignment=share.encode())
            for member, share in self._divide(joined.members, partitions).items()
        ]
        request = SyncGroupRequest(
            **self._identity(), generation_id=self._generation, assignments=shares, max_version=4
        )
        share = self._ask(request, rebalance).assignment
        held = ConsumerProtocolAssignment.decode(share).partitions() if share else []
        return {stream_name(*partition) for partition in held}

    def _divide(self, members: Sequence[Any], partitions: Collection[Partition]) -> dict[str, Any]:
        """Each member's share. Only the leader is told of any members."""
        everything = list(by_topic(partitions, lambda partition: partition.number))
        return {
            member.member_id: ConsumerProtocolAssignment(
                assigned_partitions=everything if member.member_id == self._member else [],
                user_data=b"",
                version=0,
            )
            for member in members
        }

    def _identity(self) -> dict[str, str]:
        return {
            "group_id": self._name,
            "member_id": self._member,
            "group_instance_id": self._instance,
        }

    def _ask(self, request: Any, extra_seconds: float = 0) -> Any:
        if self._coordinator is None:
            found = self._cluster.ask_any(
                lambda: FindCoordinatorRequest(key=self._name, key_type=0, max_version=3)
            )
            self._check(found.error_code)
            self._coordinator = Address(found.host, found.port)
        try:
            response = self._cluster.ask(self._coordinator, request, extra_seconds)
            self._check(getattr(response, "error_code", 0))
        except Outage:
            self._coordinator = None
            raise
        return response

    def _check(self, code: int) -> None:
        error = errors.for_code(code)
        if error in _MUST_REJOIN:
            raise Rebalance(f"the group {self._name!r} is rebalancing")
        if error is errors.FencedInstanceIdError:
            raise PrivacyError(
                f"an instance with a copy of this state folder took over the group {self._name!r}. "
                "Run only one of them"
            )
        if error in (errors.InconsistentGroupProtocolError, errors.GroupMaxSizeReachedError):
            raise self._shared()
        if error is errors.InvalidSessionTimeoutError:
            raise SettingsError("the broker does not allow this session.timeout.ms; set it with -X")
        check(code, f"the group {self._name!r}")

    def _shared(self) -> Exception:
        return PrivacyError(
            f"another member of the group {self._name!r} holds some of the partitions. "
            "One `streamdp run` must hold them all: stop the other, and start this one again"
        )
