"""The Kafka sources of `streamdp run`: the workers' updates, or records that workers may have read.

Both keep their positions in the same state, so a folder can move from one to the other and back.
"""

from collections.abc import Collection
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from streamdp.errors import PrivacyError, SettingsError
from streamdp.kafka.cluster import CONNECT_SECONDS, Cluster, Missing, patiently
from streamdp.kafka.group import Commit, Group
from streamdp.kafka.journal import MAX_VALUE_BYTES, Journal
from streamdp.kafka.resume import Memo, replaced
from streamdp.kafka.source import KafkaSource
from streamdp.kafka.topics import Partition, list_partitions, topic_of
from streamdp.settings import InputSettings, Settings
from streamdp.sources.base import Position, Start
from streamdp.workers.claims import ClaimsTopic
from streamdp.workers.link import UPDATES_CONFIG

_WORKERS = "workers"  # in a learner's memo: the group of its workers


class UpdatesSource(KafkaSource):
    """Reads the updates topic alone. The offsets of the records are the workers' to claim."""

    largest_value = MAX_VALUE_BYTES

    def __init__(self, settings: Settings) -> None:
        kafka = self._workers = settings.kafka
        assert kafka.updates_topic
        self._topic = kafka.updates_topic
        self._record_ids: dict[str, str] = {}
        own = replace(
            kafka, topics=(self._topic,), group=f"{kafka.group}.learner", from_beginning=True
        )
        super().__init__(Settings(input=InputSettings(format="reports"), kafka=own))

    def memo(self, offsets: dict[str, int]) -> dict[str, Any]:
        memo = super().memo(offsets)
        # Workers move past the leader epochs that one process stored.
        memo["epochs"] = self._own(memo["epochs"])
        memo["topic_ids"] |= self._record_ids
        return memo | {_WORKERS: self._workers.group}

    def confirm(self, position: Position) -> bool:
        return super().confirm(replace(position, offsets=self._own(position.offsets)))

    def _take_hold(self, confirmed: Position, unconfirmed: Position | None) -> Start:
        _require_same_group(unconfirmed or confirmed, self._workers.group)
        self._record_ids = patiently(self._look_at_topics, CONNECT_SECONDS)
        start = super()._take_hold(
            replace(confirmed, offsets=self._own(confirmed.offsets)),
            unconfirmed and replace(unconfirmed, offsets=self._own(unconfirmed.offsets)),
        )
        kept = unconfirmed if unconfirmed and start.keep_unconfirmed else confirmed
        remade = self._remade_topics(Memo.of(kept))
        restarted = {stream: 0 for stream in kept.offsets if topic_of(stream) in remade}
        return start._replace(offsets=start.offsets | restarted)

    def _look_at_topics(self) -> dict[str, str]:
        with closing(Cluster(self._config)) as cluster:
            topics = self._workers.topics
            partitions = list_partitions(cluster, topics) if topics else {}
            Journal(cluster, self._topic, UPDATES_CONFIG).locate()
        return {partition.topic: partition.topic_id for partition in partitions.values()}

    def _remade_topics(self, memo: Memo) -> set[str]:
        ids = self._record_ids
        remade = {topic for topic in ids if memo.topic_ids.get(topic, "") not in ("", ids[topic])}
        for topic in sorted(remade):
            if f"{topic}@{ids[topic]}" not in self._workers.accept_new_log:
                raise replaced(topic, ids[topic])
        return remade

    def _own(self, by_stream: dict[str, int]) -> dict[str, int]:
        return {s: value for s, value in by_stream.items() if topic_of(s) == self._topic}


class RecordsSource(KafkaSource):
    """One process's records. It takes the claims of the group's workers for the group's offsets."""

    def _take_hold(self, confirmed: Position, unconfirmed: Position | None) -> Start:
        self._newest = unconfirmed or confirmed
        _require_same_group(self._newest, self._group_name)
        return super()._take_hold(confirmed, unconfirmed)

    def memo(self, offsets: dict[str, int]) -> dict[str, Any]:
        # These offsets are past the workers' claims, so the state is free of their group.
        return super().memo(offsets) | {_WORKERS: None}

    def _open_group(self, cluster: Cluster, instance: str) -> Group:
        # The state's own topic ids are checked, with a way on, when the source resumes.
        known = [f"{topic}@{id}" for topic, id in Memo.of(self._newest).topic_ids.items()]
        return _GroupWithClaims(
            cluster,
            self._group_name,
            instance,
            accepted=[*known, *self._settings.accept_new_log],
            had_workers=_WORKERS in self._newest.memo,
        )


class _GroupWithClaims(Group):
    def __init__(
        self,
        cluster: Cluster,
        name: str,
        instance: str,
        *,
        accepted: Collection[str],
        had_workers: bool,
    ) -> None:
        super().__init__(cluster, name, instance)
        self._claims = ClaimsTopic(cluster, name, create=False)
        self._accepted, self._had_workers = accepted, had_workers

    def offsets(self, partitions: Collection[Partition]) -> dict[str, Commit]:
        commits = super().offsets(partitions)
        try:
            self._claims.locate()
        except Missing:
            return commits
        except SettingsError:
            # Kafka denies a look at a topic without a right to it, whether or not it exists.
            if self._had_workers:
                raise
            return commits
        self._claims.catch_up()
        by_stream = {partition.stream: partition for partition in partitions}
        self._claims.require_same_logs(by_stream, self._accepted)
        for stream, claim in self._claims.greatest(by_stream).items():
            if stream not in commits or commits[stream].offset < claim.offset:
                commits[stream] = Commit(claim.offset, _WORKERS)
        return commits


def _require_same_group(position: Position, group: str | None) -> None:
    """Sums that the learner has not read yet are known only to their group and its claims."""
    if (before := position.memo.get(_WORKERS, group)) != group:
        raise PrivacyError(
            f"this state learned from the workers of the group {before!r}, and another group could "
            f"use their records again. Keep --group {before}"
        )
