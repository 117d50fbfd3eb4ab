"""Reads which records a group has used, on any topic, from its commits and its workers' claims."""

from collections.abc import Collection
from contextlib import closing, suppress
from typing import NamedTuple, Protocol

from streamdp.errors import SettingsError
from streamdp.kafka.client.base import COMMIT_TOKEN, Client, End, Partition, UsedOffset
from streamdp.kafka.client.exceptions import AccessDenied, UnknownTopic
from streamdp.kafka.log_changes import epochs_below
from streamdp.kafka.topics.claims import Claim, ClaimsTopic
from streamdp.sources.ledger import topic_of

_CLAIM_TOKEN = "workers"


class Usage(NamedTuple):
    uses: frozenset[UsedOffset]
    topic_ids: dict[str, str]  # of the logs that the uses lie in


class Brokers(Protocol):
    """The queries that `resume` makes of Kafka."""

    def commits(self, group: str) -> Collection[UsedOffset]:
        """Return the group's offsets on every topic that is not hidden. Raises AccessDenied."""

    def claims(self, group: str) -> Collection[Claim]:
        """Return the claims of the group's workers. Raises SettingsError if access is denied."""

    def topic_id(self, topic: str) -> str | None:
        """Return the topic's id, or None if the topic is gone or hidden from this user."""

    def is_hidden(self, topic: str) -> bool:
        """Whether this user may not describe it. Kafka then leaves it out of a group's offsets."""

    def log_offsets(self, partitions: Collection[Partition], end: End) -> dict[str, int]: ...

    def epochs_below(self, offsets: dict[Partition, int]) -> dict[str, int]: ...


def group_usage(
    brokers: Brokers,
    commits: Collection[UsedOffset],
    claims: Collection[Claim],
    known: dict[str, str],
) -> Usage:
    """Merge a group's commits and claims. `known` has the ids of the state's topics, old and new.

    On any other topic, only what streamdp wrote counts.
    """
    commits = [u for u in commits if topic_of(u.stream) in known or COMMIT_TOKEN.fullmatch(u.token)]
    last_known = {topic_of(claim.stream): claim.topic_id for claim in claims} | known
    ids = {}
    for topic in {topic_of(u.stream) for u in commits} | {topic_of(c.stream) for c in claims}:
        live = brokers.topic_id(topic)
        ids[topic] = last_known.get(topic, "") if live is None else live
    uses = frozenset(commits).union(
        UsedOffset(claim.stream, claim.offset, _CLAIM_TOKEN)
        for claim in claims
        if claim.topic_id == ids[topic_of(claim.stream)]
    )
    return Usage(uses, {topic_of(use.stream): ids[topic_of(use.stream)] for use in uses})


class LiveBrokers:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.commits, self.log_offsets = client.commits, client.log_offsets

    def claims(self, group: str) -> Collection[Claim]:
        with closing(ClaimsTopic(self._client, group, create=False)) as topic:
            with suppress(UnknownTopic):
                topic.catch_up()
            return topic.current

    def topic_id(self, topic: str) -> str | None:
        try:
            partitions = self._client.partitions([topic])
        except (UnknownTopic, SettingsError):
            return None
        return next((partition.topic_id for partition in partitions.values()), None)

    def is_hidden(self, topic: str) -> bool:
        try:
            self._client.partitions([topic])
        except (UnknownTopic, AccessDenied) as error:
            return isinstance(error, AccessDenied)
        return False

    def epochs_below(self, offsets: dict[Partition, int]) -> dict[str, int]:
        return epochs_below(self._client, offsets) if offsets else {}
