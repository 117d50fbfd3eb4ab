"""Model: the public face of a Scorer."""

import os
from collections.abc import Mapping
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

import numpy as np

from streamdp import codec
from streamdp.formats.base import Rejection
from streamdp.formats.mappings import MappingDecoder
from streamdp.limits import MAX_CLASSES
from streamdp.schema.document import Document
from streamdp.scoring.answers import Answer, Answerer
from streamdp.scoring.predictor import load_document, parse_document
from streamdp.scoring.scorer import Scorer
from streamdp.settings import ScoringSettings
from streamdp.values.scalars import to_number


class _NumberClass(str):
    """A class such as "0" or "false", which Python would otherwise take for true."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __bool__(self) -> bool:
        return self != 0

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Real | np.bool_):
            return to_number(str(self)) == other
        return str(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other


@lru_cache(MAX_CLASSES)
def _as_class(name: str) -> str:
    return name if to_number(name) is None else _NumberClass(name)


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
        if isinstance(chances := self._scorer.one(x), Rejection):
            raise ValueError(f"cannot score this record: {chances}")
        return dict(zip(self.classes, chances, strict=True))

    def predict_proba_many(self, X: Any) -> Any:
        """For a pandas, polars or pyarrow frame: one of its kind, with a column for each class.

        Raises ValueError, which gives the row's position, for a row that cannot be read.
        """
        from river.utils import dataframe  # River is slow to import

        frame = dataframe.into_frame(X)
        rows = frame.rows(named=True) if frame.columns else [{}] * len(frame)
        chances = np.empty((len(rows), len(self.classes)))
        for at, result in enumerate(self._scorer.many(rows, MappingDecoder())):
            if isinstance(result, Rejection):
                raise ValueError(f"cannot score the row at position {at}: {result}")
            chances[at] = result
        return dataframe.to_native_frame(
            dict(zip(self.classes, chances.T, strict=True)), like=frame
        )

    def predict_one(self, x: Mapping[Any, Any]) -> str:
        """The likeliest class. It is text, but "0" is false, and equals 0 and False."""
        chances = self.predict_proba_one(x)
        return _as_class(max(chances, key=chances.__getitem__))

    def explain_one(self, x: Mapping[Any, Any], reasons: int | None = None) -> Answer:
        """The answer of `streamdp predict --reasons`. By default, every field is a reason."""
        answer = self._answerer.explained(x, reasons)
        if "error" in answer:
            raise ValueError(f"cannot score this record: {answer['error']}")
        answer["prediction"] = _as_class(answer["prediction"])
        return answer

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._document)

    @cached_property
    def _answerer(self) -> Answerer:
        return Answerer(self._document, ScoringSettings(), self._scorer)

    def __reduce__(self) -> tuple[Any, ...]:
        # The scorer's caches remember values from records.
        return Model.from_json, (self.to_json(),)

    def __repr__(self) -> str:
        return f"Model(id={self.id!r}, step={self.step}, records={self.records})"


def document_of(model: Model) -> Document:
    """For the functions of streamdp to which a user gives a Model."""
    return model._document
