"""Scores raw records against a published model."""

import copy
import logging
from collections.abc import Collection, Sequence
from functools import cached_property
from math import tanh
from typing import Any, NamedTuple

import numpy as np

from streamdp.formats.base import Decoder, Rejection, Rows
from streamdp.formats.row import RowReader
from streamdp.privacy.matrix import Array, Matrix
from streamdp.schema.document import Document
from streamdp.schema.fields.times import TimeField
from streamdp.schema.layout import Layout
from streamdp.scoring.effects import Effects
from streamdp.scoring.encoder import Encoder
from streamdp.scoring.logistic import logits_of, probabilities
from streamdp.scoring.logit import Cells, OneRecord, picker
from streamdp.scoring.typical import Flags, Typical
from streamdp.settings import InputSettings
from streamdp.values.notation import notation_for

log = logging.getLogger(__name__)

SLICE = 1024
NO_KNOWN_FIELD = (
    "a record has no value in any field that the model knows, so its score tells nothing about "
    "it. Compare its names with the model's `encoder`"
)


class Scores(NamedTuple):
    """Of some records. Those in `rows.rejections` have scores that mean nothing."""

    rows: Rows
    terms: Matrix
    lost: Flags  # records × names
    chances: Array  # records × classes


class Scorer:
    """A field that records nearly always held scores as a typical value where it is lost.

    `warned` holds the warnings that were given, if several scorers are to give each but once.
    With `forgiving`, no unreadable value rejects its record.
    """

    def __init__(
        self,
        document: Document,
        settings: InputSettings | None = None,
        warned: set[str] | None = None,
        *,
        forgiving: bool = False,
    ) -> None:
        self.encoding = encoding = document.encoder
        self.typical, self.weights = Typical(document), document.weights
        self._encoder, self._warned = Encoder(encoding), set() if warned is None else warned
        fields, expected = encoding.read_fields, self.typical.expected
        watched = [i for i, f in enumerate(fields) if expected[self.typical.places[f.name]]]
        times = [fields[i].name for i in watched if isinstance(fields[i], TimeField)]
        self.layout = Layout(
            fields,
            notation=notation_for(encoding.reading, settings),
            forgiven=frozenset(encoding.names if forgiving else times),
        )
        self.reader, self._watched = RowReader(self.layout, self._notice), picker(watched)
        self.slice_length = min(SLICE, self._encoder.slice_length(len(self.weights)))

    def with_weights(self, weights: Array) -> "Scorer":
        """A scorer that shares this one's readers, which are slow to make and to warm."""
        other = copy.copy(self)
        other.weights = weights
        for derived in "one_record", "effects", "_sparse_levels":
            vars(other).pop(derived, None)
        return other

    @cached_property
    def one_record(self) -> OneRecord:
        return OneRecord(self.typical, self.weights)

    @cached_property
    def effects(self) -> Effects:
        return Effects(self.typical, self.weights, self._encoder.dense_terms)

    @cached_property
    def _sparse_levels(self) -> Array:
        return self.typical.sparse_levels(self.weights, self._encoder.dense_terms)

    def score(self, rows: Rows) -> Scores:
        """`rows` are at most `slice_length`, and have the fields of `layout`."""
        terms, lost = self._encoder.encode(rows), self._lost(rows)
        for notice in dict.fromkeys(rows.notices[slot] for slot in sorted(rows.notices)):
            self._notice(notice)
        levels = 0.0
        if lost.any():
            self.typical.fill(terms, lost)
            # Not by BLAS, which may round a row differently by its position.
            levels = np.einsum("ij,jk->ik", lost, self._sparse_levels)
        return Scores(rows, terms, lost, probabilities(logits_of(terms, self.weights) + levels))

    def _lost(self, rows: Rows) -> Flags:
        if not np.isnan(rows.cells).any():
            return np.zeros((len(rows.cells), len(self.encoding.names)), np.bool_)
        absent = self.typical.absent(rows.cells)
        absent[list(rows.rejections)] = False
        if absent.all(axis=1).any():
            self.warn(NO_KNOWN_FIELD)
        return absent & self.typical.expected

    def many(self, payloads: Sequence[Any], decoder: Decoder) -> list[list[float] | Rejection]:
        """For callers whose results have no place for lost fields, so the log tells of them."""
        results: list[list[float] | Rejection] = []
        for start in range(0, len(payloads), self.slice_length):
            some = payloads[start : start + self.slice_length]
            scores = self.score(decoder.decode(some, self.layout))
            results += scores.chances.tolist()
            for slot, rejection in scores.rows.rejections.items():
                results[start + slot] = rejection
            self._warn_of_lost(np.flatnonzero(scores.lost.any(axis=0)).tolist())
        return results

    def one(self, record: Any) -> Sequence[float] | Rejection:
        """What `many` gives for one mapping, but for rounding, and much sooner."""
        cells = self.reader.cells(record)
        if isinstance(cells, Rejection):
            return cells
        if lost := self.lost_from(cells):
            self._warn_of_lost(lost)
        if len(self.weights) > 1:
            chances: list[float] = self.score(self.reader.rows(cells)).chances[0].tolist()
            return chances
        lean = 0.5 * tanh(0.5 * self.one_record.logit(cells, lost))
        return 0.5 - lean, 0.5 + lean

    def lost_from(self, cells: Cells) -> Collection[int]:
        if cells and cells[0] != cells[0] and all(x != x for x in cells[: len(self.layout.fields)]):
            self.warn(NO_KNOWN_FIELD)
        total = sum(self._watched(cells))  # NaN, if any of them is
        return () if total == total else self.typical.lost_from(cells)

    def _warn_of_lost(self, places: Collection[int]) -> None:
        names = (self.encoding.names[place] for place in sorted(places))
        new = [name for name in names if f"lost {name}" not in self._warned]
        if new:
            self._warned.update(f"lost {name}" for name in new)
            log.warning(
                "a record has no readable value for %s, which the model's records nearly always "
                "held. It is scored with a typical value, and so will others like it",
                ", ".join(map(repr, new)),
            )

    def _notice(self, notice: Rejection) -> None:
        self.warn(f"a value counts as missing, and so will others like it: {notice}")

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)
