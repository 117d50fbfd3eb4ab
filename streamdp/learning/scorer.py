"""Scores raw records against public weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamdp.learning import loss
from streamdp.learning.encoder import Array, Encoder, Encoding
from streamdp.records.layout import Decoder, Layout, Rejection
from streamdp.records.mappings import RowReader

SLICE = 512


class Scorer:
    """Made once for each encoding; the weights may change with every call."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self._encoder = Encoder(encoding)
        self._layout = Layout(encoding.columns())
        self._reader = RowReader(self._layout)

    def one(self, record: Mapping[Any, Any], weights: Array) -> list[float]:
        cells = self._reader.cells(record)
        if isinstance(cells, Rejection):
            raise ValueError(f"cannot score this record: {cells}")
        terms = self._encoder.encode(np.array([cells], np.float64))
        chances: list[float] = loss.probabilities(terms @ weights.T)[0].tolist()
        return chances

    def many(
        self, payloads: Sequence[Any], decoder: Decoder, weights: Array
    ) -> list[list[float] | Rejection]:
        results: list[list[float] | Rejection] = []
        for start in range(0, len(payloads), SLICE):
            rows = decoder.decode(payloads[start : start + SLICE], self._layout)
            # Not `@`: BLAS rounds a row differently depending on the rows around it.
            logits = np.einsum("ij,kj->ik", self._encoder.encode(rows.cells), weights)
            results += loss.probabilities(logits).tolist()
            for slot, rejection in rows.rejections.items():
                results[start + slot] = rejection
        return results
