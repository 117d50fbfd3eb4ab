"""The claims topic: how far workers have used each partition. It survives a reset of the group.

A claim counts if its worker's commit stands in the group after it was written. The group accepts
commits only from a partition's present holder, so the next holder finds the commit or the claim.

Each assignment (one worker's partitions, between two joins) writes under keys of its own. Otherwise
compaction could keep a late, low claim of a former holder instead of the highest.
"""

import re
from collections.abc import Collection, Mapping

from msgspec import Struct

from streamdp import codec
from streamdp.errors import PrivacyError
from streamdp.kafka.background import Outage
from streamdp.kafka.client.base import Client, Entry
from streamdp.kafka.log_changes import recreated_error
from streamdp.kafka.topics.journal import Journal
from streamdp.sources.ledger import topic_of

# Small segments, since Kafka compacts only closed ones and a new worker reads the whole topic.
_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(1 << 20)}


class Claim(Struct, frozen=True):
    stream: str
    offset: int  # of the first record that is not claimed
    topic_id: str
    first_partitions: int  # how many the topic had when the group began to read it


def claims_topic(group: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", group) + ".claims"


def require_same_logs(
    claims: Collection[Claim], topic_ids: Mapping[str, str], accepted: Collection[str]
) -> None:
    """Raise if a claimed topic was recreated, unless it is `accepted` or has a claim since."""
    for topic, topic_id in topic_ids.items():
        claimed = {claim.topic_id for claim in claims if topic_of(claim.stream) == topic}
        if claimed and topic_id not in claimed and f"{topic}@{topic_id}" not in accepted:
            raise recreated_error(topic, topic_id)


class ClaimsTopic:
    def __init__(self, client: Client, group: str, *, create: bool) -> None:
        self._journal = Journal(client, claims_topic(group), _CONFIG if create else None)
        self.close = self._journal.close
        self._failed_writes = 0
        self._claims: dict[bytes | None, Claim] = {}

    def catch_up(self) -> None:
        journal = self._journal
        for key, value, _ in journal.catch_up():
            if value is None:
                self._claims.pop(key, None)
                continue
            try:
                self._claims[key] = codec.decode(value, Claim)
            except ValueError:
                raise PrivacyError(
                    f"the topic {journal.topic!r} holds something other than streamdp's claims"
                ) from None

    @property
    def current(self) -> list[Claim]:
        """The claims as of the last `catch_up`."""
        return list(self._claims.values())

    def write(self, assignment: str, claims: Collection[Claim]) -> None:
        writer = f"{assignment}.{self._failed_writes}"
        try:
            self._journal.append(
                Entry(f"{c.stream}/{writer}".encode(), codec.encode(c)) for c in claims
            )
        except Outage:
            self._failed_writes += 1  # it may yet land, and must not replace a later claim
            raise

    def delete(self, streams: Collection[str]) -> None:
        """Delete the claims last read on these streams. A committed claim must have passed them."""
        if keys := [key for key, claim in self._claims.items() if claim.stream in streams]:
            self._journal.append(Entry(key, None) for key in keys)
