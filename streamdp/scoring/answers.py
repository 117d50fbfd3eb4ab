"""What `predict`, POST /v1/predict and a scored topic say about each record."""

from collections.abc import Iterator, Sequence
from math import isfinite
from operator import mod
from typing import Any

from streamdp import codec
from streamdp.errors import SettingsError
from streamdp.formats.base import Decoder, Rejection
from streamdp.formats.json_text import parse_object
from streamdp.formats.jsonl import JsonDecoder
from streamdp.formats.kept import KeptFields, OpeningDecoder
from streamdp.schema.document import Document
from streamdp.scoring.scorer import SLICE, Scorer
from streamdp.settings import InputSettings, ScoringSettings

Answer = dict[str, Any]

# Up to this many records are quicker to score one by one than as a matrix.
_FEW = 4


class Answerer:
    """Threads may share one. With `signed`, each answer names the model."""

    def __init__(
        self,
        document: Document,
        scoring: ScoringSettings,
        reading: InputSettings | None = None,
        *,
        signed: bool = False,
        warned: set[str] | None = None,
    ) -> None:
        if scoring.threshold is not None and len(document.classes) != 2:
            raise SettingsError(
                f"threshold needs a model of two classes, and this one has {len(document.classes)}"
            )
        self._classes, self._weights = document.classes, document.weights
        self._threshold, self._kept = scoring.threshold, KeptFields(scoring.keep)
        self._scorer, self._json = Scorer(document.encoder, reading, warned), JsonDecoder()
        self._signature = {"model": {"id": document.id, "step": document.step}} if signed else {}

    def many(self, payloads: Sequence[Any], decoder: Decoder) -> list[Answer]:
        answers = list(map(self.answer, self._scorer.many(payloads, decoder, self._weights)))
        if self._kept.names:
            assert isinstance(decoder, OpeningDecoder)
            self._kept.check(decoder.header)
            for answer, payload in zip(answers, payloads, strict=True):
                answer |= self._kept.of(decoder.open(payload))
        return answers

    def lines(self, payloads: Sequence[Any], decoder: Decoder) -> Iterator[bytes]:
        """The answers as JSON lines. It is quicker than encoding those of `many`."""
        if self._kept.names or self._signature:
            for start in range(0, len(payloads), SLICE):
                yield _as_lines(self.many(payloads[start : start + SLICE], decoder))
            return
        names = [codec.encode(name).replace(b"%", b"%%") for name in self._classes]
        entries = b",".join([name + b":%b" for name in names])
        forms = [b'{"prediction":%b,"probabilities":{%b}}\n' % (name, entries) for name in names]
        for chances, rejections in self._scorer.slices(payloads, decoder, self._weights):
            best = (
                chances.argmax(1) if self._threshold is None else chances[:, 1] >= self._threshold
            )
            numbers = iter(codec.encode(chances.ravel().tolist())[1:-1].split(b","))
            rows = zip(*[numbers] * len(names), strict=True)
            lines = list(map(mod, map(forms.__getitem__, best.tolist()), rows))
            for slot, rejection in rejections.items():
                lines[slot] = _as_lines([self.answer(rejection)])
            yield b"".join(lines)

    def of_json(self, texts: Sequence[bytes]) -> list[Answer]:
        if len(texts) > _FEW:
            return self.many(texts, self._json)
        return list(map(self._one, texts))

    def try_out(self) -> None:
        """Raises, with an exception of any kind, if the model cannot score a blank record."""
        chances = self._scorer.blank(self._weights)
        if len(chances) != len(self._classes) or not all(map(isfinite, chances)):
            raise ValueError("the classes do not each get a probability")

    def _one(self, text: bytes) -> Answer:
        record = parse_object(text)
        answer = self.answer(self._scorer.one(record, self._weights))
        return answer | self._kept.of(record) if self._kept.names else answer

    def answer(self, result: Sequence[float] | Rejection) -> Answer:
        if isinstance(result, Rejection):
            return {"error": str(result), **self._signature}
        best = (
            result.index(max(result)) if self._threshold is None else result[1] >= self._threshold
        )
        return {
            "prediction": self._classes[best],
            "probabilities": dict(zip(self._classes, result, strict=True)),
            **self._signature,
        }


def _as_lines(answers: list[Answer]) -> bytes:
    return b"".join([codec.encode(answer) + b"\n" for answer in answers])
