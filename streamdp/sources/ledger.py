"""The one record of what a state has used, of every input that it has ever read.

It is committed with the model. A source changes only its own entries, and all others are carried
along, so that nothing is forgotten by reading something else for a while.
"""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from streamdp.sources.runs import StoredRuns

_ABANDONED_KEPT = 16
# How the streams of files begin. No Kafka topic has a slash.
UNNAMED, APPENDED = "input/", "append/"
INHERITED = "origin/"  # before the stream of a file that the model of a warm start has used


class Framing(Struct, frozen=True):
    """The settings that decide which lines of a file are records."""

    format: str
    columns: tuple[str, ...] | None
    delimiter: str | None
    multiline: bool
    encoding: str | None = None
    escape: str | None = None


class OldCut(Struct, frozen=True):
    """An input's first records, as release 1.1 or 1.0 counted them: without rows of empty cells."""

    records: int = 0
    multiline: bool = False


STYLED_IDS = 200  # that are enough to show how an input writes its ids


def id_styles(ids: Iterable[str | None]) -> frozenset[int]:
    """For each id, four bits: whether it has digits, small letters, capitals and other marks."""
    kinds = "[0-9]", "[a-z]", "[A-Z]", "[^0-9a-zA-Z]"
    return frozenset(
        sum(bool(re.search(kind, each)) << bit for bit, kind in enumerate(kinds))
        for each in ids
        if each is not None
    )


class FileEntry(Struct, frozen=True):
    framing: Framing
    # A keyed hash of the used records. A state of format 1 has none, until it uses more of them.
    key: bytes = b""
    digest: bytes = b""
    old_cut: OldCut | None = None  # None if such a release wrote the entry
    sampled: int = 0  # the offset up to which the ledger's runs were taken
    unread: tuple[str, ...] | None = None  # the ignored names, if Parquet was read without them
    path: int = 0  # a keyed hash, if the input is one file
    parts: bytes = b""  # in place of `digest`, once it has been several: see used_parts.py
    history: int = 0  # how many of its records a backfill has used
    lasting: int = 0  # the slot at which that ended. Event ids up to there are never forgotten
    id_styles: frozenset[int] = frozenset()  # of that history's first events: see `id_styles`
    is_cut_short: bool = False  # that backfill had more to read


class KafkaEntry(Struct, frozen=True):
    group: str = ""  # where the offsets were committed
    workers: str = ""  # the group of workers that may have sent sums which were not read yet
    instance: str = ""  # the static member's id
    topic_ids: dict[str, str] = {}
    epochs: dict[str, int] = {}  # for each stream, the leader epoch of the last record used
    # Tokens of earlier unconfirmed ledgers that this one continues, if the group holds them.
    earlier: tuple[str, ...] = ()
    # Of the states behind a warm start, until their groups' usage has been taken over.
    origins: tuple["KafkaEntry", ...] = ()
    decodes_keys: bool = False  # Connect's decimals, to match the ids and people of a history
    matches_ids: bool = False  # a topic was seen to write its event ids as the history does

    @property
    def records_group(self) -> str:
        """The group that knows how far the records have been used."""
        return self.workers or self.group


class Ledger(Struct, frozen=True):
    offsets: dict[str, int] = {}  # for each stream, the offset of the first unused record
    files: dict[str, FileEntry] = {}
    kafka: KafkaEntry = KafkaEntry()
    with_workers: bool = False  # the last run read an updates topic
    token: str = ""  # unique to one commit
    # Tokens of steps that this state dropped. It has counted their people, so they are no rollback.
    abandoned: tuple[str, ...] = ()
    runs: StoredRuns = StoredRuns()  # of the used records of all files and pipes

    @property
    def tokens(self) -> tuple[str, ...]:
        """Under which this very ledger may stand in the group."""
        return (*self.kafka.earlier, self.token)

    @property
    def history(self) -> int:
        """The records that backfills have used."""
        return sum(entry.history for entry in self.files.values())

    @property
    def id_styles(self) -> frozenset[int]:
        return frozenset().union(*(entry.id_styles for entry in self.files.values()))

    @property
    def lasting(self) -> int:
        return max((entry.lasting for entry in self.files.values()), default=0)

    @property
    def is_inherited(self) -> bool:
        """A warm start has added records to it, whose event ids it may not have taken over."""
        return bool(self.kafka.origins) or any(name.startswith(INHERITED) for name in self.files)

    def unclaimed_since(self, confirmed: "Ledger") -> set[str]:
        """The Kafka streams that have moved. Until the group agrees, others may use them too."""
        return {
            stream
            for stream, offset in self.offsets.items()
            if offset != confirmed.offsets.get(stream) and topic_of(stream) in self.kafka.topic_ids
        }


def surviving(confirmed: Ledger, unconfirmed: Ledger | None, keep_unconfirmed: bool) -> Ledger:
    """The ledger that a start goes on from."""
    if unconfirmed is None:
        return confirmed
    if keep_unconfirmed:
        return unconfirmed
    abandoned = (*unconfirmed.abandoned, *unconfirmed.tokens)
    return replace(confirmed, abandoned=abandoned[-_ABANDONED_KEPT:])


def furthest(offsets: dict[str, int], more: Iterable[tuple[str, int]]) -> dict[str, int]:
    """For each stream, the greatest of its offsets."""
    greatest = dict(offsets)
    for stream, offset in more:
        greatest[stream] = max(offset, greatest.get(stream, 0))
    return greatest


def stream_name(topic: str, number: int) -> str:
    return f"{topic}:{number}"


def topic_of(stream: str) -> str:
    return stream.rpartition(":")[0]
