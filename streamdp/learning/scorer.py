"""Scores raw records against public weights."""

from collections.abc import Mapping, Sequence
from math import tanh
from typing import Any

import numpy as np

from streamdp.learning import loss
from streamdp.learning.encoder import Array, Encoder
from streamdp.learning.encoding import Encoding
from streamdp.learning.single import Logit
from streamdp.records.layout import Decoder, Layout, Rejection
from streamdp.records.mappings import RowReader
from streamdp.records.rows import tuple_getter

SLICE = 512


class Scorer:
    """Made once for each encoding; the weights may change with every call."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self._encoder = Encoder(encoding)
        self._layout = Layout(encoding.columns())
        self._read_one = RowReader(self._layout).cells
        self._logit: Logit | None = None
        free = [field.name for field in encoding.numbers if not field.bounded]
        self._get_numbers = tuple_getter(free) if len(free) == len(self._layout.columns) else None

    def one(self, record: Mapping[Any, Any], weights: Array) -> Sequence[float]:
        logit = self._logit
        if logit is None or logit.weights is not weights:
            if len(weights) > 1:
                terms = self._encoder.encode(np.array([self._cells(record)], np.float64))
                chances: list[float] = loss.predict(terms, weights)[0].tolist()
                return chances
            logit = self._logit = Logit(self._encoder, weights)

        total = None
        if self._get_numbers and type(record) is dict:
            try:  # noqa: SIM105 (suppress is slow)
                total = logit.of_free_numbers(self._get_numbers(record))
            except Exception:  # a field is absent, nested or not a plain number
                pass
        if type(total) is not float:
            total = logit.of_cells(self._cells(record))
        lean = 0.5 * tanh(0.5 * total)
        return 0.5 - lean, 0.5 + lean

    def _cells(self, record: Mapping[Any, Any]) -> Sequence[float]:
        cells = self._read_one(record)
        if isinstance(cells, Rejection):
            raise ValueError(f"cannot score this record: {cells}")
        return cells

    def many(
        self, payloads: Sequence[Any], decoder: Decoder, weights: Array
    ) -> list[list[float] | Rejection]:
        results: list[list[float] | Rejection] = []
        for start in range(0, len(payloads), SLICE):
            rows = decoder.decode(payloads[start : start + SLICE], self._layout)
            terms = np.ascontiguousarray(self._encoder.encode(rows.cells))
            # Not `@`: BLAS rounds a row differently depending on the rows around it.
            logits = np.einsum("ij,kj->ik", terms, weights)
            results += loss.probabilities(logits).tolist()
            for slot, rejection in rows.rejections.items():
                results[start + slot] = rejection
        return results
