"""Keeps scorers and learners in separate groups: a learner's offsets say which records are used."""

from collections.abc import Collection
from contextlib import suppress

from streamdp.errors import PrivacyError, SettingsError
from streamdp.kafka.client.base import COMMIT_TOKEN, SCORER_TOKEN, Client, UsedOffset, has_role
from streamdp.kafka.client.exceptions import UnknownTopic
from streamdp.kafka.topics.claims import claims_topic


def refuse_scorers_commits(commits: Collection[UsedOffset], group: str) -> None:
    """Raise if a scorer has committed: a learner would silently skip all that was scored."""
    if any(commit.token == SCORER_TOKEN for commit in commits):
        raise _scorers_group_error(group)


def refuse_scorers_group(client: Client, group: str) -> None:
    """Raise if scorers use the group. It does not join, so they are not disturbed."""
    refuse_scorers_commits(client.commits(group), group)
    if any(has_role(member, "scorers") for member in client.members(group) or ()):
        raise _scorers_group_error(group)


def refuse_workers_group(client: Client, group: str) -> None:
    """Raise if workers are members. Their commits may be hidden, and a join would stop them."""
    if any(has_role(member, "workers") for member in client.members(group) or ()):
        raise learners_group_error(group)


def scorer_commits(client: Client, group: str) -> list[UsedOffset]:
    """Return the group's offsets. Raises PrivacyError if a learner or a worker has used it."""
    commits = client.commits(group)
    if any(COMMIT_TOKEN.fullmatch(commit.token) for commit in commits):
        raise learners_group_error(group)
    # Kafka denies access whether or not the topic exists. Workers refuse a scorer's commits anyway.
    with suppress(UnknownTopic, SettingsError):
        client.partitions([claims_topic(group)])
        raise learners_group_error(group)
    return commits


def _scorers_group_error(group: str) -> PrivacyError:
    return PrivacyError(
        f"the group {group!r} is that of `streamdp serve`, whose offsets do not say what has been "
        "learned. Give the learner and the scorers a --group each"
    )


def learners_group_error(group: str) -> PrivacyError:
    return PrivacyError(
        f"the group {group!r} is a learner's or its workers', and a scorer would move its "
        "offsets. Give the scorer a --group of its own"
    )
