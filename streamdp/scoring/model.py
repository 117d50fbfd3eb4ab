"""Model: the public face of a Scorer."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from streamdp import codec
from streamdp.formats.base import Rejection
from streamdp.formats.mappings import MappingDecoder
from streamdp.schema.document import Document
from streamdp.scoring.predictor import load_document, parse_document
from streamdp.scoring.scorer import Scorer


class Model:
    """Scores raw records. It never learns, so it spends no privacy.

    Get one from `Model.load`, `Model.from_json` or `DPClassifier.to_model`.
    """

    def __init__(self, document: Document) -> None:
        self._document = document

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
        document = self._document
        if isinstance(chances := self._scorer.one(x, document.weights), Rejection):
            raise ValueError(f"cannot score this record: {chances}")
        return dict(zip(document.classes, chances, strict=True))

    def predict_proba_many(self, X: Any) -> Any:
        """For a pandas, polars or pyarrow frame: one of its kind, with a column for each class.

        Raises ValueError, which gives the row's position, for a row that cannot be read.
        """
        from river.utils import dataframe  # River is slow to import

        frame = dataframe.into_frame(X)
        rows = frame.rows(named=True) if frame.columns else [{}] * len(frame)
        chances = np.empty((len(rows), len(self.classes)))
        for at, result in enumerate(
            self._scorer.many(rows, MappingDecoder(), self._document.weights)
        ):
            if isinstance(result, Rejection):
                raise ValueError(f"cannot score the row at position {at}: {result}")
            chances[at] = result
        return dataframe.to_native_frame(
            dict(zip(self.classes, chances.T, strict=True)), like=frame
        )

    def predict_one(self, x: Mapping[Any, Any]) -> str:
        chances = self.predict_proba_one(x)
        return max(chances, key=chances.__getitem__)

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._document.encoder)

    def __reduce__(self) -> tuple[Any, ...]:
        # The scorer's caches remember values from records.
        return Model.from_json, (self.to_json(),)

    def __repr__(self) -> str:
        return f"Model(id={self.id!r}, step={self.step}, records={self.records})"


def document_of(model: Model) -> Document:
    """For the functions of streamdp to which a user gives a Model."""
    return model._document
