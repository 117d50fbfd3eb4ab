"""Detects and reports a log that was recreated, truncated or expired under its stored offsets."""

import logging
import time
from bisect import bisect_left
from contextlib import closing

from streamdp.errors import PrivacyError
from streamdp.kafka.background import Outage
from streamdp.kafka.client.base import NO_EPOCH, Client, Partition
from streamdp.sources.ledger import topic_of

log = logging.getLogger(__name__)

# How many offsets are read again to see which leader wrote them. The last few may be markers.
LOOK_BACK = 8
_TIMEOUT_SECONDS = 30


class Truncated(Exception):
    def __init__(self, stream: str) -> None:
        self.stream = stream


def epochs_below(client: Client, offsets: dict[Partition, int]) -> dict[str, int]:
    """Return the leader epoch of the last record below each offset, if it is within LOOK_BACK.

    A higher epoch than the stored one shows that the log was truncated and has grown back.
    """
    oldest = client.log_offsets(offsets, "oldest")
    stable = client.log_offsets(offsets, "stable")
    ends = {p.stream: min(offset, stable[p.stream]) for p, offset in offsets.items()}
    starts = {p: max(oldest[p.stream], ends[p.stream] - LOOK_BACK) for p in offsets}
    epochs, deadline = dict.fromkeys(ends, NO_EPOCH), time.monotonic() + _TIMEOUT_SECONDS
    with closing(client.consumer(starts)) as consumer:
        while len(done := [s for s in ends if consumer.position(s) >= ends[s]]) < len(ends):
            if time.monotonic() > deadline:
                raise Outage("the records at the stored offsets are slow to read")
            consumer.pause_only(done)
            for records in consumer.poll(0.1):
                deadline, stream = time.monotonic() + _TIMEOUT_SECONDS, records.stream
                if below := bisect_left(records.offsets, ends[stream]):
                    epochs[stream] = records.epochs[below - 1]
    return epochs


def require_same_topics(client: Client, topic_ids: dict[str, str]) -> dict[str, Partition]:
    """Return the topics' present partitions. Raises PrivacyError if a topic was recreated."""
    partitions = client.partitions(topic_ids)
    for partition in partitions.values():
        if topic_ids[partition.topic] not in ("", partition.topic_id):
            raise recreated_error(partition.topic, partition.topic_id)
    return partitions


def recreated_error(topic: str, topic_id: str) -> PrivacyError:
    return PrivacyError(
        f"the topic {topic!r} was deleted and made again, so the stored offsets do not fit it. If "
        f"it holds no record that was already used, add --accept-new-log {topic}@{topic_id}"
    )


def truncated_error(stream: str, offsets: dict[str, int]) -> PrivacyError:
    return PrivacyError(
        f"the log of {stream} was truncated below the offset already read. If the lost records "
        f"will not be sent again, add --accept-new-log {truncation_id(topic_of(stream), offsets)}"
    )


def truncation_id(topic: str, offsets: dict[str, int]) -> str:
    """Return the --accept-new-log value for this one truncation. It accepts no later one."""
    return f"{topic}@{sum(offset for s, offset in offsets.items() if topic_of(s) == topic)}"


def report_gap(stream: str, offset: int, oldest: int) -> int:
    log.warning("%s: offsets %d to %d were deleted unread; skipping", stream, offset, oldest - 1)
    return oldest - offset
