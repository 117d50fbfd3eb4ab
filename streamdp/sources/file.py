"""Records from a file or a pipe, from the first one that the ledger has not used."""

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec.structs import asdict, replace

from streamdp.errors import PrivacyError
from streamdp.formats import reasons
from streamdp.formats.base import Decoder, Rejection
from streamdp.formats.text import is_utf8, reread
from streamdp.limits import MAX_RECORD_BYTES
from streamdp.settings import InputSettings
from streamdp.sources.base import Chunk, Health, Start
from streamdp.sources.fingerprint import Fingerprint
from streamdp.sources.header_rule import HeaderRule, Verdict
from streamdp.sources.ledger import FileEntry, Framing, Ledger, OldCut, surviving
from streamdp.sources.records import RecordReader
from streamdp.sources.repeats import (
    HELD_SECONDS,
    Lookahead,
    RepeatCheck,
    RepeatRule,
    check_whole,
    line_digests,
)
from streamdp.sources.runs import Sample, Sampler

log = logging.getLogger(__name__)


class FileSource:
    """A Source whose offsets count records from 0. A path of None or "-" is standard input.

    `expected` holds the names that a header must have. `stored` tells that the ledger will be.
    Without `repeats`, records are neither compared with used ones nor remembered for that.
    """

    def __init__(
        self,
        path: str | None,
        settings: InputSettings,
        *,
        stream: str = "",
        expected: Collection[str] = (),
        stored: bool = False,
        repeats: RepeatRule | None = None,
    ) -> None:
        self._path = None if path == "-" else path
        self.health = Health()
        self.ended = False
        self._stream, self._stored, self._repeats = stream, stored, repeats
        self._framing = Framing(*(getattr(settings, key) for key in Framing.__struct_fields__))
        self._header_rule = HeaderRule(settings, expected)
        self._needs_header = False
        self._fingerprint: Fingerprint | None = None
        self._unconverted_fingerprint: Fingerprint | None = None  # if `encoding` is new to it
        self._sampler: Sampler | None = None
        self._check: RepeatCheck | None = None
        self._next_offset = self._first_unused = self._used = self._first_slot = 0
        self._open_reader = partial(RecordReader, self._path, settings, expected)
        self._reader = self._open_reader()
        self._records: RecordReader | Lookahead = self._reader

    def start(self, confirmed: Ledger, unconfirmed: Ledger | None) -> Start:
        # Without Kafka, nothing can tell whether others have since used an unclaimed record.
        keep = unconfirmed is None or not unconfirmed.unclaimed_since(confirmed)
        kept = surviving(confirmed, unconfirmed, keep)
        self._first_unused = self._used = used = kept.offsets.get(self._stream, 0)
        entry = (used and kept.files.get(self._stream)) or FileEntry(self._framing)
        self._adopt_framing(entry)
        if used and not entry.digest:
            log.warning(
                "this state has no hash of the records that it used of this input, so it cannot "
                "check that they still come first. If they do not, some would be used twice"
            )
        if self._stored:
            self._fingerprint = Fingerprint(entry.key, entry.digest, used)
            if entry.framing.encoding != self._framing.encoding:
                self._unconverted_fingerprint = self._fingerprint
                self._fingerprint = Fingerprint(entry.key, b"", used)
        if self._repeats and self._stored:
            self._sampler = Sampler(Sample(kept.runs), entry.sampled)
            self._first_slot = self._repeats.first_slot(used)
        if self._repeats and self._repeats.refuse:
            self._watch_for_repeats(RepeatCheck(kept, self._stream, self._repeats, self._framing))
        return Start({**kept.offsets, self._stream: used}, keep_unconfirmed=keep)

    def decoder(self) -> Decoder | None:
        return self._reader.dialect.decoder if self._reader.dialect else None

    def poll(self, timeout: float) -> list[Chunk]:
        if not timeout and isinstance(self._records, Lookahead):
            self._records.stop_holding()
        deadline = time.monotonic() + timeout
        while not self.ended:
            chunk = self._read_chunk(max(0.0, deadline - time.monotonic()))
            if self.ended and self._next_offset < self._first_unused:
                log.warning(
                    "the input ended after %d records, but %d were already used; "
                    "is it the same input?",
                    self._next_offset,
                    self._first_unused,
                )
            if chunk:
                return [chunk]
            if time.monotonic() >= deadline:
                break
        return []

    def read_all(self) -> Iterator[tuple[Chunk, Decoder]]:
        """For a reader that has nothing else to do while it waits."""
        while not self.ended:
            for chunk in self.poll(1.0):
                assert self._reader.dialect is not None
                yield chunk, self._reader.dialect.decoder

    def note_used(self, stream: str, offset: int) -> None:
        self._used = offset
        if self._fingerprint:
            self._fingerprint.mark(offset)
        if self._sampler:
            self._sampler.note_used(offset)

    def annotate(self, ledger: Ledger) -> Ledger:
        if self._fingerprint is None or self._used == self._first_unused:
            return ledger
        if self._check and self._sampler:
            self._check.renew(self._sampler.sample, self._used)
        runs, sampled = self._sampler.stored() if self._sampler else (ledger.runs, 0)
        key, digest = self._fingerprint.key, self._fingerprint.digest
        entry = FileEntry(self._framing, key, digest, self._reader.old_cut, sampled)
        return replace(ledger, files=ledger.files | {self._stream: entry}, runs=runs)

    def confirm(self, ledger: Ledger) -> bool:
        return True

    def close(self) -> None:
        self._reader.close()

    def _adopt_framing(self, entry: FileEntry) -> None:
        """The count of used records must go on pointing at the same place."""
        before, now = asdict(entry.framing), asdict(self._framing)
        changed = [setting for setting in now if before[setting] != now[setting]]
        old_cut = entry.old_cut or OldCut(self._first_unused, entry.framing.multiline)
        if "multiline" in changed and (entry.digest or not old_cut.multiline):
            changed.remove("multiline")  # the old cut keeps the place, or the hash refuses
        if "encoding" in changed and entry.framing.encoding is None:
            changed.remove("encoding")  # naming it moves no line's end
        self._reader.old_cut = replace(old_cut, multiline=old_cut.multiline and now["multiline"])
        self._needs_header = changed == ["columns"] and self._may_name_the_header(entry)
        if changed and not self._needs_header:
            raise _other_framing(changed)

    def _may_name_the_header(self, entry: FileEntry) -> bool:
        """With no hash to check, only of a line that would have been the header before as well."""
        is_header = self._header_rule.judge(self._framing.columns or ()) is not Verdict.RECORD
        return entry.framing.columns is None and (bool(entry.digest) or is_header)

    def _watch_for_repeats(self, check: RepeatCheck) -> None:
        if not check.is_needed:
            return
        self._check = check
        if is_file := self._path is not None and Path(self._path).is_file():
            with closing(self._open_reader()) as reader:
                reader.old_cut = self._reader.old_cut
                check_whole(reader, check)
        self._records = Lookahead(self._reader, check, 0 if is_file else HELD_SECONDS)

    def _read_chunk(self, timeout: float) -> Chunk | None:
        texts, numbers = self._records.read(timeout)
        self.ended = self._records.ended
        self.health.held_up = self._records.is_flowing  # bytes without a record are no pause
        self.health.mid_record = self._reader.is_inside_a_record
        self.health.waited = self._reader.waited
        if (dialect := self._reader.dialect) is None:
            return None
        if self._needs_header and texts and not dialect.headers:
            raise _other_framing(["columns"])
        if self._unconverted_fingerprint and self._next_offset < self._first_unused:
            unconverted = reread(texts, self._framing.encoding, former=None)
            self._unconverted_fingerprint.add(unconverted, ended=self.ended)
        if self._fingerprint:
            self._fingerprint.add(texts, ended=self.ended)
        used = max(0, self._first_unused - self._next_offset)
        offsets = range(self._next_offset + used, self._next_offset + len(texts))
        self._next_offset += len(texts)
        if self._sampler and texts[:used]:  # their slots are not known, and were no earlier
            self._sampler.add(line_digests(texts[:used]), min(0, self._first_slot))
        if not offsets:
            return None
        if self._sampler:
            self._sampler.add(line_digests(texts[used:]), self._first_slot)
        return Chunk(self._stream, _screened(texts[used:]), offsets, lines=numbers[used:])


def _screened(records: list[bytes]) -> Sequence[bytes | Rejection]:
    """The records, with a rejection in place of each that is too long or is not text."""
    if max(map(len, records)) <= MAX_RECORD_BYTES and is_utf8(b"\n".join(records)):
        return records
    return [_fault(record) or record for record in records]


def _fault(record: bytes) -> Rejection | None:
    if len(record) > MAX_RECORD_BYTES:
        return reasons.TOO_LONG
    return None if is_utf8(record) else reasons.NOT_IN_ENCODING


def _other_framing(settings: list[str]) -> PrivacyError:
    return PrivacyError(
        f"this input was read with another setting for {', '.join(settings)}, so its count "
        "of used records would now point elsewhere. Restore that setting, or put the unused "
        "records in a file of their own and pass --append with a new name"
    )
