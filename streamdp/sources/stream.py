"""The bytes of a file or pipe as they arrive: unzipped, and decoded if they need to be."""

import codecs
import os
import re
import select
import stat
import sys
import time
import zlib
from typing import Any

from streamdp.errors import EarlyEnd, SettingsError, StreamdpError
from streamdp.formats.text import decoder_for

BLOCK_BYTES = 1 << 20
GATHERED_LINES, GATHERED_BYTES = 128, 4 << 20
PARQUET_MAGIC = rb"PAR1[\x00-\x1f]"
_SAMPLE_BYTES = 16 << 10

_ESCAPE = re.compile(rb'\\(["\\])')
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_SIGNATURE_BYTES = 10
_EXPORT = "export it as CSV, JSON lines or Parquet"
_UNPACK = "unpack it into a pipe, or use gzip"
_UTF_16_OR_32 = re.compile(rb"\xff\xfe|(\0\0)?\xfe\xff|([^\0]\0){2}|(\0[^\0]){2}")
_FOREIGN_FORMATS = {
    rb"PK\x03\x04": f"a zip archive or a spreadsheet such as xlsx; unzip it, or {_EXPORT}",
    rb"\xd0\xcf\x11\xe0": f"an xls spreadsheet; {_EXPORT}",
    PARQUET_MAGIC: "Parquet, which is read from its end; name its file, and do not pipe or zip it",
    rb"ARROW1\x00": f"an Arrow file; {_EXPORT}",
    rb"Obj\x01": f"an Avro container file; {_EXPORT}",
    rb"SQLite for": f"an SQLite database; {_EXPORT}",
    rb"%PDF-": f"a PDF document; {_EXPORT}",
    rb"\x93NUMPY|\x89HDF|\x80[\x02-\x05]": f"a NumPy, HDF5 or pickle file; {_EXPORT}",
    rb"<\?xml|<!DOCTYPE|<html": f"XML or HTML; {_EXPORT}",
    rb"BZh[1-9]1AY&SY": f"compressed with bzip2; {_UNPACK}",
    rb"\xfd7zXZ\x00": f"compressed with xz; {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"compressed with zstd; {_UNPACK}",
    rb"\x04\x22\x4d\x18": f"compressed with lz4; {_UNPACK}",
    rb"7z\xbc\xaf": f"a 7z archive; {_UNPACK}",
    rb"\x1f\x8b": "compressed with gzip twice; unpack it once",
}


class RawInput:
    """Each `read` gives one block, b"" if nothing is ready in time, or None at the end."""

    def __init__(self, path: str | None) -> None:
        self._owned = path is not None
        try:
            self._file: Any = sys.stdin.buffer if path is None else _open_without_waiting(path)
        except OSError as error:
            raise SettingsError(f"cannot read {path}: {error.strerror}") from None
        except AttributeError:
            raise SettingsError("standard input is closed; name a file to read") from None
        self.waited = 0.0  # seconds, for a pipe's writer
        self._read = getattr(self._file, "read1", self._file.read)
        try:
            self._may_block = not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
        except OSError:  # standard input was replaced by an object in memory
            self._may_block = False

    def read(self, timeout: float) -> bytes | None:
        try:
            if self._may_block and not self._is_ready(timeout):
                return b""
            block: bytes | None = self._read(BLOCK_BYTES)
        except OSError as error:
            raise StreamdpError(f"cannot read the input: {error.strerror}") from None
        return b"" if block is None else block or None

    def close(self) -> None:
        if self._owned:
            self._file.close()

    def _is_ready(self, timeout: float) -> bool:
        began = time.monotonic()
        ready = select.select([self._file], [], [], timeout)[0]
        self.waited += time.monotonic() - began
        return bool(ready)


def _open_without_waiting(path: str) -> Any:
    # A named pipe would otherwise block here until it has a writer.
    return open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


class Unzipped:
    """Passes on what is not gzip. Blocks stay bounded however well the input compresses."""

    def __init__(self, raw: RawInput) -> None:
        self._raw = raw
        self._is_gzip: bool | None = None
        self._pending = b""
        self._member: Any = None
        self._member_has_more = False

    def read(self, timeout: float) -> bytes | None:
        if self._is_gzip:
            return self._inflate(timeout)
        block = self._raw.read(timeout)
        if self._is_gzip is False:
            return block
        self._pending += block or b""
        if block is not None and len(self._pending) < len(_GZIP_MAGIC):
            return b""
        self._is_gzip = self._pending.startswith(_GZIP_MAGIC)
        return self._inflate(0) if self._is_gzip else self._pending or None

    def _inflate(self, timeout: float) -> bytes | None:
        if not self._pending and not self._member_has_more:
            block = self._raw.read(timeout)
            if block is None and self._member is not None:
                raise EarlyEnd("the gzip input is cut short; the records before it were read")
            if not block:
                return block
            self._pending = block
        if self._member is None:
            self._pending = self._pending.lstrip(b"\0")  # padding after a member
            if not self._pending:
                return b""
            self._member = zlib.decompressobj(_GZIP_WINDOW)
        try:
            inflated: bytes = self._member.decompress(self._pending, BLOCK_BYTES)
        except zlib.error:
            raise StreamdpError("the gzip input is damaged; test it with gzip -t") from None
        self._pending = self._member.unconsumed_tail
        self._member_has_more = len(inflated) == BLOCK_BYTES and not self._member.eof
        if self._member.eof:
            self._pending, self._member = self._member.unused_data, None
        return inflated


class Transcoded:
    """Converts the given encoding to UTF-8, and refuses an input that does not open as text."""

    def __init__(self, unzipped: Unzipped, encoding: str | None = None) -> None:
        self._unzipped, self._encoding = unzipped, encoding
        self._opening: bytes | None = b""
        self._decoder = decoder_for(encoding) if encoding else None
        self._ended = False

    def read(self, timeout: float) -> bytes | None:
        if self._ended:
            return None
        block = self._unzipped.read(timeout)
        self._ended = block is None
        block = block or b""
        if self._opening is None:
            return self._to_utf8(block)
        opening = self._opening = self._opening + block
        has_line = len(opening) >= 4 and b"\n" in opening
        if len(opening) < _SIGNATURE_BYTES and not has_line and not self._ended:
            return b""
        self._opening = None
        for signature, description in _FOREIGN_FORMATS.items():
            if re.match(signature, opening):
                raise SettingsError(f"the input is {description}")
        if self._decoder is None and _UTF_16_OR_32.match(opening):
            raise SettingsError(
                "the input is not UTF-8; name its encoding with --encoding, such as utf-16"
            )
        return self._to_utf8(opening).removeprefix(codecs.BOM_UTF8)

    def _to_utf8(self, block: bytes) -> bytes:
        if self._decoder is None:
            return block
        try:
            return self._decoder.decode(block, self._ended).encode(errors="surrogatepass")
        except UnicodeError:  # only for want of a byte-order mark
            raise SettingsError(
                f"the input lacks the byte-order mark of {self._encoding}; give --encoding with "
                "the order of its bytes, such as utf-16-le"
            ) from None


class Unescaped:
    """CSV whose quotes are escaped by backslashes, as CSV whose quotes are doubled."""

    def __init__(self, blocks: Transcoded) -> None:
        self._blocks = blocks
        self._unpaired = b""  # a backslash at the end of a block

    def read(self, timeout: float) -> bytes | None:
        if (block := self._blocks.read(timeout)) is None:
            last, self._unpaired = self._unpaired, b""
            return last or None
        block = self._unpaired + block
        end = len(block) - (len(block) - len(block.rstrip(b"\\"))) % 2
        self._unpaired = block[end:]
        return _ESCAPE.sub(lambda escape: b'""' if escape[1] == b'"' else escape[1], block[:end])


class Gathered:
    """Joins the blocks that are ready, if lines are long. Each block costs time for each field."""

    def __init__(self, blocks: Transcoded | Unescaped) -> None:
        self._blocks = blocks
        self._fault: StreamdpError | None = None  # raised after the bytes that came before it

    def read(self, timeout: float) -> bytes | None:
        if self._fault:
            raise self._fault
        if not (block := self._blocks.read(timeout)) or b"\n" not in block:
            return block
        lines = block.count(b"\n", 0, _SAMPLE_BYTES)
        wanted = (
            GATHERED_LINES * min(len(block), _SAMPLE_BYTES) // lines if lines else GATHERED_BYTES
        )
        parts, missing = [block], wanted - len(block)
        try:
            while missing > 0 and (block := self._blocks.read(0)):
                parts.append(block)
                missing -= len(block)
        except StreamdpError as fault:
            self._fault = fault
        return b"".join(parts)
