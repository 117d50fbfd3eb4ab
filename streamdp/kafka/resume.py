"""Where to start, given the state, the group's offsets and the topics. It never rewinds."""

import logging
from typing import NamedTuple

import msgspec

from streamdp.errors import PrivacyError
from streamdp.kafka.cluster import Cluster
from streamdp.kafka.group import Commit
from streamdp.kafka.topics import (
    NEWEST,
    NO_EPOCH,
    OLDEST,
    Partition,
    epoch_ends,
    log_offsets,
    topic_of,
)
from streamdp.settings import KafkaSettings
from streamdp.sources.base import Position, Start

log = logging.getLogger(__name__)


class Memo(msgspec.Struct, frozen=True):
    """What is stored beside a position's offsets."""

    group: str = ""
    instance: str = ""  # the static member's id
    topic_ids: dict[str, str] = {}
    epochs: dict[str, int] = {}  # for each stream, the leader epoch of the last record used
    # Tokens of earlier unconfirmed positions that this one continues, if the group holds them.
    earlier: tuple[str, ...] = ()

    @classmethod
    def of(cls, position: Position) -> "Memo":
        return msgspec.convert(position.memo, cls)


class Resumption(NamedTuple):
    start: Start
    memo: Memo
    floor: dict[str, int]  # where the records begin that nobody has claimed
    skipped: int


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
        f"will not be sent again, add --accept-new-log {_truncation(topic_of(stream), offsets)}"
    )


def _truncation(topic: str, offsets: dict[str, int]) -> str:
    # It names this one event, so it is harmless if it stays in the settings.
    return f"{topic}@{sum(offset for s, offset in offsets.items() if topic_of(s) == topic)}"


def resume(
    cluster: Cluster,
    settings: KafkaSettings,
    partitions: dict[str, Partition],
    commits: dict[str, Commit],
    confirmed: Position,
    unconfirmed: Position | None,
) -> Resumption:
    """`commits` must have been read while holding all of the partitions."""
    ids = {partition.topic: partition.topic_id for partition in partitions.values()}
    ours = {unconfirmed.token, *Memo.of(unconfirmed).earlier} if unconfirmed else set()
    used = _in_these_logs(confirmed, ids)
    passed = any(c.offset > used.get(s, 0) and c.token not in ours for s, c in commits.items())
    kept = confirmed
    if unconfirmed and not passed and _claimable(unconfirmed, confirmed, ids, settings):
        kept = unconfirmed

    memo = Memo.of(kept)
    remade = {topic for topic in ids if _is_remade(memo, topic, ids)}
    for topic in sorted(remade):
        if f"{topic}@{ids[topic]}" not in settings.accept_new_log:
            raise replaced(topic, ids[topic])
        log.warning("reading the topic %r as a new log", topic)

    stored = _in_these_logs(kept, ids)
    ahead = {s: c.offset for s, c in commits.items() if c.offset > stored.get(s, 0)}
    offsets = {stream: commit.offset for stream, commit in commits.items()} | stored | ahead
    epochs = {s: epoch for s, epoch in memo.epochs.items() if s in stored and s not in ahead}
    oldest = log_offsets(cluster, partitions.values(), OLDEST)
    newest = log_offsets(cluster, partitions.values(), NEWEST)

    cut = _cut_short(cluster, partitions, offsets, epochs, oldest, newest)
    for stream in cut:
        topic = topic_of(stream)
        if topic not in remade and _truncation(topic, offsets) not in settings.accept_new_log:
            raise truncated(stream, offsets)
    for stream in cut:
        # The one case in which an offset goes down, and only to where no record is yet.
        offsets[stream], epochs[stream] = min(offsets[stream], newest[stream]), NO_EPOCH
        log.warning("the log of %s was truncated: going on at offset %d", stream, offsets[stream])

    skipped = 0
    for stream, partition in partitions.items():
        if stream not in offsets:
            from_start = settings.from_beginning or partition.topic in memo.topic_ids
            offsets[stream] = oldest[stream] if from_start else newest[stream]
            if partition.number == 0 and not from_start:
                log.info(
                    "starting at the newest record of %r; --from-beginning starts at the oldest",
                    partition.topic,
                )
        elif offsets[stream] < oldest[stream]:
            skipped += report_gap(stream, offsets[stream], oldest[stream])
            offsets[stream], epochs[stream] = oldest[stream], NO_EPOCH

    # A topic that was made again may have fewer partitions.
    offsets |= dict.fromkeys(kept.offsets.keys() - offsets.keys(), 0)
    keep = unconfirmed is None or kept is unconfirmed
    earlier = ours & {commit.token for commit in commits.values()} if keep else set()
    claimed = {s: max(used.get(s, 0), commits[s].offset if s in commits else 0) for s in partitions}
    return Resumption(
        start=Start(offsets, keep_unconfirmed=keep, rolled_back=bool(ahead)),
        memo=Memo(topic_ids=memo.topic_ids | ids, epochs=epochs, earlier=tuple(sorted(earlier))),
        floor={stream: min(claimed[stream], offsets[stream]) for stream in partitions},
        skipped=skipped,
    )


def report_gap(stream: str, offset: int, oldest: int) -> int:
    log.warning("%s: offsets %d to %d were deleted unread; skipping", stream, offset, oldest - 1)
    return oldest - offset


def _is_remade(memo: Memo, topic: str, ids: dict[str, str]) -> bool:
    return topic in ids and memo.topic_ids.get(topic, "") not in ("", ids[topic])


def _in_these_logs(position: Position, ids: dict[str, str]) -> dict[str, int]:
    """The offsets that still mean something. Those of a topic not read today are kept too."""
    memo = Memo.of(position)
    return {s: o for s, o in position.offsets.items() if not _is_remade(memo, topic_of(s), ids)}


def _claimable(
    unconfirmed: Position, confirmed: Position, ids: dict[str, str], settings: KafkaSettings
) -> bool:
    """Whether this group's offsets speak for all the records between the two positions."""
    readable = {s for s in _in_these_logs(unconfirmed, ids) if topic_of(s) in ids}
    moved = {s for s, offset in unconfirmed.offsets.items() if offset != confirmed.offsets.get(s)}
    return moved <= readable and Memo.of(unconfirmed).group == settings.group


def _cut_short(
    cluster: Cluster,
    partitions: dict[str, Partition],
    offsets: dict[str, int],
    epochs: dict[str, int],
    oldest: dict[str, int],
    newest: dict[str, int],
) -> list[str]:
    """The streams whose log lost records below the offset, even if it has grown back since."""
    within = [s for s in partitions if offsets.get(s, 0) >= oldest[s]]
    known = {partitions[s]: epochs[s] for s in within if epochs.get(s, NO_EPOCH) != NO_EPOCH}
    ends = epoch_ends(cluster, known)
    return [
        s for s in within if s in offsets and offsets[s] > min(newest[s], ends.get(s, newest[s]))
    ]
