"""Reads records for a scorer, as one member of a consumer group.

It reads in the same turns as a learner, so offsets and lag tell nothing of how long records are.
"""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from streamdp.errors import PrivacyError
from streamdp.kafka.client import base
from streamdp.kafka.client.base import SCORER_TOKEN, Client, Membership, Partition, open_client
from streamdp.kafka.client.config import ClientConfig
from streamdp.kafka.client.exceptions import GroupConflict, Rebalance, with_retries
from streamdp.kafka.log_changes import Truncated
from streamdp.kafka.offsets.scorer_group import refuse_workers_group, scorer_commits
from streamdp.kafka.reader import Piece, Reader
from streamdp.settings import KafkaSettings
from streamdp.sources.ledger import topic_of

log = logging.getLogger(__name__)

_MOVED = (
    "%s: starting at offset %d, which no scorer has committed. Records below it may have no score; "
    "to score them, move the group's offset back"
)


def _keyed(records: base.Records) -> list[Any]:
    return list(zip(records.keys, records.payloads(), strict=True))


class ScorerConsumer:
    def __init__(self, config: ClientConfig, client: Client, settings: KafkaSettings) -> None:
        assert settings.group
        self._config, self._client = config, client
        self._settings, self._group = settings, settings.group
        self._member = client.member(Membership(self._group, settings.topics, "scorers"))
        self._reader: Reader | None = None
        self._assignment: dict[str, Partition] | None = None
        self._done: dict[str, int] = {}  # where each stream's last turn ended
        self._uncommitted: dict[Partition, int] = {}
        self.finished = 0  # records in committed turns
        self._unfinished = self._in_turn = 0  # those taken since, and those in the open turn
        self._partitions = with_retries(lambda: client.partitions(settings.topics))

    def begin(self) -> int:
        """Check the group and commit its start. Return the largest partition count of a topic."""
        known = {topic_of(commit.stream) for commit in scorer_commits(self._client, self._group)}
        refuse_workers_group(self._client, self._group)
        new = [partition for partition in self._partitions.values() if partition.topic not in known]
        if new:
            # Committed at once, or a crash before the first output would move the start. It also
            # shows a learner whose group this is.
            from_now = not self._settings.from_beginning
            starts = self._client.log_offsets(new, "stable" if from_now else "oldest")
            with suppress(Rebalance):  # the group has members, so their offsets stand
                offsets = {partition: starts[partition.stream] for partition in new}
                self._client.alter_offsets(self._group, offsets, SCORER_TOKEN)
                if from_now:
                    log.info("scoring the records that come from now on; see --from-beginning")
        return max(Counter(map(topic_of, self._partitions)).values())

    def keep_alive(self) -> bool:
        """Whether it still holds its partitions. If not, what it took is another's to score."""
        if self._assignment is not None:
            with self._in_group():
                self._member.keep_alive()
        return self._assignment is not None

    def take(self) -> Piece | None:
        """Return the next (key, value) pairs."""
        if self._assignment is None:
            with self._in_group():
                self._join()
        else:
            self.keep_alive()
        try:
            piece = self._reader.read() if self._reader else None
        except (Truncated, PrivacyError):  # a new log, which a scorer may read from its start
            self._drop_assignment()
            return None
        count = len(piece.chunk.offsets) if piece else 0
        self._unfinished, self._in_turn = self._unfinished + count, self._in_turn + count
        if piece and self._assignment and piece.turn_end is not None:
            self._in_turn = 0
            stream = piece.chunk.stream
            self._done[stream] = self._uncommitted[self._assignment[stream]] = piece.turn_end
        return piece

    def commit(self) -> None:
        """Commit the completed turns. After a rebalance, the next owner reads them again."""
        if self._uncommitted:
            with self._in_group():
                self._member.commit(self._uncommitted, SCORER_TOKEN)
                self.finished += self._unfinished - self._in_turn
                self._uncommitted, self._unfinished = {}, self._in_turn

    @property
    def behind(self) -> bool:
        return self._reader is not None and self._reader.behind

    @property
    def waiting(self) -> str | None:
        return self._reader.waiting if self._reader else None

    def lag(self) -> dict[str, int]:
        return self._reader.lag(self._done) if self._reader else {}

    def close(self) -> None:
        self._member.leave()
        self._drop_assignment()

    @contextmanager
    def _in_group(self) -> Iterator[None]:
        try:
            yield
        except Rebalance:
            self._drop_assignment()
        except GroupConflict:
            raise PrivacyError(
                f"the group {self._group!r} is held by something else, such as a learner or "
                "another client. Give the scorer a --group of its own"
            ) from None

    def _join(self) -> None:
        client, group = self._client, self._group
        streams = self._member.join()
        commits = scorer_commits(client, group)  # a learner may have used the group meanwhile
        assigned = {
            s: p for s, p in client.partitions(self._settings.topics).items() if s in streams
        }
        if assigned:
            oldest = client.log_offsets(assigned.values(), "oldest")
            newest = client.log_offsets(assigned.values(), "newest")
            self._done = dict(oldest)
            for stream, offset, token in commits:
                if stream in assigned and offset <= newest[stream]:
                    self._done[stream] = offset
                    if token != SCORER_TOKEN and offset > oldest[stream]:
                        log.warning(_MOVED, stream, offset)
            reading = open_client(self._config)
            self._reader = Reader(reading, assigned, self._done, {}, grow=False, payloads=_keyed)
        self._assignment = assigned

    def _drop_assignment(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader, self._assignment, self._uncommitted = None, None, {}
        self._unfinished = self._in_turn = 0
