"""Scores raw records against public weights."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from math import isnan, tanh
from typing import Any

import numpy as np

from streamdp.formats.base import Decoder, Rejection, Rows
from streamdp.formats.mappings import MappingDecoder
from streamdp.formats.single import RowReader
from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding
from streamdp.schema.layout import Layout
from streamdp.scoring.encoder import Encoder
from streamdp.scoring.logistic import predict
from streamdp.scoring.quick import QuickLogit, quick_factors
from streamdp.settings import InputSettings
from streamdp.values.notation import notation_for

log = logging.getLogger(__name__)

SLICE = 1024
NO_KNOWN_FIELD = (
    "a record has no value in any field that the model knows, so its score tells nothing about "
    "it. Compare its names with the model's `encoder`"
)


class Scorer:
    """Made once for each encoding; the weights may change with every call.

    `warned` holds the warnings that were given, if several scorers are to give each but once.
    """

    def __init__(
        self,
        encoding: Encoding,
        settings: InputSettings | None = None,
        warned: set[str] | None = None,
    ) -> None:
        self.encoding, self._encoder = encoding, Encoder(encoding)
        self._layout = Layout(
            encoding.read_fields, notation=notation_for(encoding.reading, settings)
        )
        self._warned = set() if warned is None else warned
        self._reader, self._decoder = RowReader(self._layout), MappingDecoder()
        self._holds_items = any(field.many for field in encoding.fields)
        self._quick: QuickLogit | None = None
        self._factors = quick_factors(encoding)

    def one(self, record: Mapping[Any, Any], weights: Array) -> Sequence[float]:
        """Raises ValueError for a record that cannot be read."""
        result: Sequence[float] | Rejection
        if self._holds_items:
            result = self.like_many(record, weights)
        elif not isinstance(result := self._reader.cells(record), Rejection):
            return self._chances(result, {}, weights)
        if isinstance(result, Rejection):
            raise ValueError(f"cannot score this record: {result}")
        return result

    def like_many(self, record: Any, weights: Array) -> Sequence[float] | Rejection:
        """What `many` gives for one mapping, but for rounding, and much sooner."""
        row = self._reader.row(record)
        if isinstance(row, Rejection):  # of several faults, `many` may name another
            return self.many([record], self._decoder, weights)[0]
        return self._chances(row.cells, row.items, weights)

    def _chances(
        self, cells: Sequence[float], items: Mapping[int, Sequence[float]], weights: Array
    ) -> Sequence[float]:
        if cells and cells[0] != cells[0] and all(map(isnan, cells)):
            self.warn(NO_KNOWN_FIELD)
        quick = self._quick
        if quick is None or quick.weights is not weights:
            quick = self._quick = QuickLogit(self.encoding, self._factors, weights)
        if quick.parts is None:
            arrays = {cell: np.array(held, np.float64) for cell, held in items.items()}
            rows = Rows(np.array([cells], np.float64), np.zeros(1, np.int64), {}, items=arrays)
            chances: list[float] = predict(self._encoder.encode(rows), weights)[0].tolist()
            return chances
        total = quick.intercept
        for at, formula in quick.parts:
            total += formula(cells[at])
        for cell in items:
            total += quick.items[cell](items[cell])
        lean = 0.5 * tanh(0.5 * total)
        return 0.5 - lean, 0.5 + lean

    def many(
        self, payloads: Sequence[Any], decoder: Decoder, weights: Array
    ) -> list[list[float] | Rejection]:
        results: list[list[float] | Rejection] = []
        for chances, rejections in self.slices(payloads, decoder, weights):
            start = len(results)
            results += chances.tolist()
            for slot, rejection in rejections.items():
                results[start + slot] = rejection
        return results

    def slices(
        self, payloads: Sequence[Any], decoder: Decoder, weights: Array
    ) -> Iterator[tuple[Array, Mapping[int, Rejection]]]:
        """For each run of records: records × classes, and the rows that mean nothing."""
        length = min(SLICE, self._encoder.slice_length(len(weights)))
        for start in range(0, len(payloads), length):
            rows = decoder.decode(payloads[start : start + length], self._layout)
            if rows.cells.size and np.isnan(rows.cells).all(axis=1).sum() > len(rows.rejections):
                self.warn(NO_KNOWN_FIELD)
            yield predict(self._encoder.encode(rows), weights), rows.rejections

    def blank(self, weights: Array) -> list[float]:
        """For a record whose fields are all missing."""
        rows = self._decoder.decode([{}], self._layout)
        chances: list[float] = predict(self._encoder.encode(rows), weights)[0].tolist()
        return chances

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)
