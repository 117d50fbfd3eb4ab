"""Keeps scorers out of a learner's group, whose offsets say which records have been used."""

from contextlib import suppress

from streamdp.errors import PrivacyError, SettingsError
from streamdp.kafka.claims_topic import claims_topic
from streamdp.kafka.client import COMMIT_TOKEN, Client
from streamdp.kafka.refusals import Missing


def own_offsets(client: Client, group: str) -> dict[str, int]:
    """The group's offsets. Raises PrivacyError if a learner or a worker has used the group."""
    commits = client.commits(group)
    if any(COMMIT_TOKEN.fullmatch(commit.token) for commit in commits):
        raise learners_group(group)
    with suppress(Missing, SettingsError):  # Kafka denies a look, whether or not the topic exists
        client.partitions([claims_topic(group)])
        raise learners_group(group)
    return {commit.stream: commit.offset for commit in commits}


def learners_group(group: str) -> PrivacyError:
    return PrivacyError(
        f"the group {group!r} is a learner's or its workers', and a scorer would move its "
        "offsets. Give the scorer a --group of its own"
    )


def shared_group(group: str) -> PrivacyError:
    return PrivacyError(
        f"the group {group!r} is held by something else, such as a learner or another client. "
        "Give the scorer a --group of its own"
    )
