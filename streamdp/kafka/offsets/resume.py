"""Decides where reading starts, from the ledger, the groups and the topics. It never rewinds.

All that the groups know goes into the ledger, whichever topics this run reads. So the ledger can
later be taken to another group, or to a file, and still tell what was used.
"""

import logging
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from streamdp.errors import PrivacyError, SettingsError
from streamdp.kafka.client.base import NO_EPOCH, Partition, UsedOffset
from streamdp.kafka.client.exceptions import AccessDenied
from streamdp.kafka.log_changes import recreated_error, report_gap, truncated_error, truncation_id
from streamdp.kafka.offsets.handover import Handover
from streamdp.kafka.offsets.scorer_group import refuse_scorers_commits
from streamdp.kafka.offsets.usage import Brokers, Usage, group_usage
from streamdp.kafka.topics.claims import Claim, claims_topic, require_same_logs
from streamdp.settings import KafkaSettings, Settings
from streamdp.sources.base import Start
from streamdp.sources.ledger import KafkaEntry, Ledger, furthest, surviving, topic_of

log = logging.getLogger(__name__)


class ResumePlan(NamedTuple):
    start: Start
    entry: KafkaEntry
    floor: dict[str, int]  # for each stream, the first offset that nobody has claimed
    skipped: int
    seen: frozenset[UsedOffset]
    read_usage: Callable[[], Usage]  # rereads the group that was joined
    overlapping: set[str]  # new topics in which only their ids tell the events of a history


def reader_settings(kafka: KafkaSettings) -> KafkaSettings:
    """Return the settings that `run` reads by. A learner reads updates, in a group of its own."""
    if kafka.updates_topic is None:
        return kafka
    group = f"{kafka.group}.learner"
    return replace(kafka, topics=(kafka.updates_topic,), group=group, from_beginning=True)


def resume(
    brokers: Brokers,
    settings: Settings,
    partitions: dict[str, Partition],
    confirmed: Ledger,
    unconfirmed: Ledger | None,
) -> ResumePlan:
    """Decide the starting offsets of `partitions`. Call it while holding all of them."""
    kafka, reader = settings.kafka, reader_settings(settings.kafka)
    entries = [confirmed.kafka, (unconfirmed or confirmed).kafka]
    _require_workers_group(entries, kafka.group)
    current = {partition.topic: partition.topic_id for partition in partitions.values()}
    for topic in set(kafka.topics) - current.keys():
        if (topic_id := brokers.topic_id(topic)) is not None:
            current[topic] = topic_id

    groups = _Groups(brokers, kafka, entries, current)
    uses: set[UsedOffset] = set()
    ids: dict[str, str] = {}
    for usage in groups.joined(), *groups.former():
        uses, ids = uses | usage.uses, ids | usage.topic_ids
    ids |= current
    assert kafka.group and reader.group
    if settings.privacy.person or settings.privacy.remembered_slots:
        # Use of a topic that this run does not read would show that the counts have rolled back.
        groups.require_all_topics(kafka.group)

    keep = unconfirmed is None or _may_keep(unconfirmed, confirmed, uses, ids, kafka, partitions)
    kept = surviving(confirmed, unconfirmed, keep)
    recreated = {topic for topic in ids if _is_recreated(kept, topic, ids)}
    for topic in sorted(recreated):
        if f"{topic}@{ids[topic]}" not in kafka.accept_new_log:
            raise recreated_error(topic, ids[topic])
        log.warning("reading the topic %r as a new log", topic)

    if settings.learning.warm_start and not kafka.from_beginning:
        _require_offsets_since_origin(kept, kafka, groups)

    stored = _valid_offsets(kept, ids)
    offsets = _furthest(stored, uses)
    passed = _passed(stored, uses, kept.abandoned)
    if settings.privacy.person is not None:
        _refuse_other_models_group(passed, current | kept.kafka.topic_ids)

    epochs = {s: e for s, e in kept.kafka.epochs.items() if s in stored and stored[s] == offsets[s]}
    logs = _Logs(brokers, partitions, offsets, epochs)
    logs.handle_truncations(recreated, kafka.accept_new_log)
    handover, known = Handover(settings, kept), kept.kafka.topic_ids
    from_oldest = reader.from_beginning or handover.starts_at_oldest
    skipped = logs.fill_gaps(current.keys() if from_oldest else known)
    new = [stream for stream in partitions if topic_of(stream) not in known]
    unread = {s: logs.newest[s] - offsets[s] for s in new if logs.newest[s] > offsets[s]}
    skips = any(offsets[s] > logs.oldest[s] for s in new)
    if kafka.updates_topic:  # its workers are yet to look at their topics
        skips = not (handover.is_first and (kafka.from_beginning or groups.topics_with_offsets()))
        unread = {} if skips else dict.fromkeys(partitions, 1)
    overlapping = handover.check(unread, skips=skips)
    # A recreated topic may have fewer partitions.
    offsets |= dict.fromkeys(kept.offsets.keys() - offsets.keys(), 0)

    continued = set(kept.tokens) if kept is unconfirmed else set()
    claimed = _furthest(_valid_offsets(confirmed, ids), uses)
    return ResumePlan(
        start=Start(offsets, keep_unconfirmed=keep, rolled_back=bool(passed)),
        entry=KafkaEntry(
            group=reader.group,
            # One process goes on past the workers' claims, which frees the state of their group.
            workers=kafka.group if kafka.updates_topic else "",
            topic_ids=kept.kafka.topic_ids | ids,
            epochs=epochs,
            earlier=tuple(sorted(continued & {use.token for use in uses})),
            decodes_keys=handover.is_first
            or any(entry.decodes_keys for entry in (kept.kafka, *kept.kafka.origins)),
            matches_ids=kept.kafka.matches_ids or bool(overlapping),  # or it is never committed
        ),
        floor={stream: min(claimed.get(stream, 0), offsets[stream]) for stream in offsets},
        skipped=skipped,
        seen=frozenset(uses),
        read_usage=groups.joined,
        overlapping=overlapping,
    )


class _Groups:
    """Reads the consumer groups that may know of used records which the ledger does not."""

    def __init__(
        self,
        brokers: Brokers,
        kafka: KafkaSettings,
        entries: list[KafkaEntry],
        current: dict[str, str],
    ) -> None:
        self._brokers, self._kafka, self._current = brokers, kafka, current
        self._entries = [each for entry in entries for each in (entry, *entry.origins)]
        self._stored_ids = entries[0].topic_ids | entries[1].topic_ids
        self._known = self._stored_ids | current

    def joined(self) -> Usage:
        kafka, group = self._kafka, reader_settings(self._kafka).group
        assert group
        # A learner does not skip to the claims: the sums behind them are on their way to it.
        claims = () if kafka.updates_topic else self._claims(group)
        # `resume` checks the ledger's own topic ids, and asks for the same --accept-new-log.
        accepted = [f"{topic}@{id}" for topic, id in self._stored_ids.items()]
        require_same_logs(claims, self._current, [*accepted, *kafka.accept_new_log])
        commits = self._brokers.commits(group)
        refuse_scorers_commits(commits, group)
        return group_usage(self._brokers, commits, claims, self._known)

    def topics_with_offsets(self) -> set[str]:
        """Return the topics with offsets in the group of the records: with workers, theirs."""
        assert self._kafka.group
        return set(self._usage_of(self._kafka.group, "the group").topic_ids)

    def former(self) -> list[Usage]:
        """Return the usage of former groups. They are read only once, so nothing may be hidden."""
        usages = []
        for group in sorted({e.records_group for e in self._entries} - {"", self._kafka.group}):
            usages.append(self._usage_of(group, "this state's former group"))
            self.require_all_topics(group)
        return usages

    def require_all_topics(self, group: str) -> None:
        topics = {t for e in self._entries if e.records_group == group for t in e.topic_ids}
        for topic in sorted(topics - self._current.keys()):
            if self._brokers.is_hidden(topic):
                raise _access_error(
                    f"the offsets of the group {group!r} for the earlier topic {topic!r}",
                    "Describe on that topic, even if it was deleted",
                )

    def _usage_of(self, group: str, called: str) -> Usage:
        try:
            commits = self._brokers.commits(group)
        except AccessDenied:
            raise _access_error(f"{called} {group!r}", "Describe on that group") from None
        return group_usage(self._brokers, commits, self._claims(group), self._known)

    def _claims(self, group: str) -> Collection[Claim]:
        try:
            return self._brokers.claims(group)
        except SettingsError:
            # Kafka denies access to a topic without an ACL, whether or not it exists. Most groups
            # have no workers, and their users no such ACL.
            topic = claims_topic(group)
            had_workers = any(entry.workers == group for entry in self._entries)
            if had_workers or self._brokers.topic_id(topic) is not None:
                raise _access_error(
                    f"the claims of the workers of the group {group!r}",
                    f"Read on the topic {topic!r}",
                ) from None
            return ()


def _access_error(what: str, right: str) -> PrivacyError:
    return PrivacyError(
        f"this user may not read {what}, so streamdp cannot tell which records were used there. "
        f"Grant it {right}, and start again"
    )


class _Logs:
    """Adjusts offsets and leader epochs, in place, to fit the logs that are to be read."""

    def __init__(
        self,
        brokers: Brokers,
        partitions: dict[str, Partition],
        offsets: dict[str, int],
        epochs: dict[str, int],
    ) -> None:
        self._brokers, self._partitions = brokers, partitions
        self._offsets, self._epochs = offsets, epochs
        self.oldest = brokers.log_offsets(partitions.values(), "oldest")
        self.newest = brokers.log_offsets(partitions.values(), "newest")

    def handle_truncations(self, recreated: Collection[str], accepted: Collection[str]) -> None:
        offsets, cut = self._offsets, self._truncated_streams()
        for stream in cut:
            topic = topic_of(stream)
            if topic not in recreated and truncation_id(topic, offsets) not in accepted:
                raise truncated_error(stream, offsets)
        for stream in cut:
            # The one case in which an offset goes down, and only to where no record is yet.
            offsets[stream] = offset = min(offsets[stream], self.newest[stream])
            self._epochs.pop(stream, None)
            log.warning("the log of %s was truncated: going on at offset %d", stream, offset)

    def fill_gaps(self, from_start: Collection[str]) -> int:
        """Give each partition an offset, and return how many offsets were deleted unread."""
        offsets, skipped = self._offsets, 0
        for stream, partition in self._partitions.items():
            oldest = self.oldest[stream]
            if stream in offsets:
                if offsets[stream] < oldest:
                    skipped += report_gap(stream, offsets[stream], oldest)
                    offsets[stream] = oldest
                    self._epochs.pop(stream, None)
            elif partition.topic in from_start:
                offsets[stream] = oldest
            else:
                offsets[stream] = self.newest[stream]
                if partition.number == 0:
                    log.info(
                        "starting at the newest record of %r; --from-beginning starts at the "
                        "oldest",
                        partition.topic,
                    )
        return skipped

    def _truncated_streams(self) -> list[str]:
        """Return the streams whose log lost records below the offset, even if it grew back."""
        offsets, epochs = self._offsets, self._epochs
        within = [s for s in self._partitions if offsets.get(s, -1) >= self.oldest[s]]
        known = [s for s in within if epochs.get(s, NO_EPOCH) != NO_EPOCH]
        found = self._brokers.epochs_below({self._partitions[s]: offsets[s] for s in known})
        rewritten = {stream for stream, epoch in found.items() if epoch > epochs[stream]}
        return [s for s in within if offsets[s] > self.newest[s] or s in rewritten]


def _require_workers_group(entries: list[KafkaEntry], group: str | None) -> None:
    """Refuse to leave the workers' group: only a `run` that holds it shows that they are gone."""
    for entry in entries:
        if entry.workers not in ("", group):
            raise PrivacyError(
                f"this state learned from the workers of the group {entry.workers!r}, and another "
                f"group could use their records again. Keep --group {entry.workers}"
            )


def _require_offsets_since_origin(kept: Ledger, kafka: KafkaSettings, groups: _Groups) -> None:
    """Refuse a warm start if neither a state nor the group shows what was used after the model."""
    # Offsets in a topic that the state has never met are those of the old model.
    inherited = {topic_of(s) for s in kept.offsets if "/" not in s} - kept.kafka.topic_ids.keys()
    to_read = inherited & {*kafka.topics} if kafka.topics else inherited
    unknown = to_read and to_read - groups.topics_with_offsets()
    # A learner need not be told its workers' topics, and one of the model's held their sums.
    if unknown and (kafka.topics or unknown == inherited):
        raise PrivacyError(
            f"the group {kafka.group!r} has no offsets for the topic {min(unknown)!r}, so it "
            "cannot tell which records were used after the model of --warm-start. Give "
            "--warm-start that model's state folder, keep its group, or move this one to the end "
            "of the topic. If none were used, add --from-beginning"
        )


def _may_keep(
    unconfirmed: Ledger,
    confirmed: Ledger,
    uses: Collection[UsedOffset],
    ids: dict[str, str],
    kafka: KafkaSettings,
    partitions: dict[str, Partition],
) -> bool:
    """Whether a commit in this group will show that nobody else used the unconfirmed records."""
    if _passed(_valid_offsets(confirmed, ids), uses, unconfirmed.tokens):
        return False
    if not (moved := unconfirmed.unclaimed_since(confirmed)):
        return True
    entry, learner = unconfirmed.kafka, kafka.updates_topic is not None
    if (entry.group, bool(entry.workers)) != (reader_settings(kafka).group, learner):
        return False
    # A learner's records were claimed by its workers.
    to_claim = moved & partitions.keys() if learner else moved
    return to_claim <= partitions.keys() & _valid_offsets(unconfirmed, ids).keys()


def _refuse_other_models_group(passed: Collection[str], known: Collection[str]) -> None:
    """Refuse use seen only on unknown topics: it may be this model's since a backup, or not."""
    topics = sorted({topic_of(stream) for stream in passed})
    if topics and not any(topic in known for topic in topics):
        raise PrivacyError(
            f"the group has used records of the topic {topics[0]!r} that this state has not "
            "counted, so the cap for each person cannot be kept. If another model used them, "
            "delete that topic's offsets from the group"
        )


def _passed(offsets: dict[str, int], uses: Iterable[UsedOffset], ours: Collection[str]) -> set[str]:
    """Return the streams that were used beyond `offsets`, under a token that is not `ours`."""
    return {u.stream for u in uses if u.offset > offsets.get(u.stream, 0) and u.token not in ours}


def _furthest(offsets: dict[str, int], uses: Collection[UsedOffset]) -> dict[str, int]:
    return furthest(offsets, sorted((use.stream, use.offset) for use in uses))


def _is_recreated(ledger: Ledger, topic: str, ids: dict[str, str]) -> bool:
    return topic in ids and ledger.kafka.topic_ids.get(topic, "") not in ("", ids[topic])


def _valid_offsets(ledger: Ledger, ids: dict[str, str]) -> dict[str, int]:
    """Return the ledger's offsets, without those in topics that were recreated since."""
    return {s: o for s, o in ledger.offsets.items() if not _is_recreated(ledger, topic_of(s), ids)}
