"""Reads files through before a run does, to compare their records with used ones."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from streamdp.errors import PrivacyError, StreamdpError
from streamdp.sources.contents import content_digests
from streamdp.sources.fingerprint import DIGEST_BYTES, Fingerprint
from streamdp.sources.ledger import OldCut
from streamdp.sources.lines import NO_LINES, Lines
from streamdp.sources.parts import Part
from streamdp.sources.records import Reader, chunks_of
from streamdp.sources.repeats import RepeatCheck, line_digests
from streamdp.sources.runs import LENGTHS, Digests, Sample, Sampler, StoredRuns, digests_of
from streamdp.sources.table import Table, is_parquet
from streamdp.sources.used_parts import TELLING_RECORDS, UsedPart, UsedParts


class Unfinished(NamedTuple):
    """A part that may hold unused records."""

    place: int  # in the list of parts
    part: Part
    used: UsedPart = UsedPart(0, b"")
    old_cut: OldCut = OldCut()
    opening: Digests = digests_of(())  # of the contents of its first records, if they are unused


def check_file(table: Table, todo: Unfinished, check: RepeatCheck) -> None:
    try:
        with table.reading(todo.part, old_cut=todo.old_cut) as reader:
            check.check_opening(todo.opening)
            deque(_checked(reader, check, 0), maxlen=0)
    except PrivacyError:
        raise
    except StreamdpError:  # the second reading meets it too, after the records before it
        return


def check_parts(
    table: Table, todos: Iterable[Unfinished], check: RepeatCheck, account: UsedParts
) -> None:
    """Each is also compared with those before it. A damaged one stops the run before it begins."""
    # A whole copy shows also where its records are too few or too alike to give a run.
    wholes = {used.digest: index for index, used in account.present.items()}
    for todo in todos:
        fingerprint, count = Fingerprint(account.key, b"", 0), 0
        with table.reading(todo.part, old_cut=todo.old_cut) as reader:
            first = check.begin_part(todo.used.records)
            check.check_opening(todo.opening)
            for records in _checked(reader, check, first):
                fingerprint.add(records.texts, ended=False)
                count += len(records.texts)
        if count >= TELLING_RECORDS and not check.has_event_ids:
            fingerprint.mark(count)
            original = wholes.setdefault(fingerprint.digest[:DIGEST_BYTES], todo.place)
            if original != todo.place:
                raise PrivacyError(
                    f"{todo.part.path} repeats records, since it is a copy of "
                    f"{table.parts[original].path}. That would spend their budget twice, so take "
                    "it out. If its records merely look like those, pass --new-records"
                )


def check_parquet(
    table: Table, todos: Iterable[Unfinished], check: RepeatCheck, unread: Collection[str] | None
) -> None:
    """As an earlier run would have read them, which ignored other columns."""
    for todo in todos:
        if is_parquet(todo.part):
            with table.reading(todo.part, unread=unread) as reader:
                deque(_checked(reader, check, check.begin_part(todo.used.records)), maxlen=0)


def with_runs_of_used(runs: StoredRuns, table: Table, account: UsedParts) -> StoredRuns:
    """Release 1.1 kept none of the file that it read."""
    [(index, used)] = account.present.items()
    sampler, count = Sampler(Sample(runs)), 0
    with table.reading(table.parts[index], old_cut=account.cut_of(used)) as reader:
        for texts, _ in chunks_of(reader):
            if texts := texts[: used.records - count]:
                sampler.add(line_digests(texts))
                sampler.note_used(count := count + len(texts))
    return sampler.stored()[0]


def with_opening(table: Table, todo: Unfinished) -> Unfinished:
    """With every column, whichever are ignored. Records that come in a cycle would tell nothing."""
    if todo.part.is_file and not todo.used.records:
        with suppress(StreamdpError), table.reading(todo.part, unread=()) as reader:
            texts = next(chunks_of(reader), NO_LINES).texts
            if len(texts) >= LENGTHS[0] and texts.count(texts[0]) == 1 and reader.dialect:
                return todo._replace(opening=content_digests(texts[: LENGTHS[0]], reader.dialect))
    return todo


def _checked(reader: Reader, check: RepeatCheck, count: int) -> Iterator[Lines]:
    """`count` is the offset of the first record."""
    for records in chunks_of(reader):
        assert reader.dialect
        check.check(records, count, reader.dialect)
        count += len(records.texts)
        yield records
