"""Reads a model document, and refuses one that no record could be scored with."""

import codecs
import os
from pathlib import Path

import msgspec

from streamdp import codec
from streamdp.errors import SettingsError
from streamdp.formats.text import is_utf8
from streamdp.schema.document import DOCUMENT_FORMAT, Document


class _Versioned(msgspec.Struct):
    format: int


def load_document(path: str | os.PathLike[str]) -> Document:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise SettingsError(f"cannot read the model {path}: {error.strerror}") from None
    return parse_document(last_document(data))


def last_document(data: bytes) -> bytes:
    """Of a file with one model on each line, the last."""
    text = data.removeprefix(codecs.BOM_UTF8).strip()
    last = text.rpartition(b"\n")[2]
    return last if last.startswith(b'{"') else text


def parse_document(text: str | bytes) -> Document:
    if isinstance(text, bytes) and not is_utf8(text):
        raise SettingsError("this is not a streamdp model, or it was not saved as UTF-8")
    try:
        newer = codec.decode(text, _Versioned).format > DOCUMENT_FORMAT
        document = None if newer else codec.decode(text, Document)
    except ValueError as error:
        raise SettingsError(f"this is not a streamdp model: {error}") from None
    if document is None:
        raise SettingsError("this model was written by a newer streamdp: upgrade")
    classes = len(document.classes)
    if document.weights.shape != (1 if classes == 2 else classes, document.encoder.size):
        raise SettingsError("this is not a streamdp model: its weights do not fit its terms")
    return document
