"""Records from files or a pipe, from the first one that the ledger has not used."""

import logging
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import asdict, replace

from streamdp.errors import PrivacyError
from streamdp.formats import reasons
from streamdp.formats.base import Decoder, Rejection
from streamdp.formats.text import is_utf8, reread
from streamdp.limits import MAX_RECORD_BYTES
from streamdp.settings import InputSettings
from streamdp.sources import scans
from streamdp.sources.base import Chunk, Health, Start
from streamdp.sources.columns import Wanted
from streamdp.sources.decoration import undecorated
from streamdp.sources.fingerprint import DIGEST_BYTES, WAY_ON, Fingerprint
from streamdp.sources.header_rule import HeaderRule, Verdict
from streamdp.sources.ledger import FileEntry, Framing, Ledger, OldCut, surviving
from streamdp.sources.lines import Lines
from streamdp.sources.parts import Part, list_parts
from streamdp.sources.records import Reader
from streamdp.sources.repeats import HELD_SECONDS, Lookahead, RepeatCheck, RepeatRule, line_digests
from streamdp.sources.runs import Sample, Sampler
from streamdp.sources.scans import Unfinished
from streamdp.sources.table import Table
from streamdp.sources.used_parts import UsedPart, UsedParts

log = logging.getLogger(__name__)


class _OpenPart:
    """`zero` is the offset that its first record would have, had none been used."""

    def __init__(self, todo: Unfinished, reader: Reader, zero: int) -> None:
        self.index, self.part, self.used = todo.place, todo.part, todo.used
        self.reader, self.zero = reader, zero
        self.records: Reader | Lookahead = reader
        self.seen = self.head = 0
        self.decoder: Decoder | None = None
        self.fingerprint: Fingerprint | None = None
        self.unconverted_fingerprint: Fingerprint | None = None  # if `encoding` is new to it


class FileSource:
    """A Source of the files and folders in `paths`, or without any, of standard input.

    All its parts make one stream, whose offsets count records from 0 in the order of their use.
    So they share batches, and no part's name or length is published.

    `stored` tells that the ledger will be. Without `repeats`, records are neither compared with
    used ones nor remembered for that. A reader that keeps no account need not call `start`.
    `parts` is an earlier listing of the paths.
    """

    def __init__(
        self,
        paths: Sequence[str],
        settings: InputSettings,
        wanted: Wanted | None = None,
        *,
        stream: str = "",
        stored: bool = False,
        repeats: RepeatRule | None = None,
        parts: Sequence[Part] | None = None,
    ) -> None:
        self.health = Health()
        self.ended = False
        self._wanted = wanted = wanted or Wanted()
        self._table = Table(paths, list_parts(paths) if parts is None else parts, settings, wanted)
        self._stream, self._stored, self._repeats = stream, stored, repeats
        self._framing = Framing(*(getattr(settings, key) for key in Framing.__struct_fields__))
        self._header_rule = HeaderRule(settings, wanted.required)
        self._entry, self._old_cut, self._needs_header = FileEntry(self._framing), OldCut(), False
        self._account = UsedParts(self._table, self._entry, 0, self._old_cut)
        self._sampler: Sampler | None = None
        self._check: RepeatCheck | None = None
        self._next_offset = self._first_unused = self._used = self._first_slot = 0
        self._unsampled = 0  # offsets below those that the sampler is shown
        self._queue = deque(Unfinished(*each) for each in enumerate(self._table.parts))
        self._open: _OpenPart | None = None
        self._finished: deque[tuple[int, int, UsedPart]] = deque()  # read, with the end's offset

    def start(self, confirmed: Ledger, unconfirmed: Ledger | None) -> Start:
        # Without Kafka, nothing can tell whether others have since used an unclaimed record.
        keep = unconfirmed is None or not unconfirmed.unclaimed_since(confirmed)
        kept = surviving(confirmed, unconfirmed, keep)
        used = kept.offsets.get(self._stream, 0)
        self._next_offset = self._first_unused = self._used = used
        self._entry = entry = (used and kept.files.get(self._stream)) or self._entry
        self._adopt_framing(entry)
        self._account = UsedParts(self._table, entry, used, self._old_cut)
        self._table.in_parts |= bool(entry.parts)
        runs = kept.runs
        if self._table.in_parts:
            self._queue = deque(self._unfinished_parts())
            if used and entry.old_cut is None:
                runs = scans.with_runs_of_used(runs, self._table, self._account)
            self._unsampled = used
        else:
            self._queue[0] = self._queue[0]._replace(
                used=UsedPart(used, entry.digest), old_cut=self._old_cut
            )
            if used and not entry.digest:
                log.warning(
                    "this state has no hash of the records that it used of this input, so it "
                    "cannot check that they still come first. If they do not, some would be used "
                    "twice"
                )
        if self._repeats:
            self._queue = deque(scans.with_opening(self._table, todo) for todo in self._queue)
        if self._repeats and self._stored:
            self._sampler = Sampler(Sample(runs), entry.sampled * (not self._table.in_parts))
            self._first_slot = self._repeats.first_slot(used - self._unsampled)
        if self._repeats and self._repeats.refuse:
            self._look_for_repeats(replace(kept, runs=runs), self._repeats)
        return Start({**kept.offsets, self._stream: used}, keep_unconfirmed=keep)

    def decoder(self) -> Decoder | None:
        """Of the newest chunk."""
        return self._open.decoder if self._open else None

    def poll(self, timeout: float) -> list[Chunk]:
        if not timeout and self._open and isinstance(self._open.records, Lookahead):
            self._open.records.stop_holding()
        deadline = time.monotonic() + timeout
        while not self.ended:
            if self._open is None or self._open.records.ended:
                self.open_next_part()
            if (now := self._open) is None:
                break
            with self._table.naming(now.part):
                chunk = self._read_chunk(now, max(0.0, deadline - time.monotonic()))
            self.ended = now.records.ended and not self._queue
            if chunk:
                return [chunk]
            if time.monotonic() >= deadline:
                break
        return []

    def read_all(self) -> Iterator[tuple[Chunk, Decoder]]:
        """For a reader that has nothing else to do while it waits."""
        while not self.ended:
            for chunk in self.poll(1.0):
                assert self._open and self._open.decoder
                yield chunk, self._open.decoder

    @property
    def parts_left(self) -> int:
        """That have not been opened."""
        return len(self._queue)

    def open_next_part(self) -> None:
        if not self._queue:
            self.ended = True
            return
        if self._open is None and self._table.in_parts:
            self._table.survey([todo.part for todo in self._queue], is_whole=not self._used)
        if (last := self._open) and last.fingerprint and last.seen > last.used.records:
            self._finished.append((self._next_offset, last.index, self._marked(last, last.seen)))
        self.close()
        todo = self._queue.popleft()
        if self._sampler:
            self._sampler.begin_part()
            self._sampler.add_opening(todo.opening, self._first_slot)
        with self._table.naming(todo.part):
            reader = self._table.open(todo.part, todo.old_cut)
        self._open = now = _OpenPart(todo, reader, self._next_offset - todo.used.records)
        if not self._wanted.is_scored:
            todo.part.check_unreplaced()
        key, used = self._account.key, todo.used
        if self._stored:
            now.fingerprint = Fingerprint(key, used.digest, used.records)
            if self._entry.framing.encoding != self._framing.encoding and not self._table.in_parts:
                now.unconverted_fingerprint = now.fingerprint
                now.fingerprint = Fingerprint(key, b"", used.records)
        if self._check and not self._table.in_parts:
            now.records = Lookahead(reader, self._check, 0 if todo.part.is_file else HELD_SECONDS)

    def note_used(self, stream: str, offset: int) -> None:
        self._used = offset
        while self._finished and self._finished[0][0] <= offset:
            _, index, self._account.present[index] = self._finished.popleft()
        if (now := self._open) and now.fingerprint and offset > now.zero + now.used.records:
            self._account.present[now.index] = self._marked(now, offset - now.zero)
        if self._sampler:
            self._sampler.note_used(offset - self._unsampled)

    def annotate(self, ledger: Ledger) -> Ledger:
        if not self._stored or self._used == self._first_unused:
            return ledger
        if self._check and self._sampler:
            self._check.renew(self._sampler.sample, self._used)
        runs, sampled = self._sampler.stored() if self._sampler else (ledger.runs, 0)
        table, account = self._table, self._account
        unread = table.unread if table.has_parquet else self._entry.unread
        entry = FileEntry(self._framing, account.key, b"", self._old_cut, sampled, unread)
        old = self._entry
        entry = replace(entry, history=old.history, lasting=old.lasting, id_styles=old.id_styles)
        if table.in_parts:
            entry = replace(entry, parts=account.packed())
        elif (now := self._open) and now.fingerprint:
            path = account.present[0].path * now.part.is_file
            entry = replace(entry, digest=now.fingerprint.digest, path=path)
        return replace(ledger, files=ledger.files | {self._stream: entry}, runs=runs)

    def confirm(self, ledger: Ledger) -> bool:
        return True

    def close(self) -> None:
        if self._open:
            self._open.reader.close()

    def _adopt_framing(self, entry: FileEntry) -> None:
        """The count of used records must go on pointing at the same place."""
        before, now = asdict(entry.framing), asdict(self._framing)
        changed = [setting for setting in now if before[setting] != now[setting]]
        old_cut = entry.old_cut or OldCut(self._first_unused, entry.framing.multiline)
        if "multiline" in changed and (entry.digest or entry.parts or not old_cut.multiline):
            changed.remove("multiline")  # the old cut keeps the place, or the hash refuses
        if "encoding" in changed and entry.framing.encoding is None:
            changed.remove("encoding")  # naming it moves no line's end
        if entry.unread is not None:  # the hashes are of records without those columns
            changed += ["ignore"] * (not {*entry.unread} <= {*self._table.unread})
            self._table.unread = entry.unread
        self._old_cut = replace(old_cut, multiline=old_cut.multiline and now["multiline"])
        self._needs_header = changed == ["columns"] and self._may_name_the_header(entry)
        if changed and not self._needs_header:
            raise _other_framing(changed)

    def _may_name_the_header(self, entry: FileEntry) -> bool:
        """With no hash to check, only of a line that would have been the header before as well."""
        is_header = self._header_rule.judge(self._framing.columns or ()) is not Verdict.RECORD
        return entry.framing.columns is None and (bool(entry.digest or entry.parts) or is_header)

    def _unfinished_parts(self) -> Iterator[Unfinished]:
        if not all(part.is_file for part in self._table.parts):
            raise PrivacyError(f"this input was read as several files, and not as a pipe. {WAY_ON}")
        self._account.locate()
        for index, part in enumerate(self._table.parts):
            if not (used := self._account.present.get(index)):
                yield Unfinished(index, part)
            elif not used.stamp:
                yield Unfinished(index, part, used, self._account.cut_of(used))

    def _look_for_repeats(self, kept: Ledger, rule: RepeatRule) -> None:
        """Files are checked whole, so that nothing at all is learned from a refused input."""
        table, check = self._table, RepeatCheck(kept, self._stream, rule, self._framing)
        if table.in_parts:
            scans.check_parts(table, self._queue, check, self._account)
        elif not check.is_needed:
            return
        elif table.parts[0].is_file:
            scans.check_file(table, self._queue[0], check)
        self._check = check
        for unread in {entry.unread for entry in kept.files.values()} - {None, table.unread}:
            scans.check_parquet(table, self._queue, RepeatCheck(kept, self._stream, rule), unread)

    def _marked(self, now: _OpenPart, records: int) -> UsedPart:
        assert now.fingerprint
        now.fingerprint.mark(records)
        digest, is_whole = now.fingerprint.digest, now.records.ended and records == now.seen
        used = now.used._replace(records=records, digest=digest[:DIGEST_BYTES], head=now.head)
        return self._account.placed(used, now.part, is_whole=is_whole)

    def _read_chunk(self, now: _OpenPart, timeout: float) -> Chunk | None:
        texts, numbers = now.records.read(timeout)
        ended, reader = now.records.ended, now.reader
        # Bytes without a record are no pause, and nor is the end of a part.
        self.health.held_up = now.records.is_flowing or bool(self._queue)
        self.health.mid_record = reader.is_inside_a_record
        self.health.waited = reader.waited
        if (dialect := reader.dialect) is None:
            return None
        now.decoder = now.decoder or self._table.decoder(now.part, dialect)
        if self._wanted.is_scored:
            lines, is_top = Lines(texts, numbers), not now.seen
            texts, numbers = undecorated(lines, dialect, self._wanted.numbers, is_top=is_top)
        if self._needs_header and texts and not dialect.headers:
            raise _other_framing(["columns"])
        if texts and not now.seen:
            now.head = self._account.hash(texts[0])
        if now.unconverted_fingerprint and now.seen < now.used.records:
            unconverted = reread(texts, self._framing.encoding, former=None)
            now.unconverted_fingerprint.add(unconverted, ended=ended)
        if now.fingerprint:
            now.fingerprint.add(texts, ended=ended)
        used = max(0, now.used.records - now.seen)
        now.seen += len(texts)
        if ended and now.seen < now.used.records:
            log.warning(
                "the input ended after %d records, but %d were already used; is it the same input?",
                now.seen,
                now.used.records,
            )
        if self._sampler and texts[:used] and not self._table.in_parts:
            # Their slots are not known, and were no earlier.
            self._sampler.add(line_digests(texts[:used]), min(0, self._first_slot))
        if not (texts := texts[used:]):
            return None
        if self._sampler:
            self._sampler.add(line_digests(texts), self._first_slot)
        offsets = range(self._next_offset, self._next_offset + len(texts))
        self._next_offset = offsets.stop
        file = now.part.shown_with_a_record(now.index + 1) if self._table.in_parts else ""
        payloads = _screened(texts, reader.is_surely_text)
        return Chunk(self._stream, payloads, offsets, None, numbers[used:], dialect.unit, file)


def _screened(records: list[bytes], is_text: bool) -> Sequence[bytes | Rejection]:
    """The records, with a rejection in place of each that is too long or is not text."""
    if max(map(len, records)) <= MAX_RECORD_BYTES and (is_text or is_utf8(b"\n".join(records))):
        return records
    return [_fault(record) or record for record in records]


def _fault(record: bytes) -> Rejection | None:
    if len(record) > MAX_RECORD_BYTES:
        return reasons.TOO_LONG
    return None if is_utf8(record) else reasons.NOT_IN_ENCODING


def _other_framing(settings: Collection[str]) -> PrivacyError:
    return PrivacyError(
        f"this input was read with another setting for {', '.join(settings)}, so its count "
        "of used records would now point elsewhere. Restore that setting, or put the unused "
        "records in a file of their own and pass --append with a new name"
    )
