"""The bytes of a file or pipe as they arrive: unzipped, and decoded if they need to be.

Each stage takes blocks and gives blocks. An empty block tells that nothing was ready in time.
"""

import codecs
import os
import re
import select
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from itertools import chain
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


class TextStream:
    """A path of None is standard input."""

    def __init__(self, path: str | None, encoding: str | None, *, has_escapes: bool) -> None:
        self._owned = path is not None
        try:
            self._file: Any = sys.stdin.buffer if path is None else _open_without_waiting(path)
        except OSError as error:
            raise SettingsError(f"cannot read {path}: {error.strerror}") from None
        except AttributeError:
            raise SettingsError("standard input is closed; name a file to read") from None
        try:
            self._may_block = not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
        except OSError:  # standard input was replaced by an object in memory
            self._may_block = False
        self.waited = self._timeout = 0.0  # seconds, for a pipe's writer
        self._fault: StreamdpError | None = None
        text = _as_utf8(_unzipped(self._raw_blocks()), encoding)
        self._blocks = _unescaped(text) if has_escapes else text

    def read(self, timeout: float) -> bytes | None:
        """None at the end. A fault is raised after the bytes that came before it.

        If lines are long, it joins the blocks that are ready, as each costs time for each field.
        """
        if self._fault:
            raise self._fault
        self._timeout = timeout
        parts, missing = [], 0
        try:
            for block in self._blocks:
                parts.append(block)
                missing = (missing or _wanted_bytes(block)) - len(block)
                self._timeout = 0
                if not block or missing <= 0:
                    break
        except StreamdpError as fault:
            self._fault = fault
            if not parts:
                raise
        return b"".join(parts) if parts else None

    def close(self) -> None:
        if self._owned:
            self._file.close()

    def _raw_blocks(self) -> Iterator[bytes]:
        read = getattr(self._file, "read1", self._file.read)
        try:
            while (block := read(BLOCK_BYTES) if self._is_ready() else None) != b"":
                yield block or b""
        except OSError as error:
            raise StreamdpError(f"cannot read the input: {error.strerror}") from None

    def _is_ready(self) -> bool:
        if not self._may_block:
            return True
        began = time.monotonic()
        ready = select.select([self._file], [], [], self._timeout)[0]
        self.waited += time.monotonic() - began
        return bool(ready)


def _open_without_waiting(path: str) -> Any:
    # A named pipe would otherwise block here until it has a writer.
    return open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def _wanted_bytes(block: bytes) -> int:
    if lines := block.count(b"\n", 0, _SAMPLE_BYTES):
        return GATHERED_LINES * min(len(block), _SAMPLE_BYTES) // lines
    return GATHERED_BYTES if b"\n" in block else 0


def _unzipped(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Passes on what is not gzip."""
    opening = b""
    for block in blocks:
        if len(opening := opening + block) >= len(_GZIP_MAGIC):
            break
        yield b""
    blocks = chain([opening], blocks)
    yield from _inflated(blocks) if opening.startswith(_GZIP_MAGIC) else blocks


def _inflated(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Blocks stay bounded however well the input compresses."""
    member = None
    for block in blocks:
        if not (member or (block := block.lstrip(b"\0"))):  # padding may follow a member
            yield b""
        while member or block:
            member = member or zlib.decompressobj(_GZIP_WINDOW)
            try:
                inflated = member.decompress(block, BLOCK_BYTES)
            except zlib.error:
                raise StreamdpError("the gzip input is damaged; test it with gzip -t") from None
            yield inflated
            if member.eof:
                block, member = member.unused_data.lstrip(b"\0"), None
            elif not (block := member.unconsumed_tail) and len(inflated) < BLOCK_BYTES:
                break
    if member:
        raise EarlyEnd("the gzip input is cut short; the records before it were read")


def _as_utf8(blocks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """Converts the given encoding, and refuses an input that does not open as text."""
    opening = b""
    for block in blocks:
        opening += block
        if len(opening) >= _SIGNATURE_BYTES or (len(opening) >= 4 and b"\n" in opening):
            break
        yield b""
    for signature, description in _FOREIGN_FORMATS.items():
        if re.match(signature, opening):
            raise SettingsError(f"the input is {description}")
    if encoding is None and _UTF_16_OR_32.match(opening):
        raise SettingsError(
            "the input is not UTF-8; name its encoding with --encoding, such as utf-16"
        )
    blocks = chain([opening], blocks)
    blocks = _transcoded(blocks, encoding) if encoding else blocks
    yield next(blocks).removeprefix(codecs.BOM_UTF8)
    yield from blocks


def _transcoded(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    decode = decoder_for(encoding).decode
    try:
        for block in blocks:
            yield decode(block).encode(errors="surrogatepass")
        yield decode(b"", True).encode(errors="surrogatepass")
    except UnicodeError:  # only for want of a byte-order mark
        raise SettingsError(
            f"the input lacks the byte-order mark of {encoding}; give --encoding with the order "
            "of its bytes, such as utf-16-le"
        ) from None


def _unescaped(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """CSV whose quotes are escaped by backslashes, as CSV whose quotes are doubled."""
    unpaired = b""  # a backslash at the end of a block
    for block in blocks:
        block = unpaired + block
        end = len(block) - (len(block) - len(block.rstrip(b"\\"))) % 2
        unpaired = block[end:]
        yield _ESCAPE.sub(lambda escape: b'""' if escape[1] == b'"' else escape[1], block[:end])
    yield unpaired
