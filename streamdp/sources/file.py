"""Records from a file or a pipe."""

import logging
import time
from collections.abc import Collection, Iterator
from itertools import compress, repeat
from typing import Any

from msgspec.structs import asdict, replace

from streamdp.errors import PrivacyError, SettingsError
from streamdp.formats import reasons
from streamdp.formats.base import Decoder
from streamdp.formats.cells import without_escapes
from streamdp.formats.text import FALLBACK_USED, UNDECODABLE, is_utf8
from streamdp.limits import MAX_RECORD_BYTES
from streamdp.settings import InputSettings
from streamdp.sources.base import Chunk, Health, Start
from streamdp.sources.fingerprint import Fingerprint
from streamdp.sources.header_rule import HeaderRule, Split, Verdict
from streamdp.sources.ledger import FileEntry, Framing, Ledger, surviving
from streamdp.sources.lines import Lines, LineSplitter, QuotedLineJoiner
from streamdp.sources.opening import Dialect, Opening
from streamdp.sources.stream import Gathered, RawInput, Transcoded, Unzipped

log = logging.getLogger(__name__)

NOT_UTF8_JSON = "a line is not UTF-8. If the input has another encoding, name it with --encoding"


class FileSource:
    """A Source whose offsets count records from 0. A path of None or "-" is standard input.

    `expected` holds the names that a header must have. `stored` tells that the ledger will be.
    """

    def __init__(
        self,
        path: str | None,
        settings: InputSettings,
        *,
        stream: str = "",
        expected: Collection[str] = (),
        stored: bool = False,
    ) -> None:
        path = None if path == "-" else path
        self.health = Health()
        self.ended = False
        self._stream = stream
        self._framing = Framing(*(getattr(settings, key) for key in Framing.__struct_fields__))
        self._may_fall_back = settings.encoding is None
        self._stored = stored
        self._header_rule = HeaderRule(settings, expected)
        self._needs_header = False
        self._fingerprint: Fingerprint | None = None
        self._opening = Opening(path, settings, expected)
        self._dialect: Dialect | None = None
        self._splitter = LineSplitter()
        self._joiner = QuotedLineJoiner() if settings.multiline else None
        self._next_offset = 0
        self._first_unused = 0
        self._raw = RawInput(path)
        self._blocks = Gathered(Transcoded(Unzipped(self._raw), settings.encoding))

    def start(self, confirmed: Ledger, unconfirmed: Ledger | None) -> Start:
        # Without Kafka, nothing can tell whether others have since used an unclaimed record.
        keep = unconfirmed is None or not unconfirmed.unclaimed_since(confirmed)
        kept = surviving(confirmed, unconfirmed, keep)
        self._first_unused = used = kept.offsets.get(self._stream, 0)
        entry = (used and kept.files.get(self._stream)) or FileEntry(self._framing)
        before, now = asdict(entry.framing), asdict(self._framing)
        changed = [setting for setting in now if before[setting] != now[setting]]
        self._needs_header = changed == ["columns"] and self._may_name_the_header(entry)
        if changed and not self._needs_header:
            raise _other_framing(changed)
        if used and not entry.digest:
            log.warning(
                "this state has no hash of the records that it used of this input, so it cannot "
                "check that they still come first. If they do not, some would be used twice"
            )
        if self._stored:
            self._fingerprint = Fingerprint(entry.key, entry.digest, used)
        return Start({**kept.offsets, self._stream: used}, keep_unconfirmed=keep)

    def decoder(self) -> Decoder | None:
        return self._dialect.decoder if self._dialect else None

    def poll(self, timeout: float) -> list[Chunk]:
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
                assert self._dialect is not None
                yield chunk, self._dialect.decoder

    def note_used(self, stream: str, offset: int) -> None:
        if self._fingerprint:
            self._fingerprint.mark(offset)

    def annotate(self, ledger: Ledger) -> Ledger:
        if not (self._fingerprint and self._fingerprint.digest):
            return ledger
        entry = FileEntry(self._framing, self._fingerprint.key, self._fingerprint.digest)
        return replace(ledger, files=ledger.files | {self._stream: entry})

    def confirm(self, ledger: Ledger) -> bool:
        return True

    def close(self) -> None:
        self._raw.close()

    def _may_name_the_header(self, entry: FileEntry) -> bool:
        """With no hash to check, only of a line that would have been the header before as well."""
        verdict = self._header_rule.judge(Split(self._framing.columns or (), ()), ())
        unchanged = bool(entry.digest) or verdict is not Verdict.MAY_BE_A_RECORD
        return entry.framing.columns is None and unchanged

    def _read_chunk(self, timeout: float) -> Chunk | None:
        lines = self._read_lines(timeout)
        in_quotes = self._joiner is not None and self._joiner.is_inside_quotes
        self.health.mid_record = self._splitter.is_inside_a_line or in_quotes
        if self._dialect is None:
            decided = self._opening.feed(lines, self.ended)
            if decided is None:
                return None
            self._dialect, lines = decided
            if self._framing.escape and lines.texts and self._dialect.decoder.header is None:
                raise SettingsError("escape is for CSV, and the input is JSON lines")
            if self._needs_header and lines.texts and not self._dialect.headers:
                raise _other_framing(["columns"])
            self._watch_encoding(self._dialect, self._dialect.headers)
        texts, numbers = _without_framing(lines, self._dialect)
        if self._fingerprint:
            self._fingerprint.add(texts, ended=self.ended)
        used = max(0, self._first_unused - self._next_offset)
        offsets = range(self._next_offset + used, self._next_offset + len(texts))
        self._next_offset += len(texts)
        if not offsets:
            return None
        payloads: list[Any] = texts[used:]
        self._watch_encoding(self._dialect, payloads)
        if max(map(len, payloads)) > MAX_RECORD_BYTES:
            payloads = [reasons.TOO_LONG if len(p) > MAX_RECORD_BYTES else p for p in payloads]
        if self._framing.encoding:
            payloads = [
                reasons.NOT_IN_ENCODING if type(p) is bytes and UNDECODABLE in p else p
                for p in payloads
            ]
        return Chunk(self._stream, payloads, offsets, lines=numbers[used:])

    def _watch_encoding(self, dialect: Dialect, lines: Collection[bytes]) -> None:
        if self._may_fall_back and not is_utf8(b"\n".join(lines)):
            self._may_fall_back = False
            log.warning(NOT_UTF8_JSON if dialect.decoder.header is None else FALLBACK_USED)

    def _read_lines(self, timeout: float) -> Lines:
        block = self._blocks.read(timeout)
        self.ended = block is None
        self.health.held_up = bool(block)  # input that yields no record is still no pause
        lines = self._splitter.finish() if block is None else self._splitter.feed(block)
        if self._framing.escape:
            lines = lines._replace(texts=list(map(without_escapes, lines.texts)))
        if self._joiner is None:
            return lines
        return self._joiner.finish(lines) if self.ended else self._joiner.feed(lines)


def _other_framing(settings: list[str]) -> PrivacyError:
    return PrivacyError(
        f"this input was read with another setting for {', '.join(settings)}, so its count "
        "of used records would now point elsewhere. Restore that setting, or put the unused "
        "records in a file of their own and pass --append with a new name"
    )


def _without_framing(lines: Lines, dialect: Dialect) -> Lines:
    texts, numbers = lines
    contents = list(map(bytes.lstrip, texts, repeat(dialect.separators)))
    if all(contents) and not any(header in texts for header in dialect.headers):
        return lines
    is_record = [
        (bool(content) or len(text) > MAX_RECORD_BYTES) and text not in dialect.headers
        for text, content in zip(texts, contents, strict=True)
    ]
    return Lines(list(compress(texts, is_record)), list(compress(numbers, is_record)))
