"""Where a worker starts on each partition of its share. It never rewinds."""

import logging
from collections import Counter
from collections.abc import Collection

from streamdp.kafka.client.base import COMMIT_TOKEN, Client, Partition, UsedOffset
from streamdp.kafka.log_changes import Truncated
from streamdp.kafka.topics.claims import Claim
from streamdp.sources.ledger import topic_of

log = logging.getLogger(__name__)


def opening_claims(
    client: Client,
    partitions: dict[str, Partition],
    share: dict[str, Partition],
    *,
    commits: Collection[UsedOffset],
    claims: Collection[Claim],
    learned: dict[str, int],
    from_beginning: bool,
) -> dict[str, Claim]:
    """`commits`, `claims` and `learned` must all have been read while holding the share."""
    greatest = {
        claim.stream: claim
        for claim in sorted(claims, key=lambda claim: claim.offset)
        if claim.stream in partitions and claim.topic_id == partitions[claim.stream].topic_id
    }
    foreign = {c.stream: c.offset for c in commits if not COMMIT_TOKEN.fullmatch(c.token)}
    sources = (
        {commit.stream: commit.offset for commit in commits if commit.stream not in foreign},
        {stream: claim.offset for stream, claim in greatest.items()},
        learned,
    )
    first_partitions = (
        dict(Counter(map(topic_of, partitions)))
        | dict(Counter(map(topic_of, learned)))
        | {topic_of(stream): claim.first_partitions for stream, claim in greatest.items()}
    )
    oldest = client.log_offsets(share.values(), "oldest")
    newest = client.log_offsets(share.values(), "newest")

    opening = {}
    for stream, partition in share.items():
        first = first_partitions[partition.topic]
        if used := [offsets[stream] for offsets in sources if stream in offsets]:
            start = max(used)
        elif from_beginning or partition.number >= first:
            start = oldest[stream]
        elif stream in foreign:
            start = foreign[stream]
            log.info("starting at the group's offset for %s, which is %d", stream, start)
        else:
            start = newest[stream]
            log.info("starting at the newest record of %s; see --from-beginning", stream)
        if foreign.get(stream, 0) > start:
            # It may hide a commit of streamdp's, so the records below it may have been used.
            log.warning(
                "%s: something else has moved the group's offset; skipping offsets %d to %d",
                *(stream, start, foreign[stream] - 1),
            )
            start = foreign[stream]
        if start > newest[stream]:
            raise Truncated(stream)
        opening[stream] = Claim(stream, start, partition.topic_id, first)
    return opening
