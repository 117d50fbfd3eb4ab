"""Reads a model document, and answers for records with it."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from streamdp import codec
from streamdp.errors import SettingsError
from streamdp.formats.base import Decoder, Rejection
from streamdp.schema.document import DOCUMENT_FORMAT, Document
from streamdp.scoring.scorer import Scorer
from streamdp.settings import InputSettings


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
    # PowerShell's `>` writes UTF-16.
    text = data.decode("utf-16" if data[:2] == b"\xff\xfe" else "utf-8-sig", "replace").strip()
    last = text.rpartition("\n")[2]
    return (last if last.startswith('{"') else text).encode()


def parse_document(text: str | bytes) -> Document:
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


class Predictor:
    def __init__(self, document: Document, settings: InputSettings | None = None) -> None:
        self._document, self._settings = document, settings

    def probabilities(self, record: Mapping[Any, Any]) -> dict[str, float]:
        chances = self._scorer.one(record, self._document.weights)
        return dict(zip(self._document.classes, chances, strict=True))

    def answers(self, payloads: Sequence[Any], decoder: Decoder) -> list[dict[str, Any]]:
        """What `streamdp predict` and POST /v1/predict say for each payload."""
        classes = self._document.classes
        return [
            {"error": str(result)}
            if isinstance(result, Rejection)
            else {
                "prediction": classes[result.index(max(result))],
                "probabilities": dict(zip(classes, result, strict=True)),
            }
            for result in self._scorer.many(payloads, decoder, self._document.weights)
        ]

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._document.encoder, self._settings)
