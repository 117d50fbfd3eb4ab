"""Scores raw records against public weights."""

from collections.abc import Mapping, Sequence
from math import tanh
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

SLICE = 512


class Scorer:
    """Made once for each encoding; the weights may change with every call."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self._encoder, self._layout = Encoder(encoding), Layout(encoding.fields)
        self._read_one, self._decoder = RowReader(self._layout).cells, MappingDecoder()
        self._holds_items = any(field.many for field in encoding.fields)
        self._quick: QuickLogit | None = None
        self._factors = quick_factors(encoding)

    def one(self, record: Mapping[Any, Any], weights: Array) -> Sequence[float]:
        """Raises ValueError for a record that cannot be read."""
        if self._holds_items:
            (result,) = self.many([record], self._decoder, weights)
            if isinstance(result, Rejection):
                raise ValueError(f"cannot score this record: {result}")
            return result
        cells = self._read_one(record)
        if isinstance(cells, Rejection):
            raise ValueError(f"cannot score this record: {cells}")
        quick = self._quick
        if quick is None or quick.weights is not weights:
            quick = self._quick = QuickLogit(self.encoding, self._factors, weights)
        if quick.parts is None:
            rows = Rows(np.array([cells], np.float64), np.zeros(1, np.int64), {})
            chances: list[float] = predict(self._encoder.encode(rows), weights)[0].tolist()
            return chances
        total = quick.intercept
        for at, formula in quick.parts:
            total += formula(cells[at])
        lean = 0.5 * tanh(0.5 * total)
        return 0.5 - lean, 0.5 + lean

    def many(
        self, payloads: Sequence[Any], decoder: Decoder, weights: Array
    ) -> list[list[float] | Rejection]:
        results: list[list[float] | Rejection] = []
        length = min(SLICE, self._encoder.slice_length(len(weights)))
        for start in range(0, len(payloads), length):
            rows = decoder.decode(payloads[start : start + length], self._layout)
            results += predict(self._encoder.encode(rows), weights).tolist()
            for slot, rejection in rows.rejections.items():
                results[start + slot] = rejection
        return results
