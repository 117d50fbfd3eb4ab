"""A published model, for scoring."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from streamdp import codec
from streamdp.errors import SettingsError
from streamdp.learning.document import DOCUMENT_FORMAT, Document
from streamdp.learning.scorer import Scorer
from streamdp.records.layout import Decoder, Rejection


class _Versioned(msgspec.Struct):
    format: int


class Model:
    """Scores raw records. It never learns, so it spends no privacy.

    Get one from `Model.load`, `Model.from_json` or `DPClassifier.to_model`.
    """

    def __init__(self, document: Document) -> None:
        self._document = document

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        """Read a model document. Of a file with one model on each line, read the last."""
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise SettingsError(f"cannot read the model {path}: {error.strerror}") from None
        # PowerShell's `>` writes UTF-16.
        text = data.decode("utf-16" if data[:2] == b"\xff\xfe" else "utf-8-sig", "replace").strip()
        last = text.rpartition("\n")[2]
        return cls.from_json(last if last.startswith('{"') else text)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Model":
        """Read a model document, such as the body of GET /v1/model."""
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
        return cls(document)

    def to_json(self) -> str:
        return codec.encode(self._document).decode()

    @property
    def id(self) -> str:
        return self._document.id

    @property
    def step(self) -> int:
        return self._document.step

    @property
    def records(self) -> int:
        return self._document.records

    @property
    def classes(self) -> tuple[str, ...]:
        return self._document.classes

    def predict_proba_one(self, x: Mapping[Any, Any]) -> dict[str, float]:
        """The probability of each class. Raises ValueError for a record that cannot be read."""
        return dict(zip(self.classes, self._scorer.one(x, self._document.weights), strict=True))

    def predict_one(self, x: Mapping[Any, Any]) -> str:
        chances = self.predict_proba_one(x)
        return max(chances, key=chances.__getitem__)

    def _answers(self, payloads: Sequence[Any], decoder: Decoder) -> list[dict[str, Any]]:
        """What `streamdp predict` and POST /v1/predict say for each payload."""
        return [
            {"error": str(result)}
            if isinstance(result, Rejection)
            else {
                "prediction": self.classes[result.index(max(result))],
                "probabilities": dict(zip(self.classes, result, strict=True)),
            }
            for result in self._scorer.many(payloads, decoder, self._document.weights)
        ]

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._document.encoder)

    def __reduce__(self) -> tuple[Any, ...]:
        # The scorer's caches remember values from records.
        return Model.from_json, (self.to_json(),)

    def __repr__(self) -> str:
        return f"Model(id={self.id!r}, step={self.step}, records={self.records})"
