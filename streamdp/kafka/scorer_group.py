"""Keeps scorers out of a learner's group, whose offsets say which records have been used."""

from typing import Any

from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor

from streamdp.errors import PrivacyError
from streamdp.kafka.claims_topic import claims_topic
from streamdp.kafka.clients import explained
from streamdp.kafka.usage import COMMIT_TOKEN


class ScorerAssignor(RoundRobinPartitionAssignor):  # type: ignore[misc]
    # Nobody else offers this name, so Kafka never lets scorers share a group with other readers.
    name = "streamdp-scorers"


def own_offsets(admin: Any, group: str) -> dict[Any, Any]:
    """The group's offsets. Raises PrivacyError if a learner or a worker has used the group."""
    with explained(f"the group {group!r}"):
        offsets: dict[Any, Any] = admin.list_group_offsets(group).get(group, {})
        has_token = any(COMMIT_TOKEN.fullmatch(each.metadata or "") for each in offsets.values())
        if has_token or claims_topic(group) in admin.list_topics():
            raise learners_group(group)
    return offsets


def learners_group(group: str) -> PrivacyError:
    return PrivacyError(
        f"the group {group!r} is a learner's or its workers', and a scorer would move its "
        "offsets. Give the scorer a --group of its own"
    )


def shared_group(group: str) -> PrivacyError:
    return PrivacyError(
        f"the group {group!r} is held by something other than scorers, such as a learner. "
        "Give the scorer a --group of its own"
    )
