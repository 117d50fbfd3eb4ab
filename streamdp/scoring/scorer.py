"""Scores raw records against public weights."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from math import tanh
from typing import Any

import numpy as np

from streamdp.formats.base import Decoder, Rejection, Rows
from streamdp.formats.mappings import MappingDecoder
from streamdp.formats.row import RowReader
from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding
from streamdp.schema.layout import Layout
from streamdp.scoring.encoder import Encoder
from streamdp.scoring.logistic import predict
from streamdp.scoring.logit import Logit, one_logit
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
        self._reader, self._decoder = RowReader(self._layout, self._notice), MappingDecoder()
        self._logit: tuple[Array | None, Logit] = None, sum  # for the latest weights

    def one(self, record: Any, weights: Array) -> Sequence[float] | Rejection:
        """What `many` gives for one mapping, but for rounding, and much sooner."""
        cells = self._reader.cells(record)
        if isinstance(cells, Rejection):
            return cells
        if (
            cells
            and cells[0] != cells[0]
            and all(x != x for x in cells[: len(self._layout.fields)])
        ):
            self.warn(NO_KNOWN_FIELD)
        if len(weights) > 1:
            return self._chances(self._reader.rows(cells), weights)
        if (latest := self._logit)[0] is not weights:
            latest = self._logit = weights, one_logit(self.encoding, weights[0])
        lean = 0.5 * tanh(0.5 * latest[1](cells))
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
            for notice in set(rows.notices.values()):
                self._notice(notice)
            yield predict(self._encoder.encode(rows), weights), rows.rejections

    def blank(self, weights: Array) -> list[float]:
        """For a record whose fields are all missing."""
        return self._chances(self._decoder.decode([{}], self._layout), weights)

    def _chances(self, row: Rows, weights: Array) -> list[float]:
        chances: list[float] = predict(self._encoder.encode(row), weights)[0].tolist()
        return chances

    def _notice(self, notice: Rejection) -> None:
        self.warn(f"a value counts as missing, and so will others like it: {notice}")

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)
