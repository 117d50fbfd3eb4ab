"""What is said when a log was replaced, truncated or deleted under its stored offsets."""

import logging

from streamdp.errors import PrivacyError
from streamdp.kafka.topics import Partition
from streamdp.sources.ledger import topic_of

log = logging.getLogger(__name__)


def require_same_topics(partitions: dict[str, Partition], topic_ids: dict[str, str]) -> None:
    for partition in partitions.values():
        if topic_ids[partition.topic] not in ("", partition.topic_id):
            raise replaced(partition.topic, partition.topic_id)


def replaced(topic: str, topic_id: str) -> PrivacyError:
    return PrivacyError(
        f"the topic {topic!r} was deleted and made again, so the stored offsets do not fit it. If "
        f"it holds no record that was already used, add --accept-new-log {topic}@{topic_id}"
    )


def truncated(stream: str, offsets: dict[str, int]) -> PrivacyError:
    return PrivacyError(
        f"the log of {stream} was truncated below the offset already read. If the lost records "
        f"will not be sent again, add --accept-new-log {truncation(topic_of(stream), offsets)}"
    )


def truncation(topic: str, offsets: dict[str, int]) -> str:
    """It names this one event, so it is harmless if it stays in the settings."""
    return f"{topic}@{sum(offset for s, offset in offsets.items() if topic_of(s) == topic)}"


def report_gap(stream: str, offset: int, oldest: int) -> int:
    log.warning("%s: offsets %d to %d were deleted unread; skipping", stream, offset, oldest - 1)
    return oldest - offset
