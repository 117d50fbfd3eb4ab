"""What `predict`, POST /v1/predict, a scored topic and `explain_one` say about each record."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import tanh
from numbers import Integral
from operator import mod
from typing import Any

import numpy as np

from streamdp import codec
from streamdp.errors import SettingsError
from streamdp.formats.base import REJECTED, Decoder, Rejection
from streamdp.formats.json_text import parse_object
from streamdp.formats.jsonl import JsonDecoder
from streamdp.formats.kept import KeptFields, OpeningDecoder
from streamdp.limits import MAX_FIELDS
from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.document import Document
from streamdp.scoring.scorer import Scorer, Scores
from streamdp.scoring.tally import FieldWatch, Tally
from streamdp.settings import ScoringSettings

Answer = dict[str, Any]

# Up to this many records are quicker to score one by one than as a matrix.
_FEW = 4
_SLICE_BYTES = 2 << 20  # of the answers that are made together
_NUMBER_BYTES, _KEYS_BYTES = 26, 200  # in JSON: a number with its marks, and an answer's own keys


class Answerer:
    """Threads may share one. With `signed`, each answer names the model. `tally` counts them."""

    def __init__(
        self,
        document: Document,
        scoring: ScoringSettings,
        scorer: Scorer | None = None,
        tally: Tally | None = None,
        *,
        signed: bool = False,
    ) -> None:
        document.check_threshold(scoring.threshold)
        self._classes, self._reasons = document.classes, scoring.reasons
        self._threshold, self._kept = scoring.threshold, KeptFields(scoring.keep)
        self.scorer, self._json = scorer or Scorer(document), JsonDecoder()
        self._signature = {"model": {"id": document.id, "step": document.step}} if signed else {}
        self._tally = tally
        names = document.encoder.names
        reasons = sorted(names, key=len, reverse=True)[: scoring.reasons or 0]
        texts = [document.id, *self._classes, max(self._classes, key=len), *reasons, *names]
        numbers = len(self._classes) + 2 * len(reasons)
        # In bytes, with every field missing. The values of kept fields come on top.
        self.longest_answer = (
            len(codec.encode([texts, scoring.keep])) + _NUMBER_BYTES * numbers + _KEYS_BYTES
        )
        # The most records to give to `many` or `of_json` at once. It bounds their memory.
        self.slice_length = min(self.scorer.slice_length, 1 + _SLICE_BYTES // self.longest_answer)

    @cached_property
    def watch(self) -> FieldWatch:
        return FieldWatch(self.scorer.typical, self.scorer.weights)

    def slices(self, payloads: Sequence[Any]) -> Iterator[Sequence[Any]]:
        length = self.slice_length
        return (payloads[start : start + length] for start in range(0, len(payloads), length))

    def many(self, payloads: Sequence[Any], decoder: Decoder) -> list[Answer]:
        answers = self._answers(self._score(payloads, decoder))
        if self._kept.names:
            assert isinstance(decoder, OpeningDecoder)
            self._kept.check(decoder.header)
            for answer, payload in zip(answers, payloads, strict=True):
                answer |= self._kept.of(decoder.open(payload))
        return answers

    def lines(self, payloads: Sequence[Any], decoder: Decoder) -> Iterator[bytes]:
        """The answers as JSON lines. It is quicker than encoding those of `many`."""
        if self._kept.names or self._signature:
            for some in self.slices(payloads):
                yield codec.encode_lines(self.many(some, decoder))
            return
        classes = [codec.encode(name).replace(b"%", b"%%") for name in self._classes]
        names = np.array(list(map(codec.encode, self.scorer.encoding.names)), object)
        rest = b'"probabilities":{%b}' % b",".join([name + b":%b" for name in classes])
        if self._reasons:
            each = [b'{"field":%b,"effect":%b}'] * min(self._reasons, len(self._causes))
            rest += b',"reasons":[%b],"other":%%b,"baseline":%%b' % b",".join(each)
        forms = [b'{"prediction":%b,%b}\n' % (name, rest) for name in classes]
        for some in self.slices(payloads):
            scores = self._score(some, decoder)
            best, columns = self._best(scores), list(map(_encoded, scores.chances.T))
            if self._reasons:
                places, effects, *rests = self._ranked(scores, best, self._reasons)
                for place, effect in zip(places.T, effects.T, strict=True):
                    columns += names[place].tolist(), _encoded(effect)
                columns += map(_encoded, rests)
            rows = zip(*columns, strict=True)
            lines = list(map(mod, map(forms.__getitem__, best.tolist()), rows))
            for slot, missing in self._missing(scores).items():
                lines[slot] = b'%b,"missing":%b}\n' % (lines[slot][:-2], codec.encode(missing))
            for slot, rejection in scores.rows.rejections.items():
                lines[slot] = codec.encode_lines([self.error(rejection)])
            yield b"".join(lines)

    def of_json(self, texts: Sequence[bytes]) -> list[Answer]:
        if len(texts) > _FEW:
            return self.many(texts, self._json)
        if not self._kept.names:
            return [self.one(parse_object(text), self._reasons) for text in texts]
        records = list(map(parse_object, texts))
        return [self.one(record, self._reasons) | self._kept.of(record) for record in records]

    def one(self, record: Any, reasons: int | None) -> Answer:
        """What `many` gives for one mapping, but for rounding, and much sooner."""
        scorer = self.scorer
        if isinstance(cells := scorer.reader.cells(record), Rejection):
            return self.error(cells)
        lost, effects = scorer.lost_from(cells), []
        if len(self._classes) > 2:
            rows, terms, flags, table = scorer.score(scorer.reader.rows(cells))
            chances, best = table[0].tolist(), (row := int(table.argmax()))
            if reasons:
                (effects,) = scorer.effects.of(rows.cells, terms, flags, np.array([row])).tolist()
        else:
            if reasons:
                effects = scorer.one_record.effects(cells, lost)
                logit = self._baselines[0] + sum(effects)
            else:
                logit = scorer.one_record.logit(cells, lost)
            lean = 0.5 * tanh(0.5 * logit)
            chances, row = [0.5 - lean, 0.5 + lean], 0
            best = (
                chances[1] > chances[0]
                if self._threshold is None
                else chances[1] >= self._threshold
            )
        answer = self._answer(chances, best)
        if reasons:
            names = scorer.encoding.names
            order = sorted(self._causes, key=[*map(abs, effects)].__getitem__, reverse=True)
            answer["reasons"] = [{"field": names[i], "effect": effects[i]} for i in order[:reasons]]
            answer["other"] = sum(map(effects.__getitem__, order[reasons:]), 0.0)
            answer["baseline"] = self._baselines[row]
        if lost and (missing := [name for at, name in self.watch.relied.items() if at in lost]):
            answer["missing"] = missing
        if self._tally:
            self._tally.add_one(self.watch, cells[: len(scorer.layout.fields)], chances)
        return answer

    def explained(self, record: Any, reasons: int | None) -> Answer:
        """For `explain_one`. None asks for every field."""
        if reasons is not None and not (isinstance(reasons, Integral) and reasons > 0):
            raise SettingsError("reasons must be a whole number above 0")
        return self.one(record, reasons or MAX_FIELDS)

    def error(self, rejection: Rejection) -> Answer:
        return {"error": str(rejection), **self._signature}

    def _score(self, payloads: Sequence[Any], decoder: Decoder) -> Scores:
        scores = self.scorer.score(decoder.decode(payloads, self.scorer.layout))
        if self._tally:
            usable = scores.rows.labels != REJECTED
            self._tally.add(self.watch, scores.rows.cells[usable], scores.chances[usable])
        return scores

    def _answers(self, scores: Scores) -> list[Answer]:
        best, names = self._best(scores), self.scorer.encoding.names
        answers = list(map(self._answer, scores.chances.tolist(), best.tolist()))
        if self._reasons:
            ranked = (each.tolist() for each in self._ranked(scores, best, self._reasons))
            for answer, places, effects, other, baseline in zip(answers, *ranked, strict=True):
                pairs = zip(places, effects, strict=True)
                answer["reasons"] = [{"field": names[i], "effect": x} for i, x in pairs]
                answer["other"], answer["baseline"] = other, baseline
        for slot, missing in self._missing(scores).items():
            answers[slot]["missing"] = missing
        for slot, rejection in scores.rows.rejections.items():
            answers[slot] = self.error(rejection)
        return answers

    def _ranked(
        self, scores: Scores, best: Integers, count: int
    ) -> tuple[Integers, Array, Array, Array]:
        """For each record: the names with the largest effects, those, the rest, the baseline."""
        effects, rows = self.scorer.effects, best * (len(self._classes) > 2)
        found = effects.of(scores.rows.cells, scores.terms, scores.lost, rows)[:, self._causes]
        order = (-np.abs(found)).argsort(axis=1, kind="stable")
        ranked = np.take_along_axis(found, order, 1)
        places = np.take(self._causes, order[:, :count])
        return places, ranked[:, :count], ranked[:, count:].sum(axis=1), effects.baselines[rows]

    def _best(self, scores: Scores) -> Integers:
        if self._threshold is None:
            return np.asarray(scores.chances.argmax(axis=1))
        return (scores.chances[:, 1] >= self._threshold).astype(np.int64)

    def _answer(self, chances: Sequence[float], best: int) -> Answer:
        classes = self._classes
        by_class = (
            {classes[0]: chances[0], classes[1]: chances[1]}  # a microsecond quicker than zip
            if len(classes) == 2
            else dict(zip(classes, chances, strict=True))
        )
        return {"prediction": classes[best], "probabilities": by_class, **self._signature}

    def _missing(self, scores: Scores) -> dict[int, list[str]]:
        """By slot: the lost fields that the model relies on."""
        missing: dict[int, list[str]] = {}
        if scores.lost.any():
            names = list(self.watch.relied.values())
            slots, places = scores.lost[:, list(self.watch.relied)].nonzero()
            for slot, place in zip(slots.tolist(), places.tolist(), strict=True):
                missing.setdefault(slot, []).append(names[place])
        return missing

    @cached_property
    def _causes(self) -> list[int]:
        """The names that can be a reason, unlike an id or a text that only holds JSON."""
        named = self.scorer.encoding.named.values()
        return [
            place
            for place, own in enumerate(named)
            if not all(f.holds_json or getattr(f, "is_muted", False) for f in own)
        ]

    @cached_property
    def _baselines(self) -> list[float]:
        return list(self.scorer.effects.baselines.tolist())


def _encoded(numbers: Array) -> list[bytes]:
    return codec.encode(numbers.tolist())[1:-1].split(b",")
