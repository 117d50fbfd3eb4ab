"""Scores raw records against public weights."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamdp.learning import loss
from streamdp.learning.encoder import Array, Encoder
from streamdp.learning.encoding import Encoding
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
        logits = weights.dot(self._encoder.encode_one(cells))
        if len(logits) == 1:
            lean = 0.5 * math.tanh(0.5 * logits.item())
            return [0.5 - lean, 0.5 + lean]
        chances: list[float] = loss.probabilities(logits[None])[0].tolist()
        return chances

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
