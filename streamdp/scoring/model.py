"""Model: the public face of a Predictor."""

import os
from collections.abc import Mapping
from typing import Any

from streamdp import codec
from streamdp.schema.document import Document
from streamdp.scoring.predictor import Predictor, load_document, parse_document


class Model:
    """Scores raw records. It never learns, so it spends no privacy.

    Get one from `Model.load`, `Model.from_json` or `DPClassifier.to_model`.
    """

    def __init__(self, document: Document) -> None:
        self._document, self._predictor = document, Predictor(document)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        """Read a model document. Of a file with one model on each line, read the last."""
        return cls(load_document(path))

    @classmethod
    def from_json(cls, text: str | bytes) -> "Model":
        """Read a model document, such as the body of GET /v1/model."""
        return cls(parse_document(text))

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
        return self._predictor.probabilities(x)

    def predict_one(self, x: Mapping[Any, Any]) -> str:
        chances = self.predict_proba_one(x)
        return max(chances, key=chances.__getitem__)

    def __reduce__(self) -> tuple[Any, ...]:
        # The scorer's caches remember values from records.
        return Model.from_json, (self.to_json(),)

    def __repr__(self) -> str:
        return f"Model(id={self.id!r}, step={self.step}, records={self.records})"


def document_of(model: Model) -> Document:
    """For the functions of streamdp to which a user gives a Model."""
    return model._document
