"""Reads a model document, for every command and for Python, and refuses one that is unsound."""

import codecs
import os
import re
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from streamdp import codec
from streamdp.errors import SettingsError
from streamdp.formats.text import is_utf8
from streamdp.limits import MAX_DOCUMENT_BYTES, MAX_WEIGHTS
from streamdp.schema.document import DOCUMENT_FORMAT, Document
from streamdp.schema.encoding import fewest_characters, stored_fields
from streamdp.schema.validation import faults_in

MAX_VALUES = 16 * MAX_WEIGHTS  # a term has at most twelve, in the arrays of a learned model


class _Outline(msgspec.Struct):
    format: int
    encoder: msgspec.Raw = msgspec.Raw(b"{}")


def load_document(path: str | os.PathLike[str]) -> Document:
    try:
        with Path(path).open("rb") as file:
            return parse_document(read_document(file))
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: str | os.PathLike[str], error: OSError) -> SettingsError:
    """The path may have been meant for a URL, so what looks like a password is left out."""
    shown = re.sub(r":.*@", ":***@", os.fspath(path))
    return SettingsError(f"cannot read the model {shown}: {error.strerror}")


def read_document(file: BinaryIO) -> bytes:
    """Of a long file it reads only the end, and at most one byte more than a model may have."""
    if not (size := os.fstat(file.fileno()).st_size):  # such as a pipe
        data = file.read(MAX_DOCUMENT_BYTES + 1)
        return data if len(data) > MAX_DOCUMENT_BYTES else last_document(data)
    for length in 1 << 20, 16 << 20, MAX_DOCUMENT_BYTES + 1:
        file.seek(max(0, size - length))
        data = file.read(min(size, length))
        if size < length or b'\n{"' in data:
            return last_document(data)
    return data


def last_document(data: bytes) -> bytes:
    """Of a file with one model on each line, the last."""
    text = data.removeprefix(codecs.BOM_UTF8).strip()
    last = text.rpartition(b"\n")[2]
    return last if last.startswith(b'{"') else text


def parse_document(text: str | bytes) -> Document:
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    try:
        _check_size(data)
        outline = codec.decode(data, _Outline)
        document = None if outline.format > DOCUMENT_FORMAT else _checked(data, outline)
    except ValueError as error:
        raise SettingsError(f"this is not a streamdp model: {error}") from None
    if document is None:
        raise SettingsError("this model was written by a newer streamdp: upgrade")
    return document


def _check_size(data: bytes) -> None:
    if len(data) > MAX_DOCUMENT_BYTES:
        raise ValueError(f"it is longer than {MAX_DOCUMENT_BYTES >> 20} MiB")
    if not is_utf8(data):
        raise ValueError("it is no text, or was not saved as UTF-8")
    # Once parsed, a list or an object takes as much memory as several numbers.
    if data.count(b",") + 4 * (data.count(b"[") + data.count(b"{")) > MAX_VALUES:
        raise ValueError(f"it holds more than {MAX_VALUES:,} values")


def _checked(data: bytes, outline: _Outline) -> Document:
    # A sound document lists its terms, so a short one cannot ask for many.
    fields = stored_fields(codec.decode(bytes(outline.encoder), dict[str, Any]))
    if fewest_characters(fields) > len(data):
        raise ValueError("its terms are not those of its encoder")
    document = codec.decode(data, Document)
    if fault := next(faults_in(document), None):
        raise ValueError(fault)
    return document
