"""Scores raw records against public weights."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamdp.learning import loss
from streamdp.learning.encoder import Array, Encoder
from streamdp.learning.encoding import Encoding
from streamdp.learning.single import single_encoder
from streamdp.records.layout import Decoder, Layout, Rejection
from streamdp.records.mappings import RowReader

SLICE = 512


class Scorer:
    """Made once for each encoding; the weights may change with every call."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self._encoder = Encoder(encoding)
        self._layout = Layout(encoding.columns())
        self._read_one = RowReader(self._layout).cells
        self._encode_one = single_encoder(self._encoder)

    def one(self, record: Mapping[Any, Any], weights: Array) -> list[float]:
        cells = self._read_one(record)
        if isinstance(cells, Rejection):
            raise ValueError(f"cannot score this record: {cells}")
        terms = self._encode_one(cells)
        logits = weights.dot(terms)
        if (first := logits.item(0)) != first:  # a missing number adds nothing
            terms[terms != terms] = 0
            if self.encoding.intercept:
                terms[-1] = 1
            logits = weights.dot(terms)
            first = logits.item(0)
        if len(logits) == 1:
            lean = 0.5 * math.tanh(0.5 * first)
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
