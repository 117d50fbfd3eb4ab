"""Where a worker starts on each partition of its share. It never rewinds."""

import logging
from collections import Counter

from streamdp.errors import PrivacyError
from streamdp.kafka.cluster import Cluster
from streamdp.kafka.group import Commit
from streamdp.kafka.topics import NEWEST, OLDEST, Partition, log_offsets, topic_of
from streamdp.workers.claims import Claim

log = logging.getLogger(__name__)


def opening_claims(
    cluster: Cluster,
    partitions: dict[str, Partition],
    share: dict[str, Partition],
    *,
    commits: dict[str, Commit],
    claims: dict[str, Claim],
    learned: dict[str, int],
    from_beginning: bool,
) -> dict[str, Claim]:
    """`commits`, `claims` and `learned` must all have been read while holding the share."""
    sources = (
        {stream: commit.offset for stream, commit in commits.items()},
        {stream: claim.offset for stream, claim in claims.items()},
        learned,
    )
    first_partitions = (
        dict(Counter(map(topic_of, partitions)))
        | dict(Counter(map(topic_of, learned)))
        | {topic_of(stream): claim.first_partitions for stream, claim in claims.items()}
    )
    oldest = log_offsets(cluster, share.values(), OLDEST)
    newest = log_offsets(cluster, share.values(), NEWEST)

    opening = {}
    for stream, partition in share.items():
        first = first_partitions[partition.topic]
        if used := [offsets[stream] for offsets in sources if stream in offsets]:
            start = max(used)
        elif from_beginning or partition.number >= first:
            start = oldest[stream]
        else:
            start = newest[stream]
            log.info("starting at the newest record of %s; see --from-beginning", stream)
        if start > newest[stream]:
            raise truncated(stream)
        opening[stream] = Claim(stream, start, partition.topic_id, first)
    return opening


def truncated(stream: str) -> PrivacyError:
    return PrivacyError(
        f"the log of {stream} was truncated or replaced below the offset already used. "
        "docs/scaling.md tells how to go on"
    )
