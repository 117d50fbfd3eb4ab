"""Reads files through before a run does, to compare their records with used ones."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from streamdp.errors import PrivacyError, StreamdpError
from streamdp.sources.fingerprint import DIGEST_BYTES, Fingerprint
from streamdp.sources.ledger import OldCut
from streamdp.sources.lines import Lines
from streamdp.sources.parts import Part
from streamdp.sources.records import Reader, chunks_of
from streamdp.sources.repeats import RepeatCheck, line_digests
from streamdp.sources.runs import Sample, Sampler, StoredRuns
from streamdp.sources.table import Table, is_parquet
from streamdp.sources.used_parts import TELLING_RECORDS, UsedPart, UsedParts


class Unfinished(NamedTuple):
    """A part that may hold unused records."""

    place: int  # in the list of parts
    part: Part
    used: UsedPart = UsedPart(0, b"")
    old_cut: OldCut = OldCut()


def check_file(table: Table, todo: Unfinished, check: RepeatCheck) -> None:
    try:
        with table.reading(todo.part, old_cut=todo.old_cut) as reader:
            count = 0
            for records in chunks_of(reader):
                assert reader.dialect
                check.check(records, count, reader.dialect)
                count += len(records.texts)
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
            for records in _checked(reader, todo, check):
                fingerprint.add(records.texts, ended=False)
                count += len(records.texts)
        if count >= TELLING_RECORDS and not check.has_event_ids:
            fingerprint.mark(count)
            if (
                first := wholes.setdefault(fingerprint.digest[:DIGEST_BYTES], todo.place)
            ) != todo.place:
                raise PrivacyError(
                    f"{todo.part.path} repeats records, since it is a copy of "
                    f"{table.parts[first].path}. That would spend their budget twice, so take it "
                    "out. If its records merely look like those, pass --new-records"
                )


def check_parquet(
    table: Table, todos: Iterable[Unfinished], check: RepeatCheck, unread: Collection[str] | None
) -> None:
    """As an earlier run would have read them, which ignored other columns."""
    for todo in todos:
        if is_parquet(todo.part):
            with table.reading(todo.part, unread=unread) as reader:
                for _ in _checked(reader, todo, check):
                    pass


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


def _checked(reader: Reader, todo: Unfinished, check: RepeatCheck) -> Iterator[Lines]:
    count = check.begin_part(todo.used.records)
    for records in chunks_of(reader):
        assert reader.dialect
        check.check(records, count, reader.dialect)
        count += len(records.texts)
        yield records
